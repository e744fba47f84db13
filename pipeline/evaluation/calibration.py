"""How often a first tag is right, learnt on validation. docs/evaluation.md states the method."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.protocol import Evaluation, Metrics
from pipeline.evaluation.space import PairSpace

# The least share that the other candidates are taken to have. It keeps the log-odds finite.
FLOOR = 1e-12
BINS = 10
THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
COVERAGE_POINTS = 50
NEWTON_STEPS = 50


class SoftmaxMass(NamedTuple):
    """The total probability of an image's seen candidates over that of their best, and so for unseen. (images,)."""

    seen: np.ndarray
    unseen: np.ndarray


def logit_mass(logits: np.ndarray, space: PairSpace) -> SoftmaxMass:
    """From (images, pairs)."""
    parts = (logits.take(pairs, axis=1) for pairs in (space.seen, space.unseen))
    return SoftmaxMass(
        *(np.exp(x - x.max(axis=1, keepdims=True, initial=-np.inf)).sum(axis=1, dtype=float) for x in parts)
    )


def log_odds(confidence: np.ndarray) -> np.ndarray:
    return np.log(confidence) - np.log(np.maximum(1 - confidence, FLOOR))


def logistic(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2


class Platt(NamedTuple):
    """Platt scaling: P(right) = σ(slope · log-odds + offset)."""

    slope: float = 1.0
    offset: float = 0.0

    def __call__(self, confidence: np.ndarray) -> np.ndarray:
        return logistic(self.slope * log_odds(confidence) + self.offset)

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


@dataclass(frozen=True)
class Outcomes:
    """All that is needed to give a split's first tags and their confidence at any bias. (images,) each.

    The scores are products of probabilities if `is_product`, and logits otherwise. Exports store these fields by name,
    which is why the softmax masses are called `seen_crowd` and `unseen_crowd`.
    """

    seen_score: np.ndarray
    unseen_score: np.ndarray
    seen_crowd: np.ndarray
    unseen_crowd: np.ndarray
    seen_hit: np.ndarray
    unseen_hit: np.ndarray
    shows_seen: np.ndarray
    is_product: np.ndarray

    @classmethod
    def of(cls, evaluation: Evaluation, softmax_mass: SoftmaxMass, is_product: bool) -> "Outcomes":
        seen, unseen, truth = evaluation.top_pairs.seen, evaluation.top_pairs.unseen, evaluation.truth
        hits = (seen.pair == truth, unseen.pair == truth)
        return cls(
            seen.score, unseen.score, *softmax_mass, *hits, evaluation.space.is_seen[truth], np.array(is_product)
        )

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

    def calibration(self, bias: float, unseen_share: float | None = None) -> Platt:
        """For photos of which that share shows unseen pairs, or else for photos like this split's."""
        weights, seen_share = np.ones(len(self.shows_seen)), self.shows_seen.mean()
        if unseen_share is not None and 0 < seen_share < 1:
            weights = np.where(self.shows_seen, (1 - unseen_share) / seen_share, unseen_share / (1 - seen_share))
        return Platt.fit(*self.first_tags(bias), weights)


def tempered(probabilities: np.ndarray, platt: Platt) -> np.ndarray:
    """Raise each row of (images, pairs) to the power that gives its best the calibrated probability.

    The order stays, and the row still sums to one.
    """
    best = probabilities.max(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        gaps = np.log(best) - np.log(probabilities)
    wanted, low, high = platt(best), np.full(best.shape, -12.0), np.full(best.shape, 12.0)
    for _ in range(26):  # bisection on the power's logarithm
        weights = np.exp(-np.exp(middle := (low + high) / 2) * gaps)
        too_flat = 1 / weights.sum(axis=1, keepdims=True) < wanted
        low, high = np.where(too_flat, middle, low), np.where(too_flat, high, middle)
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


def confidence_metrics(raw: np.ndarray, right: np.ndarray, platt: Platt) -> Metrics:
    scores = platt(raw)
    metrics: Metrics = {"ECE": calibration_error(scores, right), "ECE-uncalibrated": calibration_error(raw, right)}
    for threshold in THRESHOLDS:
        kept = scores >= threshold
        metrics[f"tagged@{threshold}"] = 100 * float(kept.mean())
        metrics[f"accuracy@{threshold}"] = 100 * float(right[kept].mean()) if kept.any() else None
    return metrics
