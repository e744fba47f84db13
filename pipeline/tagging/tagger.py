"""Tag photos with an open-world model."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pipeline.encoders.loading import build_encoder
from pipeline.errors import CzslError, suggestion
from pipeline.evaluation.blend import Blend, revised_probability
from pipeline.evaluation.calibration import Platt, tempered
from pipeline.evaluation.space import PairSpace
from pipeline.features.extractor import FeatureExtractor
from pipeline.models.base import PairModel, ProductModel
from pipeline.models.registry import model_entry
from pipeline.sources.listing import tidy
from pipeline.tagging.export import Export
from pipeline.tagging.stream import feature_batches
from pipeline.tagging.tags import Images, OnError, Tag, logit_probabilities, product_probabilities, ranked_tags
from pipeline.training.building import with_weights
from pipeline.training.inference import finite_array, joined_scores
from pipeline.training.open_world import build_model

log = logging.getLogger(__name__)

FROM_NAMES = (
    "These tags come from names alone. Their scores are not calibrated, and names can carry badly: a model that knows "
    '"striped" from "plain" may not know "old" from "ripe". Check some tags, and train on a few labelled photos.'
)


def warn(path: Path, cause: str) -> None:
    log.warning("%s is not tagged: %s.", path, cause)


class Tagger:
    """A trained model, ready to tag. `states` and `objects` are its labels.

    `metrics["val"]` and `metrics["test"]` hold its open-world S, U, HM and AUC on the photos that were held out.
    """

    def __init__(self, export: Export, origin: Path, device: str = "auto") -> None:
        metadata = export.metadata
        self.states, self.objects, self.metrics, self._export = (
            metadata.states,
            metadata.objects,
            export.metrics,
            export,
        )
        self._space = PairSpace(len(metadata.states), len(metadata.objects), np.array(metadata.seen_pairs, int))
        self._blend, self._curve, self._outcomes = Blend.of(*export.gamma), export.curve, export.outcomes
        self._columns = metadata.recipe.columns(model_entry(metadata.model).arrays(metadata.recipe))
        with torch.random.fork_rng(devices=[]):  # building seeds the generator, which is the caller's
            self._head = with_weights(build_model(replace(metadata, end_to_end=None)), export.head, origin)
            backbone = with_weights(build_encoder(metadata.recipe), export.backbone, origin)
        self._extractor = FeatureExtractor(backbone, metadata.recipe, device)
        if not metadata.seen_pairs:
            log.warning(FROM_NAMES)

    def save(self, folder: str | Path) -> None:
        """Write a folder that `czsl.load` and `czsl-stage predict --from` open. It replaces only an earlier export."""
        self._export.write(Path(folder).expanduser())

    def predict(
        self,
        paths: Images,
        top_k: int = 1,
        *,
        allowed: Iterable[tuple[str, str]] | None = None,
        unseen_share: float | None = None,
        on_error: OnError = warn,
    ) -> list[Tag]:
        """The best `top_k` pairs for each file, PIL image or encoded image in bytes, and each image under a folder.

        An image in memory is named `<image N>` in its tags, where N is its place among the arguments, from 0.
        `allowed` holds the (state, object) pairs to choose from. `unseen_share` is the expected share of photos whose
        pair training never showed; without it, the bias is the one with the best validation HM. A file that cannot be
        read goes to `on_error(path, cause)`, which by default logs a warning, and the rest are tagged.
        """
        return list(self.stream(paths, top_k, allowed=allowed, unseen_share=unseen_share, on_error=on_error))

    def stream(
        self,
        paths: Images,
        top_k: int = 1,
        *,
        allowed: Iterable[tuple[str, str]] | None = None,
        unseen_share: float | None = None,
        on_error: OnError = warn,
    ) -> Iterator[Tag]:
        """`predict`, a tag at a time, in memory that does not grow with the number of photos."""
        if unseen_share is not None and not 0 <= unseen_share <= 1:
            raise CzslError(f"The unseen share is {unseen_share}. Give a number from 0 to 1.")
        space = self._feasible_space() if allowed is None else self._space.within(self._mask(allowed))
        bias, names = self._curve.best_bias(unseen_share), (self.states, self.objects)
        platt = None if self._outcomes is None else self._outcomes.calibration(bias, unseen_share)
        batches = feature_batches(self._extractor, paths, self._columns, space.size, on_error)
        return (
            tag
            for images, features in batches
            for tag in ranked_tags(images, self._scores(features, space, bias, platt), space, names, top_k)
        )

    def _feasible_space(self) -> PairSpace:
        feasible = self._head.feasible_pairs() if isinstance(self._head, ProductModel) else None
        return self._space if feasible is None else self._space.within(feasible.numpy())

    def _scores(self, features: Tensor, space: PairSpace, bias: float, platt: Platt | None) -> np.ndarray:
        probabilities = self._probabilities(features, space, bias)
        return probabilities if platt is None else tempered(probabilities, platt)

    @torch.no_grad()
    def _probabilities(self, features: Tensor, space: PairSpace, bias: float) -> np.ndarray:
        if isinstance(self._head, PairModel):
            return logit_probabilities(finite_array(self._head.pair_scores(features)), space, bias)
        assert isinstance(self._head, ProductModel)
        state_parts, object_parts = map(joined_scores, self._head.primitives(features))
        states = revised_probability(state_parts, self._blend.state)
        objects = revised_probability(object_parts, self._blend.object)
        return product_probabilities((states[:, :, None] * objects[:, None]).reshape(len(states), -1), space, bias)

    def _mask(self, allowed: Iterable[tuple[str, str]]) -> np.ndarray:
        mask = np.zeros((len(self.states), len(self.objects)), bool)
        places = [{name.casefold(): index for index, name in enumerate(names)} for names in (self.states, self.objects)]
        for pair in allowed:
            keys = [tidy(label).casefold() for label in pair]
            for kind, label, key, known in zip(("state", "object"), pair, keys, places, strict=True):
                if key not in known:
                    raise CzslError(
                        f"The allowed {kind} '{label}' is not one that the model knows. {suggestion(key, known)}"
                    )
            mask[places[0][keys[0]], places[1][keys[1]]] = True
        if not mask.any():
            raise CzslError("No pair is allowed. List at least one.")
        return mask.ravel()
