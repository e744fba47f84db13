"""Adaptation at test time for any model: a vote of the photos that are alike, and then a prior over the pairs.

The vote is one step of LAME's Laplacian term (Boudiaf et al., "Parameter-free Online Test-time Adaptation", 2022). The
prior is from EM (Saerens et al., "Adjusting the Outputs of a Classifier to New a Priori Probabilities", 2002).
`Unlabelled` holds all that it knows of the photos: no label, and no list of their pairs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

from pipeline.evaluation.logit_blocks import LogitBlocks
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import row_blocks

NEIGHBOURS = 20
# At full strength, a pair gains this much if all the neighbours are sure of it.
VOTE_WEIGHT = 6.0
# In further rounds, a common pair can take all the photos of a like one.
PRIOR_ROUNDS = 2
# Every pair starts with this many photos, which shrinks the prior towards the model's own.
PSEUDO_COUNT = 2.0
# A photo's probabilities are taken over this many of its best seen pairs, and as many unseen ones.
LIKELIEST = 48
# A photo does not vote for a pair that it gives a lower probability.
LEAST_VOTE = 0.01
FEATURE_AXES = 128
SIMILARITIES_AT_ONCE = 1 << 22


class LogitScale(NamedTuple):
    """Logits times `factor`, plus `bias` on the unseen pairs, are calibrated."""

    factor: float
    bias: float


class Summary(NamedTuple):
    """Each photo's likeliest `pairs` and their `logits`, (images, some) each, and its `profile`.

    The profile, (images, states + objects), is the mean logit of each state and of each object.
    """

    pairs: np.ndarray
    logits: np.ndarray
    profile: np.ndarray


@dataclass(frozen=True)
class Unlabelled:
    """A model's logits on photos without labels. `space` is the open world, which follows from the train split.

    Any `features`, (images, width), help to find each photo's neighbours.
    """

    blocks: LogitBlocks
    space: PairSpace
    features: np.ndarray | None = None

    @cached_property
    def summary(self) -> Summary:
        parts = zip(*(_summarised(block, self.space) for block in self.blocks()), strict=True)
        return Summary(*map(np.concatenate, parts))

    @cached_property
    def neighbours(self) -> csr_array:
        """The matrix, (images, images), that averages over each photo's neighbours.

        They are sought in the order of the profiles' values. The photos' own order may follow their labels, and must
        not break a tie.
        """
        order = np.lexsort(self.summary.profile.T)
        profile = self.summary.profile[order]
        views = [_unit(profile - profile.mean(axis=0))]
        if self.features is not None:
            views.append(half_whitened(self.features[order]))
        nearest = order[_nearest(np.hstack(views).astype(np.float32))]
        places = order.repeat(nearest.shape[1]), nearest.ravel()
        return csr_array((np.ones(nearest.size) / max(nearest.shape[1], 1), places), shape=(len(order), len(order)))

    def votes(self, scale: LogitScale) -> csr_array:
        """Return `VOTE_WEIGHT` times the neighbours' mean probability of each pair. (images, pairs)."""
        probabilities = softmax(self._calibrated(scale), axis=1)
        return VOTE_WEIGHT * (self.neighbours @ _as_votes(probabilities, self.summary.pairs, self.space.size))

    def adapted(self, scale: LogitScale, strength: float) -> Iterator[np.ndarray]:
        """Yield the adapted logits, block by block: the calibrated logit + strength · (votes + log prior).

        Each round of EM sets a pair's prior to its expected number of photos, plus `PSEUDO_COUNT`.
        """
        pairs, votes, log_prior = self.summary.pairs, strength * self.votes(scale), np.zeros(self.space.size)
        voted = self._calibrated(scale) + votes[np.arange(len(pairs))[:, None], pairs].toarray()
        for _ in range(PRIOR_ROUNDS):
            probabilities = softmax(voted + strength * log_prior[pairs], axis=1)
            log_prior = np.log(np.bincount(pairs.ravel(), probabilities.ravel(), self.space.size) + PSEUDO_COUNT)
        offsets, start = scale.bias * ~self.space.is_seen + strength * log_prior, 0
        for block in self.blocks():
            yield scale.factor * block + offsets + votes[start : start + len(block)].toarray()
            start += len(block)

    def _calibrated(self, scale: LogitScale) -> np.ndarray:
        return scale.factor * self.summary.logits + scale.bias * ~self.space.is_seen[self.summary.pairs]


