"""What is known before the first label: a backbone's features, its reading of names, and a saved model's opinion."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK, Attribute, Schema
from pipeline.core.settings.base import parse
from pipeline.core.settings.data import ExtractSettings, with_photo_defaults
from pipeline.core.wording import params_origin
from pipeline.data.reading.columns import column_key
from pipeline.encoders.features.cached_extractor import CachedExtractor
from pipeline.encoders.features.extraction import spec_extractor
from pipeline.encoders.features.kept import cached_spec
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.features.versions import store_folder
from pipeline.encoders.labels.vectors import embed_labels, with_own_tower
from pipeline.encoders.loading import has_text_tower, pretrained_encoder
from pipeline.encoders.registry import family_of
from pipeline.models.probe.prior import Prior
from pipeline.runtime.extractor import Extractor
from pipeline.runtime.model_files import read_model
from pipeline.runtime.spec import LAST_STAGE, FeatureSpec
from pipeline.runtime.tagger import Tagger, images_at_once
from pipeline.training.tagging.from_names import NameParams
from pipeline.training.tagging.opening import open_tagger

# For each attribute, what the saved model's labels are now called, by their case-folded names.
Renamed = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Backbone:
    """Encodes photos through the feature store in `cache`, which must be writable.

    `params` name its text tower, and are None if it has none. `tagger` is the saved model that it came from, if any.
    """

    spec: FeatureSpec
    extractor: Extractor
    params: NameParams | None
    cache: Path
    device: str
    tagger: Tagger | None = None

    @classmethod
    def pretrained(cls, sections: dict[str, Any], cache: Path, device: str = "auto") -> "Backbone":
        """Open the backbone that `sections` name. They may hold `extract` and `embed` of params.yaml."""
        params, base = parse(NameParams, with_photo_defaults(sections), params_origin()), Path.cwd()
        spec = cached_spec(params.extract, base, cache, device)
        store = FeatureStore(store_folder(cache, spec))
        extractor = spec_extractor(spec, store, partial(pretrained_encoder, spec, base), device)
        text_params = params if has_text_tower(params.extract.backbone, base) else None
        return cls(spec, CachedExtractor(extractor, store, adds=True), text_params, cache, device)

    @classmethod
    def of_model(cls, folder: Path, cache: Path, device: str = "auto") -> "Backbone":
        """Open the backbone of a saved model, whose tags are then what the first labels correct."""
        model = replace(read_model(folder), familiarity=None)  # what it finds unfamiliar is about to be labelled
        tagger, params = open_tagger(model, device, cache, adds=True, origin=folder), None
        if family_of(model.spec.backbone).text and not model.is_fine_tuned:
            params = NameParams(extract=ExtractSettings(backbone=model.spec.weights))
        return cls(model.spec, tagger.extractor, params, cache, device, tagger)

    @property
    def reads_names(self) -> bool:
        return self.params is not None

    @property
    def embedding(self) -> np.ndarray:
        """The columns of the features that hold the embedding."""
        return self.spec.columns([LAST_STAGE])

    def opinions(self, features: np.ndarray) -> list[np.ndarray]:
        """Return the saved model's probabilities, (photos, labels), for each of its attributes.

        A state's are those of its own head, and the object's those of the first head.
        """
        if self.tagger is None:
            return []
        model, blocks = self.tagger.model, []
        for start in range(0, len(features), images_at_once(model)):
            pairs = self.tagger.score_features([], features[start : start + images_at_once(model)]).probabilities
            tables = [own.reshape(len(own), -1, len(model.schema.object.labels)) for own in pairs]
            blocks.append([*(table.sum(axis=2) for table in tables), tables[0].sum(axis=1)])
        return [np.concatenate(parts, dtype=np.float32) for parts in zip(*blocks, strict=True)]

    def origins(self, schema: Schema) -> list[int | None]:
        """Return the place that each attribute has in the saved model, or None. Lone states match under any names."""
        if self.tagger is None:
            return [None] * len(schema.attributes)
        states = [column_key(state.name) for state in self.tagger.model.schema.states]
        if len(states) == len(schema.states) == 1:
            return [0, 1]
        keys = [column_key(state.name) for state in schema.states]
        return [*(states.index(key) if key in states else None for key in keys), len(states)]

    def priors(self, schema: Schema, renamed: Renamed) -> list[Prior]:
        """Return each attribute's prior. Every attribute must have a label, if only `BLANK`."""
        earlier = self.tagger.model.schema.attributes if self.tagger else []
        inherited = [
            None if origin is None else _inherited(earlier[origin], attribute, renamed.get(attribute.name, {}))
            for attribute, origin in zip(schema.attributes, self.origins(schema), strict=True)
        ]
        names = [np.zeros((len(self.embedding), len(own.labels)), np.float32) for own in schema.attributes]
        is_known = [
            own.labels == [BLANK] or (marks is not None and marks.any(axis=0).all())
            for own, marks in zip(schema.attributes, inherited, strict=True)
        ]
        if self.reads_names and not all(is_known):
            # A saved model does not hold its text tower. Without one, new labels are learnt from their photos alone.
            with contextlib.suppress(*[CzslError] if self.tagger else []):
                names = self._name_vectors(schema)
        return list(map(Prior, names, inherited))

    def _name_vectors(self, schema: Schema) -> list[np.ndarray]:
        """Return the text tower's unit vectors, (width, labels), for each attribute."""
        assert self.params is not None
        settings = with_own_tower(self.params.embed), Path.cwd(), self.params.extract, self.cache / "prompts"
        vectors = [embed_labels(own.labels, schema.object.labels, *settings, self.device) for own in schema.states]
        return [*(own.state_vectors.T for own in vectors), vectors[0].object_vectors.T]


def _inherited(earlier: Attribute, attribute: Attribute, renamed: Mapping[str, str]) -> np.ndarray | None:
    """Return which label each earlier one has become, (earlier labels, labels), or None if none is left."""
    places = {label.casefold(): place for place, label in enumerate(attribute.labels) if label != BLANK}
    marks = np.zeros((len(earlier.labels), len(attribute.labels)), np.float32)
    for row, label in zip(marks, earlier.labels, strict=True):
        name = renamed.get(label.casefold(), label).casefold()
        if name in places:
            row[places[name]] = 1
    return marks if marks.any() else None
