"""Run a trained open-world model over a split."""

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.manifest import Manifest
from pipeline.errors import DivergedError
from pipeline.evaluation.blend import PrimitiveScores
from pipeline.evaluation.calibration import SoftmaxMass, logit_mass
from pipeline.evaluation.scores import ProductScores, SplitScores, TopPairScores
from pipeline.evaluation.space import OPEN_WORLD, WORLDS, PairSpace
from pipeline.evaluation.top_pairs import TopPairs, dense_top_pairs, joined_top_pairs
from pipeline.models.base import Model, PairModel, ProductModel
from pipeline.progress import progress_bar
from pipeline.training.sources import Source, in_batches

PAIR_SCORES_AT_ONCE = 1 << 24


@torch.no_grad()
def score_split(model: Model, source: Source, manifest: Manifest, split: str, whole: bool = True) -> SplitScores:
    """Without `whole`, it leaves out the closed world and the softmax mass, which validation does not need."""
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
    batches: dict[str, list[TopPairs]] = {world: [] for world in spaces}
    softmax_mass = []
    with progress_bar(f"score {split}", len(rows), "image", if_slow=True) as bar:
        for features in source.inputs(in_batches(rows, batch_size)):
            scores = spaces[OPEN_WORLD].absorb_blanks(finite_array(model.pair_scores(features)))
            for world, space in spaces.items():
                batches[world].append(dense_top_pairs([scores], space))
            softmax_mass += [logit_mass(scores, spaces[OPEN_WORLD])] if whole else []
            bar.update(len(scores))
    joined = SoftmaxMass(*map(np.concatenate, zip(*softmax_mass, strict=True))) if softmax_mass else None
    return TopPairScores({world: joined_top_pairs(parts) for world, parts in batches.items()}, joined)


def joined_scores(*batches: PrimitiveScores[Tensor]) -> PrimitiveScores[np.ndarray]:
    parts = [finite_array(torch.cat(part)) for part in zip(*batches, strict=True) if part[0] is not None]
    return PrimitiveScores(*parts)


def finite_array(scores: Tensor) -> np.ndarray:
    if not scores.sum().isfinite():
        raise DivergedError("The model gives scores that are not finite. Lower its learning rate, and train it again.")
    return scores.float().cpu().numpy()
