"""Weigh the probe's experts by labels that they never saw, which also calibrates their sum."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from pipeline.models.probe.experts import Examples, Experts, Linear, Tables, marginals

# With many labels, fewer folds lose as little, and only some of the labels are needed to fit the weights.
FOLDS, FEWER_FOLDS, MANY_LABELS = 8, 3, 1500
# How strongly the weights are drawn to those that they start from.
PULL = 25.0


class Weights(NamedTuple):
    """What an attribute's prior logits and its three experts count."""

    prior: float
    correction: float
    prototypes: float
    pairs: float


# The weights that hold until held-out labels say otherwise. A trained model's logits need far less correcting.
FROM_NAMES, FROM_MODEL = Weights(0.8, 0.8, 0.3, 0.8), Weights(1.0, 0.2, 0.0, 0.0)


class Probe(NamedTuple):
    """The experts' weighted sum: for each attribute its `weights` and `linear` part, and the logits of pairs."""

    weights: list[Weights]
    linear: list[Linear]
    pairs: list[np.ndarray]

    @classmethod
    def of(cls, experts: Experts, weights: list[Weights]) -> "Probe":
        linear = [
            Linear(*(own.correction * x + own.prototypes * y for x, y in zip(correction, prototypes, strict=True)))
            for own, correction, prototypes in zip(weights, experts.corrections, experts.prototypes, strict=True)
        ]
        return cls(weights, linear, [own.pairs * pairs for own, pairs in zip(weights, experts.pairs, strict=False)])

    def probabilities(self, examples: Examples, known: Tables | None = None) -> Tables:
        """Return each attribute's probabilities. The examples' targets are not read."""
        parts = zip(self.weights, self.linear, examples.priors, strict=True)
        logits = [own.prior * prior + linear(examples.coordinates) for own, linear, prior in parts]
        return marginals(logits, self.pairs, known)


def fit_probe(examples: Examples, variances: np.ndarray, start: list[Weights]) -> tuple[Probe, Tables]:
    """Return the probe of all the examples, and their probabilities under probes that did not see their labels.

    The labelled examples are dealt to the folds in turn. The unlabelled ones' held-out probabilities are zero.
    """
    labelled = np.flatnonzero(np.any([targets.any(axis=1) for targets in examples.targets], axis=0))
    count = min(len(labelled), FOLDS if len(labelled) < MANY_LABELS else FEWER_FOLDS)
    folds, places = [labelled[number::count] for number in range(count)], np.arange(len(examples.coordinates))
    experts = [Experts.fit(examples.without_labels(np.isin(places, rows)), variances) for rows in folds]
    # Without a label, nothing could show that the unlabelled products help.
    weights = [own if folds else own._replace(prototypes=0.0, pairs=0.0) for own in start]
    for attribute in range(len(start) if folds else 0):
        some = [examples.only(rows[: MANY_LABELS // count]) for rows in folds]
        terms = np.concatenate([_terms(*fold, attribute) for fold in zip(experts, some, strict=True)])
        weights[attribute] = _likeliest(terms, np.concatenate([x.targets[attribute] for x in some]), start[attribute])
    held_out = [np.zeros_like(prior) for prior in examples.priors]
    for own, rows in zip(experts, folds, strict=True):
        probabilities = Probe.of(own, weights).probabilities(examples.only(rows))
        for table, part in zip(held_out, probabilities, strict=True):
            table[rows] = part
    return Probe.of(Experts.fit(examples, variances), weights), held_out


def _terms(experts: Experts, examples: Examples, attribute: int) -> np.ndarray:
    """Return what each weight multiplies, (products, labels, weights). Pairs count given the other labels."""
    *states, objects = examples.targets
    if attribute < len(states):
        pairs = objects @ experts.pairs[attribute].T
    else:
        pairs = sum(own @ table for own, table in zip(states, experts.pairs, strict=True)) / len(states)
    linear = (own[attribute](examples.coordinates) for own in (experts.corrections, experts.prototypes))
    return np.stack([examples.priors[attribute], *linear, pairs], axis=2)


def _likeliest(terms: np.ndarray, targets: np.ndarray, start: Weights) -> Weights:
    """Return the weights, none below zero, that minimise the cross-entropy plus the pull towards `start`."""
    is_known = targets.any(axis=1)
    terms, targets = terms[is_known].astype(np.float64), targets[is_known]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, change = log_softmax(terms @ weights, axis=1), weights - np.array(start)
        slope = np.tensordot(np.exp(logs) - targets, terms, 2)
        return PULL * change @ change / 2 - (targets * logs).sum(), PULL * change + slope

    bounds = [(0, None)] * len(start)
    return Weights(*minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x.tolist())
