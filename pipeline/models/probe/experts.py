"""The probe's experts: a correction that the labels make to a prior, and two that also read unlabelled products."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# An array of (products, labels) for each attribute, with the object's last.
Tables = list[np.ndarray]
# The prior variances of a label's correction: of the part that depends on the photo, and of the part that does not.
SLOPE_VARIANCE, OFFSET_VARIANCE = 30.0, 3.0
# These are added to each axis' variance before it is whitened. All the variances add up to about one.
CORRECTION_RIDGE, PROTOTYPE_RIDGE = 0.2, 0.002
STEPS = 30
# Guesses are sharpened by this factor before they make prototypes, and a prototype shrinks by so many products.
SHARPNESS, PROTOTYPE_SHRINKAGE = 2.0, 2.0
# In counting pairs: what an unlabelled product counts, what each pair starts with, and how far each round goes.
GUESS_WEIGHT, PRIOR_COUNT, PAIR_STEP, PAIR_ROUNDS = 0.3, 0.3, 0.5, 3


class Examples(NamedTuple):
    """Products' `coordinates`, (products, axes), the logits that they have before any label, and their `targets`.

    A row of targets sums to one where the label is known, and is zero where it is not.
    """

    coordinates: np.ndarray
    priors: Tables
    targets: Tables

    def only(self, rows: np.ndarray) -> "Examples":
        return Examples(self.coordinates[rows], [x[rows] for x in self.priors], [x[rows] for x in self.targets])

    def without_labels(self, is_hidden: np.ndarray) -> "Examples":
        return self._replace(targets=[targets * ~is_hidden[:, None] for targets in self.targets])


class Linear(NamedTuple):
    """Logits that are linear in the coordinates: `slopes`, (axes, labels), and `offsets`, (labels,)."""

    slopes: np.ndarray
    offsets: np.ndarray

    def __call__(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates @ self.slopes + self.offsets


class Experts(NamedTuple):
    """Two linear experts for each attribute, and for each state attribute the logits of pairs, (states, objects)."""

    corrections: list[Linear]
    prototypes: list[Linear]
    pairs: list[np.ndarray]

    @classmethod
    def fit(cls, examples: Examples, variances: np.ndarray) -> "Experts":
        """Fit them to labelled and unlabelled products. `variances` are those of the coordinates, (axes,)."""
        coordinates, priors, targets = examples
        corrections = [_correction(coordinates, variances, *own) for own in zip(priors, targets, strict=True)]
        logits = [prior + correction(coordinates) for prior, correction in zip(priors, corrections, strict=True)]
        pairs = [_pair_logits(logits[x], logits[-1], targets[x], targets[-1]) for x in range(len(logits) - 1)]
        guesses = marginals([SHARPNESS * own for own in logits], pairs, targets)
        return cls(corrections, [_prototypes(coordinates, variances, own) for own in guesses], pairs)


def marginals(logits: Tables, pairs: Sequence[np.ndarray], known: Tables | None = None) -> Tables:
    """Return each attribute's probabilities, where a pair's logit is its state's, its object's and its own, added up.

    They are joined as `pipeline.runtime.joint` joins a saved model's heads. Labels in `known` are taken as certain.
    """
    *states, objects = (_unless_known(own, known[place] if known else None) for place, own in enumerate(logits))
    affinities = [np.exp(own - own.max()) for own in pairs]
    by_object = [own @ affinity for own, affinity in zip(states, affinities, strict=True)]
    objects = np.mean([_normalised(objects * own) for own in by_object], axis=0)
    parts = zip(states, by_object, affinities, strict=True)
    return [*(own * (objects / total @ affinity.T) for own, total, affinity in parts), objects]


def _unless_known(logits: np.ndarray, targets: np.ndarray | None) -> np.ndarray:
    """Return the probabilities, with the targets in their place where there are any. None is so small as to be slow."""
    probabilities = _normalised(np.exp((logits - logits.max(axis=1, keepdims=True)).clip(min=-30)))
    return probabilities if targets is None else np.where(targets.any(axis=1, keepdims=True), targets, probabilities)


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=1, keepdims=True)


def _correction(coordinates: np.ndarray, variances: np.ndarray, prior: np.ndarray, targets: np.ndarray) -> Linear:
    """Return the logistic regression that is added to the prior logits. Without labels it is zero.

    It takes Newton's steps with Böhning's fixed bound on the curvature (1992), and Nesterov's momentum.
    """
    rows = targets.any(axis=1)
    prior, targets, scales = prior[rows], targets[rows], 1 / (variances + CORRECTION_RIDGE)
    scales = np.sqrt(SLOPE_VARIANCE * scales / max(variances @ scales, 2.0))
    inputs = np.column_stack([coordinates[rows] * scales, np.full(len(prior), OFFSET_VARIANCE**0.5, np.float32)])
    inverse = np.linalg.inv(np.eye(inputs.shape[1], dtype=np.float32) + inputs.T @ inputs / 2)
    weights = ahead = np.zeros((inputs.shape[1], prior.shape[1]), np.float32)
    for step in range(STEPS if len(prior) else 0):
        errors = targets - _unless_known(prior + inputs @ ahead, None)
        weights, before = ahead + inverse @ (inputs.T @ errors - ahead), weights
        ahead = weights + step / (step + 3) * (weights - before)
    return Linear(scales[:, None] * weights[:-1], OFFSET_VARIANCE**0.5 * weights[-1])


def _pair_logits(
    state_logits: np.ndarray, object_logits: np.ndarray, state_targets: np.ndarray, object_targets: np.ndarray
) -> np.ndarray:
    """Return how much more often each pair occurs than its two labels would by chance, in logs. (states, objects).

    The unlabelled products' pairs are guessed by a few rounds of EM, as in Saerens et al. (2002).
    """
    states, objects = _unless_known(state_logits, state_targets), _unless_known(object_logits, object_targets)
    is_labelled = state_targets.any(axis=1) & object_targets.any(axis=1)
    weights = np.where(is_labelled, 1, GUESS_WEIGHT).astype(np.float32)
    by_chance = np.outer(weights @ states, weights @ objects) / max(weights.sum(), 1e-6)
    logits = np.zeros_like(by_chance)
    for _ in range(PAIR_ROUNDS):
        affinity = np.exp(PAIR_STEP * logits)
        totals = (states @ affinity * objects).sum(axis=1)
        counts = affinity * ((states.T * (weights / totals)) @ objects)
        logits = np.log((counts + PRIOR_COUNT) / (by_chance + PRIOR_COUNT))
    return PAIR_STEP * logits


def _prototypes(coordinates: np.ndarray, variances: np.ndarray, guesses: np.ndarray) -> Linear:
    """Return the discriminant between the means of the products that have each label, or are guessed to have it."""
    means = coordinates.T @ guesses / (guesses.sum(axis=0) + PROTOTYPE_SHRINKAGE)
    slopes = means / (variances + PROTOTYPE_RIDGE)[:, None]
    return Linear(slopes, -(means * slopes).sum(axis=0) / 2)
