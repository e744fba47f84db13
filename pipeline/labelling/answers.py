"""From the probe's probabilities of one attribute to its tags: a single label, or a set of values."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln

from pipeline.runtime.value_sets import LARGEST_SET, ValueEvidence, ValueSets

# The sizes of sets are fitted to at most this many labels, and are drawn to their prior this strongly.
MOST_SETS, PULL = 500, 0.2


class Answer(NamedTuple):
    """One attribute's part of a `Tagging`. The first two are (products, labels), and the others (products,)."""

    probabilities: np.ndarray
    chosen: np.ndarray
    scores: np.ndarray
    label_probabilities: np.ndarray


def single_answer(shares: np.ndarray, given: np.ndarray) -> Answer:
    """Return the likeliest labels. `shares` are the probe's probabilities, and `given` marks the person's labels."""
    chosen = np.arange(shares.shape[1]) == shares.argmax(axis=1, keepdims=True)
    return Answer(shares, chosen, shares.max(axis=1), (shares * given).sum(axis=1))


def set_answer(shares: np.ndarray, given: np.ndarray, evidence: ValueEvidence) -> Answer:
    """Return the likeliest sets. `shares` are the chances of drawing each value from a product's set."""
    sets = _sets(shares, evidence)
    chosen, scores = sets.best()
    chosen[np.ptp(shares, axis=1) == 0, 1:] = False  # with no label and no text, all the values tie
    return Answer(sets.value_probabilities().astype(np.float32), chosen, scores, np.exp(_log_likelihoods(sets, given)))


def fit_sets(shares: np.ndarray, given: np.ndarray) -> ValueEvidence:
    """Return the weight of the held-out `shares`, and the logits of the sizes, that make the given sets likeliest."""
    rows, values = np.flatnonzero(given.any(axis=1))[:MOST_SETS], given.shape[1]
    counts = np.bincount(given.sum(axis=1).clip(max=LARGEST_SET), minlength=3)[1 : 1 + values] + 0.1
    counts[0] += 1
    start = np.append(1.0, np.log(counts / counts.sum()) + gammaln(np.arange(len(counts)) + 2))

    def evidence_at(point: np.ndarray) -> ValueEvidence:
        return ValueEvidence(np.zeros(values), float(point[0]), point[1:])

    def objective(point: np.ndarray) -> float:
        likelihood = _log_likelihoods(_sets(shares[rows], evidence_at(point)), given[rows]).sum()
        return PULL * np.square(point - start).sum() / 2 - likelihood

    bounds = [(0.1, 10), *[(-50, 50)] * len(counts)]
    return evidence_at(minimize(objective, start, bounds=bounds, options={"maxiter": 30}).x)


def _sets(shares: np.ndarray, evidence: ValueEvidence) -> ValueSets:
    return evidence.sets(shares.astype(np.float64), np.ones(shares.shape[1], bool))


def _log_likelihoods(sets: ValueSets, given: np.ndarray) -> np.ndarray:
    sizes = sets.sizes[given.sum(axis=1).clip(1, len(sets.sizes)) - 1]
    return (sets.logits * given).sum(axis=1) + sizes - np.log(sets.total)
