"""What is known before the first label: a backbone's features, its reading of names, and a saved model's opinion."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.schema import BLANK
from pipeline.core.settings.base import parse
from pipeline.core.settings.data import with_photo_defaults
from pipeline.core.wording import params_origin
from pipeline.encoders.features.cached_extractor import CachedExtractor
from pipeline.encoders.features.extraction import _extractor
from pipeline.encoders.features.kept import cached_spec
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.features.versions import store_folder
from pipeline.encoders.labels.vectors import embed_labels, with_own_tower
from pipeline.encoders.loading import has_text_tower
from pipeline.runtime.extractor import Extractor
from pipeline.runtime.joint import factors
from pipeline.runtime.model_files import read_model
from pipeline.runtime.spec import FeatureSpec
from pipeline.runtime.tagger import Tagger
from pipeline.training.tagging.from_names import NameParams
from pipeline.training.tagging.opening import open_tagger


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
        extractor = CachedExtractor(_extractor(spec, store, base, device), store, adds=True)
        return cls(spec, extractor, params if has_text_tower(params.extract.backbone, base) else None, cache, device)

    @classmethod
    def of_model(cls, folder: Path, cache: Path, device: str = "auto") -> "Backbone":
        """Open the backbone of a saved model, whose tags are then what the first labels correct."""
        model = read_model(folder)
        tagger = open_tagger(model, device, cache, adds=True, origin=folder)
        return cls(model.spec, tagger.extractor, None, cache, device, tagger)

    @property
    def reads_names(self) -> bool:
        return self.params is not None

    def opinions(self, features: np.ndarray) -> list[np.ndarray]:
        """Return the saved model's probabilities, (photos, labels), for each of its attributes."""
        if self.tagger is None:
            return []
        scored = self.tagger.score_features([], features)
        return factors(scored.probabilities, self.tagger.model.default_spaces).label_probabilities()

    def name_vectors(self, states: Sequence[str], objects: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the text tower's unit vectors, (states, width) and (objects, width)."""
        assert self.params is not None
        embed = functools.partial(embed_labels, states or [BLANK], objects or [BLANK])
        settings, prompts = with_own_tower(self.params.embed), self.cache / "prompts"
        vectors = embed(settings, Path.cwd(), self.params.extract, prompts, self.device)
        return vectors.state_vectors[: len(states)], vectors.object_vectors[: len(objects)]
