"""Run a trained open-world model over a split."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pipeline.core.errors import CzslError
from pipeline.core.progress import progress_bar
from pipeline.data.manifest import Manifest
from pipeline.evaluation.blend import PrimitiveScores
from pipeline.evaluation.scores import ProductScores, SplitScores, TopPairScores, finite
from pipeline.evaluation.space import CLOSED_WORLD, OPEN_WORLD, PairSpace
from pipeline.models.base import Model, PairModel, ProductModel
from pipeline.training.best_pairs import Candidates, Leaders, absorb_blanks, on_host
from pipeline.training.sources import Source, in_batches, scoring_inputs

PAIR_SCORES_AT_ONCE = 1 << 24


@torch.no_grad()
def score_split(model: Model, source: Source, manifest: Manifest, split: str, validating: bool = False) -> SplitScores:
    """Return the split's scores. `validating` leaves out the closed world and the softmax mass, to save time."""
    model.eval()
    rows, feasible = manifest.indices(split), feasible_mask(model, manifest)
    if isinstance(model, ProductModel):
        states, objects = zip(*map(model.primitives, scoring_inputs(source, rows)), strict=True)
        return ProductScores(_joined(states), _joined(objects), feasible)
    assert isinstance(model, PairModel)
    spaces = {OPEN_WORLD: open_world(manifest, feasible)}
    if not validating:
        spaces[CLOSED_WORLD] = PairSpace.of(manifest, CLOSED_WORLD, split)
    candidates = {world: Candidates(space, source.device) for world, space in spaces.items()}
    batches: dict[str, list[Leaders]] = {world: [] for world in spaces}
    total = torch.zeros((), device=source.device)
    with progress_bar(f"score {split}", len(rows), "image", if_slow=True) as bar:
        for features in pair_batches(source, rows, spaces[OPEN_WORLD]):
            logits = model.pair_scores(features).float()
            total += logits.sum()
            logits = absorb_blanks(logits, spaces[OPEN_WORLD])
            for world in spaces:
                batches[world].append(candidates[world].leaders(logits, world == OPEN_WORLD and not validating))
            bar.update(len(logits))
    finite_array(total)  # one check for all the logits, so that no batch waits for the device
    top_pairs, masses = {}, {}
    for world in spaces:
        top_pairs[world], masses[world] = on_host(batches[world])
    return TopPairScores(top_pairs, None if validating else masses[OPEN_WORLD])


def feasible_mask(model: Model, manifest: Manifest) -> np.ndarray | None:
    """Return the model's mask of feasible pairs, (pairs,), if it has one. Raise if it is no such mask."""
    mask, size = model.feasible_pairs(), len(manifest.states) * len(manifest.objects)
    if mask is None:
        return None
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or mask.shape != (size,) or not mask.any():
        raise CzslError(
            f"The model's `feasible_pairs` must return None, or a tensor of {size} booleans that are not all False: "
            "one for each pair, at the index state * objects + object."
        )
    return mask.cpu().numpy()


def open_world(manifest: Manifest, feasible: np.ndarray | None) -> PairSpace:
    """Return all the pairs that a model with this mask may answer with."""
    space = PairSpace.of(manifest)
    return space if feasible is None else space.within(feasible)


def pair_batches(source: Source, rows: np.ndarray, space: PairSpace) -> Iterator[Tensor]:
    """Yield the rows' inputs in batches that are small enough to have a score for every pair."""
    return source.inputs(in_batches(rows, min(source.scoring_batch, max(1, PAIR_SCORES_AT_ONCE // space.size))))


def _joined(batches: tuple[PrimitiveScores[Tensor], ...]) -> PrimitiveScores[np.ndarray]:
    parts = [finite_array(torch.cat(part)) for part in zip(*batches, strict=True) if part[0] is not None]
    return PrimitiveScores(*parts)


def finite_array(scores: Tensor) -> np.ndarray:
    return finite(scores.float().cpu().numpy())
