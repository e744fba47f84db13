"""The bootstrap over pairs (Efron, 1979): a split's figures on resamples of its pairs, each with all of its images.

The images of one pair succeed and fail together, so the pair is the unit of chance. The draws depend on the split's
labels alone. All models therefore share them, and two models' figures can be subtracted resample by resample.
"""

from typing import NamedTuple

import numpy as np

from pipeline.evaluation.protocol import STANDARD_MARGIN, STANDARD_POINTS, Curve, Evaluation
from pipeline.evaluation.results import as_columns
from pipeline.evaluation.top_pairs import Best

RESAMPLES = 1000


class Hits(NamedTuple):
    """The images whose best pair of one kind is right, sorted by the bias at which unseen overtakes seen.

    `turning` is that bias, and `pairs` the place of the image's pair among those that the split shows. (hits,) each.
    """

    turning: np.ndarray
    pairs: np.ndarray

    @classmethod
    def of(cls, evaluation: Evaluation, best: Best, places: np.ndarray) -> "Hits":
        is_right = best.pair == evaluation.truth
        turning = evaluation.top_pairs.seen.score[is_right] - evaluation.top_pairs.unseen.score[is_right]
        order = np.argsort(turning)
        return cls(turning[order], places[is_right][order])

    def resampled(self, draws: np.ndarray) -> np.ndarray:
        """Return the turning biases, still sorted, with each as often as its pair was drawn."""
        return np.repeat(self.turning, draws[self.pairs])


def pair_draws(is_seen: np.ndarray, resamples: int = RESAMPLES) -> np.ndarray:
    """Return how often each pair is drawn, (resamples, pairs). The seen and the unseen pairs keep their numbers."""
    generator, draws = np.random.default_rng(0), np.zeros((resamples, len(is_seen)), int)
    for is_of_kind in (is_seen, ~is_seen):
        count = is_of_kind.sum()
        draws[:, is_of_kind] = generator.multinomial(count, np.full(count, 1 / count), resamples)
    return draws


def resampled_metrics(evaluation: Evaluation, resamples: int = RESAMPLES) -> dict[str, list[float]]:
    """Return S, U, HM and AUC by the standard protocol on each resample.

    There are none unless the split shows two seen and two unseen pairs, since one pair alone never varies.
    """
    shown, places, images = np.unique(evaluation.truth, return_inverse=True, return_counts=True)
    is_seen = evaluation.space.is_seen[shown]
    if min(is_seen.sum(), (~is_seen).sum()) < 2:
        return {}
    seen_hits = Hits.of(evaluation, evaluation.top_pairs.seen, places)
    unseen_hits = Hits.of(evaluation, evaluation.top_pairs.unseen, places)
    records = []
    for draws in pair_draws(is_seen, resamples):
        lost_at, won_at = seen_hits.resampled(draws), unseen_hits.resampled(draws)
        biases = np.append(won_at[:: max(len(won_at) // STANDARD_POINTS, 1)] - STANDARD_MARGIN, np.inf)
        seen = (len(lost_at) - np.searchsorted(lost_at, biases)) / (draws[is_seen] @ images[is_seen])
        unseen = np.searchsorted(won_at, biases) / (draws[~is_seen] @ images[~is_seen])
        records.append(Curve(biases, seen, unseen).metrics())
    return as_columns(records)
