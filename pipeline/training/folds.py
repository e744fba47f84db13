"""Folds of products, by which every labelled photo is held out once.

A product's fold follows from its own pictures, and a pair's from its products. So neither moves when labels are
corrected or renamed, or when other photos are added.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.datasets.manifest import Manifest
from pipeline.evaluation.space import PairSpace
from pipeline.storage.digests import derived_seed

# A fold holds out one in this many of the pairs.
PARTS = 8
# With this many photos and pairs, half as many folds say enough.
AMPLE_PHOTOS, AMPLE_PAIRS = 1000, 80


def fold_count(manifest: Manifest) -> int:
    is_ample = len(manifest.rows) >= AMPLE_PHOTOS and len(np.unique(manifest.pairs)) >= AMPLE_PAIRS
    return PARTS // 2 if is_ample else PARTS


def draws_of(together: Sequence[str]) -> np.ndarray:
    """A random number for each row, which is the same for rows that are kept together. (rows,)."""
    draws = {name: derived_seed("fold", name) for name in set(together)}
    return np.array([draws[name] for name in together])


def product_folds(manifests: Sequence[Manifest], draws: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Which rows each fold holds out, (rows,): one in `count` of the products, and some whole pairs.

    `manifests` are the same photos under each state column, and they take turns in giving up pairs.
    """
    for fold in range(count if count > 1 else 0):
        in_pairs = _in_held_pairs(manifests[fold % len(manifests)], draws, fold)
        is_held = (draws % count == fold) | np.isin(draws, draws[in_pairs])
        if is_held.any() and not is_held.all():
            yield is_held


def _in_held_pairs(manifest: Manifest, draws: np.ndarray, part: int) -> np.ndarray:
    """Every state and object keeps a pair. If all pairs have photos, none is held out, since none can be new."""
    pairs, pair_of = np.unique(manifest.pairs, return_inverse=True)
    space = PairSpace.of_all(manifest)
    least = np.full(len(pairs), draws.max())
    np.minimum.at(least, pair_of, draws)
    primitives = {int(x): list(enumerate(divmod(int(x), space.objects))) for x in space.seen}
    left, held = Counter(x for both in primitives.values() for x in both), []
    for draw, pair in sorted(zip(least.tolist(), pairs.tolist(), strict=True)) if len(space.unseen) else ():
        if draw // 1000 % PARTS == part and pair in primitives and all(left[x] > 1 for x in primitives[pair]):
            left.subtract(primitives[pair])
            held.append(pair)
    return np.isin(manifest.pairs, held)
