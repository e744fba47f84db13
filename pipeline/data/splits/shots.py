"""Find repeated shots: crops, mirror images and bursts, which features reveal and a perceptual hash does not."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.data.manifest import Row
from pipeline.data.splits.copies import Link, close_pairs, duplicates_cover_whole_pairs

STANDING_OUT, CROWD = 0.6, 10
# A change of light moves the foreground's colour by up to this, and another dye by more.
SHOT_COLOUR = 16
# Wider features are projected at random, which moves a cosine by about 0.02.
WIDTH = 256

# Each call yields all photos' features, some rows at a time. (rows, width).
Blocks = Callable[[], Iterable[np.ndarray]]


class Likeness(NamedTuple):
    """Two photos are shots of one product if the cosine of their vectors is `enough`.

    `least` will do if they stand out: if their distance is at most `STANDING_OUT` of that to their `CROWD`-th
    neighbours.
    """

    enough: float
    least: float


# Each is stricter than the one before, and is tried when that would join all photos of too many pairs.
LIKENESSES = ((0.8, 0.6), (0.8, 0.8), (0.9, 0.9), (0.95, 0.95))


class ShotSpace(NamedTuple):
    """The `mean` and the `scale`, (width,), that standardise the signed square roots of some photos' features."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, blocks: Blocks) -> "ShotSpace":
        count, sums, squares = 0, np.zeros(1), np.zeros(1)
        for roots in map(_signed_root, blocks()):
            count += len(roots)
            sums = sums + roots.sum(axis=0, dtype=np.float64)
            squares = squares + np.square(roots).sum(axis=0, dtype=np.float64)
        spread = np.sqrt(np.maximum(squares / count - np.square(sums / count), 0))
        scale = 1 / (spread + 0.01 * spread.mean() + 1e-6)  # a channel that never fired stays small
        return cls((sums / count).astype(np.float32), scale.astype(np.float32))

    def vectors(self, blocks: Blocks) -> np.ndarray:
        """Return a unit vector for each photo. (photos, at most `WIDTH`)."""
        axes = _random_axes(len(self.mean))
        vectors = np.concatenate([(_signed_root(block) - self.mean) * self.scale @ axes for block in blocks()])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def repeated_shots(
    vectors: np.ndarray,
    rows: Sequence[Row],
    marks: np.ndarray,
    tolerance: int,
    known: Sequence[Link] = (),
    likenesses: Sequence[tuple[float, float]] = LIKENESSES,
) -> tuple[list[Link], Likeness | None]:
    """Return the links between repeated shots, and the first likeness that leaves photos to hold out, if any does.

    The `marks`, (rows, any), of two shots differ by at most `tolerance`. `known` are links that were found before.
    """
    for likeness in map(Likeness._make, likenesses):
        links = shot_links(vectors, [row.sha256 for row in rows], likeness, marks, tolerance)
        if not duplicates_cover_whole_pairs(rows, [*known, *links]):
            return links, likeness
    return [], None


def shot_links(
    vectors: np.ndarray, hashes: Sequence[str], likeness: Likeness, marks: np.ndarray, tolerance: int
) -> list[Link]:
    """Return the links between the photos that are so alike, and whose `marks` differ by at most `tolerance`."""
    pairs = close_pairs(vectors, functools.partial(_are_shots, likeness=likeness), marks, tolerance)
    return [(hashes[first], hashes[second]) for first, second in pairs]


def _are_shots(cosines: np.ndarray, likeness: Likeness) -> np.ndarray:
    enough, least = likeness
    if least == enough or len(cosines) <= 2 * CROWD:
        return cosines >= enough
    crowd_cosines = np.partition(cosines, -CROWD - 1, axis=1)[:, -CROWD - 1]
    needed = (1 - STANDING_OUT * (1 - crowd_cosines)).clip(least, enough)
    return (cosines >= needed) & (cosines >= needed[:, None])


def _signed_root(features: np.ndarray) -> np.ndarray:
    return features / np.sqrt(np.abs(features) + 1e-4)


@functools.lru_cache(maxsize=1)
def _random_axes(width: int) -> np.ndarray:
    """Return orthonormal axes, (width, at most `WIDTH`). They never change, since stored vectors rely on them."""
    gaussian = np.random.RandomState(0).standard_normal((width, min(width, WIDTH)))
    # Gram-Schmidt by Cholesky's factor, which, unlike a QR decomposition, leaves no sign for a library to choose.
    factor = np.linalg.cholesky(gaussian.T @ gaussian)
    return (gaussian @ np.linalg.inv(factor).T).astype(np.float32)
