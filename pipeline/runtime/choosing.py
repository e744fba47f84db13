"""Choose the photos that are most worth labelling: those that stand for many others about which the model is unsure.

It is uncertainty herding: Bae et al., "Uncertainty Herding: One Active Learning Method for All Label Budgets" (2025).
"""

import numpy as np

from pipeline.runtime.familiarity import unit_rows

# Two photos cover each other by exp((cosine - 1) / BANDWIDTH).
BANDWIDTH = 0.5
# Each round chooses from a new sample of candidates, by how well they cover a new sample of all photos.
ROUND, CANDIDATES, COVERED = 100, 1000, 1500
# Of more labelled photos than this, a sample covers about as much.
MOST_LABELLED = 4000
LEAST_DOUBT = 1e-4


def most_worth_labelling(
    points: np.ndarray, doubt: np.ndarray, count: int, is_open: np.ndarray, is_labelled: np.ndarray
) -> list[int]:
    """Return the places of up to `count` of the open photos, the most useful first.

    `points`, (photos, width), are centred features. `doubt` is the probability that a tag is wrong, and it and the two
    masks are (photos,). A longer list starts with the shorter one.
    """
    generator, doubt = np.random.default_rng(0), doubt.clip(min=LEAST_DOUBT).astype(np.float32)
    labelled = generator.permutation(np.flatnonzero(is_labelled))[:MOST_LABELLED].tolist()
    left = np.flatnonzero(is_open)
    chosen: list[int] = []
    while len(chosen) < count and len(left):
        candidates = left[np.argsort(generator.exponential(size=len(left)) / doubt[left])[:CANDIDATES]]
        sample = generator.permutation(left)[:COVERED]
        covered = _cover(points[labelled + chosen], points[sample]).max(axis=0, initial=0)
        cover = _cover(points[candidates], points[sample])
        gains = (cover - covered).clip(min=0) * doubt[sample]
        chosen += candidates[_greedily(gains, min(ROUND, count - len(chosen), len(left)))].tolist()
        left = np.setdiff1d(left, chosen)
    return chosen


def _cover(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.exp((unit_rows(points) @ unit_rows(others).T - 1) / BANDWIDTH)


def _greedily(gains: np.ndarray, count: int) -> list[int]:
    """Return the rows of (candidates, photos) that each add most to the sum of the columns' maxima, in turn."""
    totals, reached, rows = gains.sum(axis=1), np.zeros(gains.shape[1], gains.dtype), []
    for _ in range(count):
        row = int(totals.argmax())
        # Only the photos that this candidate covers better than any before it change what the others would add.
        better = np.flatnonzero(gains[row] > reached)
        totals -= (gains[:, better].clip(reached[better], gains[row, better]) - reached[better]).sum(axis=1)
        reached[better], totals[row] = gains[row, better], -np.inf
        rows.append(row)
    return rows
