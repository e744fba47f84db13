"""How often a first tag is right, learnt on validation. docs/evaluation.md states the method."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.protocol import Evaluation, Metrics

# The least share that the other candidates are taken to have. It keeps the log-odds finite.
FLOOR = 1e-12
BINS = 10
THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
COVERAGE_POINTS = 50
NEWTON_STEPS = 50
# Log-odds beyond this grow as their logarithm, so that the surest tags still differ in six digits.
SURE = 4.0
# With this many independent held-out cases, the fitted curve and the model's own probability count alike.
EVEN_TRUST = 10.0
MOST_TRUST, LEAST_SLOPE = 0.98, 0.1


class SoftmaxMass(NamedTuple):
    """The total probability of an image's seen candidates over that of their best, and so for unseen. (images,)."""

    seen: np.ndarray
    unseen: np.ndarray


def log_odds(confidence: np.ndarray) -> np.ndarray:
    return np.log(confidence) - np.log(np.maximum(1 - confidence, FLOOR))


def logistic(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2


def softened(odds: np.ndarray) -> np.ndarray:
    return np.minimum(odds, SURE) + np.log1p(np.maximum(odds - SURE, 0))


class Platt(NamedTuple):
    """Platt scaling: P(right) = σ(slope · log-odds + offset)."""

    slope: float = 1.0
    offset: float = 0.0

    def __call__(self, confidence: np.ndarray) -> np.ndarray:
        return self.of_odds(log_odds(confidence))

    def of_odds(self, odds: np.ndarray) -> np.ndarray:
        return logistic(self.slope * np.minimum(odds, -np.log(FLOOR)) + self.offset)

    @classmethod
    def fit(cls, confidence: np.ndarray, right: np.ndarray, weights: np.ndarray) -> "Platt":
        """Newton's method, with Platt's softened targets, so that a few images cannot make it certain."""
        hits, misses = weights[right].sum(), weights[~right].sum()
        targets = np.where(right, (hits + 1) / (hits + 2), 1 / (misses + 2))
        inputs, line = np.stack([log_odds(confidence), np.ones(len(right))], axis=1), np.zeros(2)
        for _ in range(NEWTON_STEPS):
            fitted = logistic(inputs @ line)
            curvature = inputs.T @ (inputs * (weights * fitted * (1 - fitted))[:, None]) + 1e-6 * np.eye(2)
            line -= np.linalg.solve(curvature, inputs.T @ (weights * (fitted - targets)) + 1e-6 * line)
        if line[0] < 0:  # more confidence is never taken to mean less
            return cls(0.0, float(log_odds(np.average(targets, weights=weights))))
        return cls(*line.tolist())


class Calibration(NamedTuple):
    """A mixture of Platt scaling, with the weight `trust`, and the model's own probability. It always rises."""

    platt: Platt = Platt()
    trust: float = 0.0

    def __call__(self, confidence: np.ndarray) -> np.ndarray:
        return self.of_odds(log_odds(confidence))

    def of_odds(self, odds: np.ndarray) -> np.ndarray:
        fitted = logistic(softened(self.platt.slope * softened(odds) + self.platt.offset))
        return self.trust * fitted + (1 - self.trust) * logistic(softened(odds))

    @classmethod
    def fit(cls, confidence: np.ndarray, right: np.ndarray, weights: np.ndarray, cases: np.ndarray) -> "Calibration":
        """Images with the same number in `cases` tend to be right or wrong together, and count once towards trust."""
        sizes = np.bincount(np.unique(cases, return_inverse=True)[1], weights)
        count = sizes.sum() ** 2 / np.square(sizes).sum()  # Kish's effective sample size
        slope, offset = Platt.fit(logistic(odds := softened(log_odds(confidence))), right, weights)
        tilt = max(0.0, LEAST_SLOPE - slope)
        platt = Platt(slope + tilt, offset - tilt * float(np.average(odds, weights=weights)))
        return cls(platt, min(MOST_TRUST, count / (count + EVEN_TRUST)))


@dataclass(frozen=True)
class Outcomes:
    """All that is needed to give a split's first tags and their confidence at any bias. (images,) each.

    The scores are products of probabilities if `is_product`, and logits otherwise. Exports store these fields by name,
    which is why the softmax masses are called `seen_crowd` and `unseen_crowd`. An export of format 1 lacks the true
    `pairs`, and keeps the plain Platt scaling that its thresholds were chosen on.
    """

    seen_score: np.ndarray
    unseen_score: np.ndarray
    seen_crowd: np.ndarray
    unseen_crowd: np.ndarray
    seen_hit: np.ndarray
    unseen_hit: np.ndarray
    shows_seen: np.ndarray
    is_product: np.ndarray
    pairs: np.ndarray | None = None

    @classmethod
    def of(cls, evaluation: Evaluation, softmax_mass: SoftmaxMass, is_product: bool) -> "Outcomes":
        seen, unseen, truth = evaluation.top_pairs.seen, evaluation.top_pairs.unseen, evaluation.truth
        hits = (seen.pair == truth, unseen.pair == truth)
        shows_seen = evaluation.space.is_seen[truth]
        return cls(seen.score, unseen.score, *softmax_mass, *hits, shows_seen, np.array(is_product), truth)

    def first_tags(self, bias: float) -> tuple[np.ndarray, np.ndarray]:
        """The model's own probability of each first tag, and whether it is right."""
        if self.is_product:
            seen, unseen = np.maximum(self.seen_score, 1e-200), np.maximum(self.unseen_score, 1e-200)
            lead = np.log(np.maximum(unseen + bias, FLOOR * unseen)) - np.log(seen)
        else:
            lead = self.unseen_score + bias - self.seen_score
        lead = np.where(self.unseen_crowd > 0, lead, -np.inf)
        total = self.seen_crowd * np.exp(-lead.clip(min=0)) + self.unseen_crowd * np.exp(lead.clip(max=0))
        return 1 / np.maximum(total, 1), np.where(lead > 0, self.unseen_hit, self.seen_hit)

    def calibration(self, bias: float, unseen_share: float | None = None) -> Calibration | Platt:
        """For photos of which that share shows unseen pairs, or else for photos like this split's."""
        weights, seen_share = np.ones(len(self.shows_seen)), self.shows_seen.mean()
        if unseen_share is not None and 0 < seen_share < 1:
            weights = np.where(self.shows_seen, (1 - unseen_share) / seen_share, unseen_share / (1 - seen_share))
        confidence, right = self.first_tags(bias)
        if self.pairs is None:
            return Platt.fit(confidence, right, weights)
        # Other photos will show the same seen pairs, but other unseen ones.
        cases = np.where(self.shows_seen, -1 - np.arange(len(right)), self.pairs)
        return Calibration.fit(confidence, right, weights, cases)


def tempered(probabilities: np.ndarray, calibration: Calibration | Platt, kept: np.ndarray | float = 1.0) -> np.ndarray:
    """Raise each row of (images, pairs) to the power that gives its best the calibrated probability.

    The order stays, and the row still sums to one. `kept`, (images,), is how much of its lead over chance it keeps.
    """
    images, first = np.arange(len(probabilities)), probabilities.argmax(axis=1)
    is_rest = probabilities > 0
    is_rest[images, first] = False
    with np.errstate(divide="ignore"):
        gaps = np.where(is_rest, np.log(probabilities[images, first])[:, None] - np.log(probabilities), 0)
    nearest, chance = np.where(is_rest, gaps, 1e4).min(axis=1), 1 / (1 + is_rest.sum(axis=1))

    def odds_at(powers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best's log-odds, which are concave in the power, and their slope."""
        weights = np.exp(powers[:, None] * np.minimum(nearest[:, None] - gaps, 0)) * is_rest
        total = np.maximum(weights.sum(axis=1), 1)
        return powers * nearest - np.log(total), (weights * gaps).sum(axis=1) / total

    odds, powers = odds_at(np.ones(len(images)))[0], np.zeros(len(images))
    # A first tag cannot score below chance, so there it keeps a trace of its lead, by which to rank it.
    lead = np.maximum(calibration.of_odds(odds) - chance, 0.002 * np.log1p(np.maximum(odds - log_odds(chance), 0)))
    wanted = log_odds(np.minimum(chance + kept * lead, 1))
    for _ in range(NEWTON_STEPS):  # from below, so it never overshoots
        odds, slopes = odds_at(powers)
        powers, before = (powers + (wanted - odds) / np.maximum(slopes, 1e-9)).clip(0, 1e5), powers
        if np.allclose(powers, before, rtol=1e-7):
            break
    weights = np.exp(-powers[:, None] * gaps) * (probabilities > 0)
    return weights / weights.sum(axis=1, keepdims=True)


def reliability(confidence: np.ndarray, right: np.ndarray, least: int = 1) -> dict[str, np.ndarray]:
    """For each tenth of the range with at least that many images: their share, their mean score and their accuracy."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    counts, scores, hits = (np.bincount(bins, values, BINS) for values in (None, confidence, right))
    held = counts >= least
    return {
        "share": counts[held] / len(right),
        "score": scores[held] / counts[held],
        "accuracy": hits[held] / counts[held],
    }


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """ECE, in percent."""
    bins = reliability(confidence, right)
    return 100 * float(bins["share"] @ np.abs(bins["score"] - bins["accuracy"]))


def coverage(confidence: np.ndarray, right: np.ndarray) -> dict[str, np.ndarray]:
    """Accuracy when only the most confident share of images is tagged, and the least score among them."""
    order = np.argsort(-confidence, kind="stable")
    counts = np.unique(np.ceil(np.arange(1, COVERAGE_POINTS + 1) * len(order) / COVERAGE_POINTS).astype(int))
    accuracy = np.cumsum(right[order])[counts - 1] / counts
    return {"share": counts / len(order), "score": confidence[order][counts - 1], "accuracy": accuracy}


def confidence_metrics(raw: np.ndarray, right: np.ndarray, calibration: Calibration | Platt) -> Metrics:
    scores = calibration(raw)
    metrics: Metrics = {"ECE": calibration_error(scores, right), "ECE-uncalibrated": calibration_error(raw, right)}
    for threshold in THRESHOLDS:
        kept = scores >= threshold
        metrics[f"tagged@{threshold}"] = 100 * float(kept.mean())
        metrics[f"accuracy@{threshold}"] = 100 * float(right[kept].mean()) if kept.any() else None
    return metrics
