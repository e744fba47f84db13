"""The seen-unseen curve and its figures. docs/evaluation.md states the protocol."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import TopPairs

STANDARD_POINTS = 20
STANDARD_MARGIN = 1e-4
# In percent. A figure that the images cannot give, such as U without unseen-pair images, is None.
Metrics = dict[str, float | None]


def harmonic_mean(first: np.ndarray | float, second: np.ndarray | float) -> np.ndarray:
    total = np.add(first, second)
    return 2 * np.multiply(first, second) / np.where(total == 0, 1, total)


def percent(share: np.ndarray | float) -> float | None:
    return None if np.isnan(share) else 100 * float(share)


@dataclass(frozen=True)
class Curve:
    """Accuracy on seen-pair and on unseen-pair images at rising biases. NaN where there are no such images."""

    biases: np.ndarray
    seen: np.ndarray
    unseen: np.ndarray

    def metrics(self) -> Metrics:
        has_both = not np.isnan(self.seen[0] + self.unseen[0])
        return {
            "S": percent(self.seen.max()),
            "U": percent(self.unseen.max()),
            "HM": percent(harmonic_mean(self.seen, self.unseen).max()),
            "AUC": percent(np.trapezoid(self.seen, self.unseen)) if has_both else None,
        }

    def best_bias(self, unseen_share: float | None = None) -> float:
        """The bias with the best HM, or the best accuracy when that share of images shows unseen pairs.

        Among equals it is the one nearest to zero. A curve that lacks one kind of image says nothing: zero.
        """
        if unseen_share is None:
            score = harmonic_mean(self.seen, self.unseen)
        else:
            score = (1 - unseen_share) * self.seen + unseen_share * self.unseen
        if np.isnan(score).any():
            return 0.0
        best = self.biases[score == score.max()]
        return float(best[np.abs(best).argmin()])


@dataclass(frozen=True)
class Evaluation:
    """A split's top pairs beside its true pairs, (images,)."""

    top_pairs: TopPairs
    truth: np.ndarray
    space: PairSpace

    @cached_property
    def _shows_seen(self) -> np.ndarray:
        return self.space.is_seen[self.truth]

    @cached_property
    def _seen_hits(self) -> np.ndarray:
        """The images that are right whenever their best seen candidate wins."""
        return self.top_pairs.seen.pair == self.truth

    @cached_property
    def _unseen_hits(self) -> np.ndarray:
        return self.top_pairs.unseen.pair == self.truth

    @cached_property
    def _gaps(self) -> np.ndarray:
        """The bias above which the best unseen candidate wins."""
        with np.errstate(invalid="ignore"):
            return self.top_pairs.seen.score - self.top_pairs.unseen.score

    def standard_curve(self) -> Curve:
        """The field's protocol: about 20 of the biases at which an unseen-pair image turns right, and +inf."""
        turning = np.sort(self._gaps[self._unseen_hits] - STANDARD_MARGIN)
        biases = np.append(turning[:: max(len(turning) // STANDARD_POINTS, 1)], np.inf)
        if self._shows_seen.all():  # the protocol is silent here, and +inf alone would put S at zero
            biases = np.array([-np.inf, np.inf])
        seen, unseen = zip(*map(self._accuracies, biases), strict=True)
        return Curve(biases, np.array(seen), np.array(unseen))

    def exact_curve(self) -> Curve:
        """Every point that some bias gives, each at the middle of its range of biases."""
        seen_gaps, unseen_gaps = np.sort(self._gaps[self._seen_hits]), np.sort(self._gaps[self._unseen_hits])
        steps = np.union1d(seen_gaps, unseen_gaps)
        steps = steps[np.isfinite(steps)]
        reach = max(1.0, float(np.abs(steps).max(initial=0)))
        edges = np.concatenate([steps[:1] - reach, steps, steps[-1:] + reach]) if len(steps) else np.zeros(2)
        passed = np.append(-np.inf, steps)  # each point lies just above one of these
        seen = len(seen_gaps) - np.searchsorted(seen_gaps, passed, side="right")
        unseen = np.searchsorted(unseen_gaps, passed, side="right")
        with np.errstate(invalid="ignore"):
            return Curve(
                (edges[:-1] + edges[1:]) / 2, seen / self._shows_seen.sum(), unseen / (~self._shows_seen).sum()
            )

    def metrics(self) -> Metrics:
        """S, U, HM and AUC by the standard protocol, and the exact curve's AUC."""
        return {**self.standard_curve().metrics(), "AUC-exact": self.exact_curve().metrics()["AUC"]}

    def metrics_at(self, bias: float) -> Metrics:
        """What a model deployed with one bias gets."""
        seen, unseen = self._accuracies(bias)
        predicted, objects = self.top_pairs.predict(bias), self.space.objects
        return {
            "S": percent(seen),
            "U": percent(unseen),
            "HM": percent(harmonic_mean(seen, unseen)),
            "accuracy": percent(np.mean(predicted == self.truth)),
            "state": percent(np.mean(predicted // objects == self.truth // objects)),
            "object": percent(np.mean(predicted % objects == self.truth % objects)),
        }

    def validation_score(self) -> float:
        """What model selection uses: AUC, or plain accuracy on a split that has no AUC."""
        area = self.standard_curve().metrics()["AUC"]
        return 100 * float(np.mean(self.top_pairs.predict(0.0) == self.truth)) if area is None else area

    def _accuracies(self, bias: float) -> tuple[float, float]:
        right = self.top_pairs.predict(bias) == self.truth
        seen, unseen = right[self._shows_seen], right[~self._shows_seen]
        return seen.mean() if len(seen) else np.nan, unseen.mean() if len(unseen) else np.nan