def fit_scale(validation: Unlabelled, truth: np.ndarray) -> LogitScale:
    """Return the scale with the least cross-entropy on the validation photos, whose pairs are `truth`, (images,).

    The votes and EM need calibrated probabilities. A photo counts if its pair is among its likeliest.
    """
    pairs, logits, _ = validation.summary
    is_true = pairs == truth[:, None]
    counts, spread = is_true.any(axis=1), float(logits.std(axis=1).mean()) or 1.0
    terms = np.stack([logits / spread, ~validation.space.is_seen[pairs]], axis=2)[counts]  # (images, some, 2)
    true_total, start = terms[is_true[counts]].sum(axis=0), np.array([1.0, 0.0])

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The pull towards `start` keeps the weights finite if every photo is right."""
        logs, pull = log_softmax(terms @ weights, axis=1), 0.01 * (weights - start)
        loss = pull @ (weights - start) / 2 - logs[is_true[counts]].sum()
        return loss, pull + np.tensordot(np.exp(logs), terms, 2) - true_total

    factor, bias = minimize(objective, start, jac=True, bounds=[(1e-3, None), (None, None)]).x
    return LogitScale(float(factor) / spread, float(bias))


def half_whitened(features: np.ndarray) -> np.ndarray:
    """Return unit vectors on the leading principal axes, weakest first. Each axis is shrunk by its spread's root."""
    centred = features - features.mean(axis=0, dtype=float)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    variances = variances[-FEATURE_AXES:].clip(min=1e-6 * variances[-1] + 1e-30)
    return _unit(centred @ axes[:, -FEATURE_AXES:] / variances**0.25)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def _nearest(vectors: np.ndarray) -> np.ndarray:
    """Return the other rows that have the largest products with each row. (rows, at most `NEIGHBOURS`)."""
    count, images, nearest = min(NEIGHBOURS, len(vectors) - 1), np.arange(len(vectors)), []
    for rows in row_blocks(len(vectors), len(vectors), SIMILARITIES_AT_ONCE):
        distances = -vectors[rows] @ vectors.T
        distances[np.arange(len(distances)), images[rows]] = np.inf
        nearest.append(np.argpartition(distances, count, axis=1)[:, :count].copy())  # a view would keep the whole block
    return np.concatenate(nearest)


def _summarised(block: np.ndarray, space: PairSpace) -> Summary:
    likeliest = []
    for candidates in (space.seen, space.unseen):
        if len(candidates) > LIKELIEST:
            likeliest.append(candidates[np.argpartition(block[:, candidates], -LIKELIEST, axis=1)[:, -LIKELIEST:]])
        else:
            likeliest.append(np.tile(candidates, (len(block), 1)))
    pairs, grid = np.hstack(likeliest), block.reshape(-1, space.states, space.objects)
    profile = np.hstack([grid.mean(axis=2), grid.mean(axis=1)]) - block.mean(axis=1, keepdims=True)
    return Summary(pairs, np.take_along_axis(block, pairs, axis=1).astype(float), profile)


def _as_votes(probabilities: np.ndarray, pairs: np.ndarray, size: int) -> csr_array:
    """Return the probabilities of these pairs, (images, some) each, as a sparse (images, all pairs)."""
    is_cast = probabilities >= LEAST_VOTE
    return csr_array((probabilities[is_cast], (np.nonzero(is_cast)[0], pairs[is_cast])), shape=(len(pairs), size))
