"""What is known before the first label: a backbone's features, its reading of names, and a saved model's opinion."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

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
from pipeline.encoders.labels.prompts import missing_prompts, prompt_store
from pipeline.encoders.labels.vectors import embed_labels, with_own_tower
from pipeline.encoders.loading import has_text_tower, pretrained_encoder
from pipeline.encoders.registry import family_of
from pipeline.encoders.weights import is_downloaded, local_file
from pipeline.models.probe.prior import Prior
from pipeline.runtime.extractor import Extractor
from pipeline.runtime.model_files import read_model
from pipeline.runtime.spec import LAST_STAGE, FeatureSpec
from pipeline.runtime.tagger import Tagger, images_at_once
from pipeline.training.tagging.from_names import NameParams
from pipeline.training.tagging.opening import open_tagger

# For each attribute, what the saved model's labels are now called, by their case-folded names.
Renamed = Mapping[str, Mapping[str, str]]
# A prompt takes about a tenth of a second on one core.
PROMPTS_IN_A_HURRY = 64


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
    _read: dict[tuple[tuple[str, ...], ...], list[np.ndarray]] = field(default_factory=dict)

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
        # A saved model does not hold its text tower. Without one, new labels are learnt from their photos alone.
        local = local_file(model.spec.weights, Path.cwd())
        is_here = local.exists() if local else is_downloaded(model.spec.weights, Path.cwd())
        if family_of(model.spec.backbone).text and is_here:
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

    def priors(self, schema: Schema, renamed: Renamed, hurry: bool = False) -> list[Prior]:
        """Return each attribute's prior. In a `hurry`, many new names are read in only one prompt each."""
        schema, earlier = with_some_label(schema), self.tagger.model.schema.attributes if self.tagger else []
        inherited = [
            None if origin is None else _inherited(earlier[origin], attribute, renamed.get(attribute.name, {}))
            for attribute, origin in zip(schema.attributes, self.origins(schema), strict=True)
        ]
        is_known = [
            own.labels == [BLANK] or (marks is not None and marks.any(axis=0).all())
            for own, marks in zip(schema.attributes, inherited, strict=True)
        ]
        names = None if all(is_known) else self._name_vectors(schema, hurry)
        no_names = [np.zeros((len(self.embedding), len(own.labels)), np.float32) for own in schema.attributes]
        return list(map(Prior, names or no_names, inherited))

    def read_names(self, schema: Schema, renamed: Renamed | None = None) -> bool:
        """Read the names in all their prompts, and return whether that was still to do."""
        read = len(self._read)
        self.priors(schema, renamed or {})
        return len(self._read) > read

    def _name_vectors(self, schema: Schema, hurry: bool) -> list[np.ndarray] | None:
        """Return the text tower's unit vectors, (width, labels), for each attribute, or None if there is no tower."""
        key = tuple(tuple(attribute.labels) for attribute in schema.attributes)
        if self.params is None or key in self._read:
            return self._read.get(key)
        settings, tower, cache = with_own_tower(self.params.embed), self.params.extract, self.cache / "prompts"
        pairs = [(state.labels, schema.object.labels) for state in schema.states]
        store = prompt_store(tower, Path.cwd(), cache)
        is_quick = hurry and sum(len(missing_prompts(*own, settings, store)) for own in pairs) > PROMPTS_IN_A_HURRY
        if is_quick:
            settings = settings.model_copy(update={"partners": 1, "prompts": settings.prompts[:1]})
        vectors = [embed_labels(*own, settings, Path.cwd(), tower, cache, self.device) for own in pairs]
        names = [*(own.state_vectors.T for own in vectors), vectors[0].object_vectors.T]
        if not is_quick:
            self._read[key] = names
        return names


def with_some_label(schema: Schema) -> Schema:
    """Return the schema as it is learnt: with real labels only, and with `BLANK` for an attribute that has none."""
    attributes = [Attribute(own.name, own.real_labels or [BLANK], own.several) for own in schema.attributes]
    return replace(schema, attributes=attributes)


def _inherited(earlier: Attribute, attribute: Attribute, renamed: Mapping[str, str]) -> np.ndarray | None:
    """Return which label each earlier one has become, (earlier labels, labels), or None if none is left."""
    places = {label.casefold(): place for place, label in enumerate(attribute.labels) if label != BLANK}
    marks = np.zeros((len(earlier.labels), len(attribute.labels)), np.float32)
    for row, label in zip(marks, earlier.labels, strict=True):
        name = renamed.get(label.casefold(), label).casefold()
        if name in places:
            row[places[name]] = 1
    return marks if marks.any() else None
