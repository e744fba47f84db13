"""One state column's model: from features to calibrated probabilities of pairs."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pipeline.evaluation.blend import Blend, revised_probability
from pipeline.evaluation.calibration import Calibration, Platt, tempered
from pipeline.evaluation.space import PairSpace
from pipeline.models.base import PairModel, ProductModel
from pipeline.models.registry import model_entry
from pipeline.tagging.export import Export
from pipeline.tagging.tags import logit_probabilities, product_probabilities
from pipeline.training.best_pairs import absorb_blanks
from pipeline.training.building import with_weights
from pipeline.training.inference import finite_array, joined_scores
from pipeline.training.open_world import build_model

# A share of 0 or 1 would rule pairs out, whatever the photo shows.
LEAST_SHARE = 0.01


def bias_for(unseen_share: float) -> float:
    """For logits that weigh seen and unseen pairs alike."""
    share = min(max(unseen_share, LEAST_SHARE), 1 - LEAST_SHARE)
    return math.log(share / (1 - share))


class Head:
    """`space` holds the pairs that it may tag with."""

    def __init__(self, export: Export, origin: Path) -> None:
        metadata, self._export = export.metadata, export
        self.states, self.objects = metadata.states, metadata.objects
        self.space = PairSpace.named(metadata.states, metadata.objects, np.array(metadata.seen_pairs, int))
        self._columns = metadata.recipe.columns(model_entry(metadata.model).arrays(metadata.recipe))
        self._model = with_weights(build_model(replace(metadata, end_to_end=None)), export.head, origin)

    def feasible_space(self) -> PairSpace:
        feasible = self._model.feasible_pairs() if isinstance(self._model, ProductModel) else None
        return self.space if feasible is None else self.space.within(feasible.numpy())

    def scorer(self, space: PairSpace, unseen_share: float | None) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """From features, (images, all arrays), and how much of its lead each keeps, to scores, (images, pairs)."""
        bias, calibration = self._operating_point(unseen_share)
        return lambda features, kept: tempered(self._probabilities(features, space, bias), calibration, kept)

    def _operating_point(self, share: float | None) -> tuple[float, Calibration | Platt]:
        export = self._export
        if export.unseen_share is None:
            bias = export.curve.best_bias(share)
        else:
            bias = bias_for(share := export.unseen_share if share is None else share)
        return bias, export.outcomes.calibration(bias, share) if export.outcomes else Calibration()

    @torch.no_grad()
    def _probabilities(self, features: np.ndarray, space: PairSpace, bias: float) -> np.ndarray:
        inputs, blend = torch.from_numpy(features[:, self._columns]), Blend.of(*self._export.gamma)
        if isinstance(self._model, PairModel):
            return logit_probabilities(finite_array(absorb_blanks(self._model.pair_scores(inputs), space)), space, bias)
        assert isinstance(self._model, ProductModel)
        state_parts, object_parts = map(joined_scores, self._model.primitives(inputs))
        states, objects = revised_probability(state_parts, blend.state), revised_probability(object_parts, blend.object)
        return product_probabilities((states[:, :, None] * objects[:, None]).reshape(len(states), -1), space, bias)
