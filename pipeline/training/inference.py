"""Run a trained open-world model over a split."""

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.manifest import Manifest
from pipeline.errors import DivergedError
from pipeline.evaluation.blend import PrimitiveScores
from pipeline.evaluation.calibration import Crowds, logit_crowds
from pipeline.evaluation.leaders import Leaders, dense_leaders, joined_leaders
from pipeline.evaluation.scores import LeaderScores, ProductScores, SplitScores
from pipeline.evaluation.space import OPEN_WORLD, WORLDS, PairSpace
from pipeline.models.base import Model, PairModel, ProductModel
from pipeline.training.sources import Source, in_batches

PAIR_SCORES_AT_ONCE = 1 << 24


@torch.no_grad()
def score_split(model: Model, source: Source, manifest: Manifest, split: str, whole: bool = True) -> SplitScores:
    """Unless `whole`, only what the open-world AUC needs."""
    model.eval()
    rows = manifest.indices(split)
    if isinstance(model, ProductModel):
        inputs = source.inputs(in_batches(rows, source.scoring_batch))
        states, objects = zip(*map(model.primitives, inputs), strict=True)
        feasible = model.feasible_pairs()
        mask = None if feasible is None else feasible.cpu().numpy()
        return ProductScores(joined_scores(*states), joined_scores(*objects), mask)
    assert isinstance(model, PairModel)
    spaces = {world: PairSpace.of(manifest, world, split) for world in (WORLDS if whole else [OPEN_WORLD])}
    batch_size = min(source.scoring_batch, max(1, PAIR_SCORES_AT_ONCE // spaces[OPEN_WORLD].size))
    found: dict[str, list[Leaders]] = {world: [] for world in spaces}
    crowds = []
    for features in source.inputs(in_batches(rows, batch_size)):
        scores = finite_array(model.pair_scores(features))
        for world, space in spaces.items():
            found[world].append(dense_leaders([scores], space))
        crowds += [logit_crowds(scores, spaces[OPEN_WORLD])] if whole else []
    joined = Crowds(*map(np.concatenate, zip(*crowds, strict=True))) if crowds else None
    return LeaderScores({world: joined_leaders(parts) for world, parts in found.items()}, joined)


def joined_scores(*batches: PrimitiveScores[Tensor]) -> PrimitiveScores[np.ndarray]:
    parts = [finite_array(torch.cat(part)) for part in zip(*batches, strict=True) if part[0] is not None]
    return PrimitiveScores(*parts)


def finite_array(scores: Tensor) -> np.ndarray:
    if not scores.sum().isfinite():
        raise DivergedError("The model gives scores that are not finite. Lower its learning rate, and train it again.")
    return scores.float().cpu().numpy()
