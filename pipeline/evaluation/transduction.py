"""Adaptation at test time for any model, from its logits on a split's photos. docs/evaluation.md gives the method.

It joins EM for the pair prior (Saerens, Latinne and Decaestecker, "Adjusting the Outputs of a Classifier to New a
Priori Probabilities", 2002) with a vote of each photo's neighbours (Boudiaf et al., "Parameter-free Online Test-time
Adaptation", 2022). `Unlabelled` holds all that it knows of the photos: no label, and no list of their pairs.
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

ROUNDS = 10
NEIGHBOURS = 20
# The weight of the neighbours' vote, beside that of the log prior.
VOTE_WEIGHT = 2.5
# Every pair starts with this many photos, which shrinks the prior towards the model's own.
PSEUDO_COUNT = 2.0
# The calibrated logits are multiplied by this. At 1, the common pairs take the photos of the rare ones.
SHARPENING = 1.5
# The rounds look only at this many of a photo's best seen pairs, and as many unseen ones.
LIKELIEST = 48
# A photo does not vote for a pair that it gives a lower probability.
LEAST_VOTE = 0.01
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
    """A model's logits on photos without labels. `space` is the open world, which follows from the train split."""

    blocks: LogitBlocks
    space: PairSpace

    @cached_property
    def summary(self) -> Summary:
        parts = zip(*(_summarised(block, self.space) for block in self.blocks()), strict=True)
        return Summary(*map(np.concatenate, parts))

    @cached_property
    def neighbours(self) -> csr_array:
        return neighbour_weights(self.summary.profile)

    def adapted(self, scale: LogitScale, strength: float) -> Iterator[np.ndarray]:
        """Yield the adapted logits, in the blocks of the model's own.

        In each round, photo i gives pair k the probability z_ik ∝ exp(logit_ik + strength · (prior_k + votes_ik)),
        where prior_k = log(Σ_j z_jk + PSEUDO_COUNT), and votes_ik = VOTE_WEIGHT · the mean of z_jk over i's neighbours.
        """
        pairs, images = self.summary.pairs, np.arange(len(self.summary.pairs))[:, None]
        factor, biases = SHARPENING * scale.factor, SHARPENING * scale.bias * ~self.space.is_seen
        own = factor * self.summary.logits + biases[pairs]
        logits = own
        for _ in range(ROUNDS):
            probabilities = softmax(logits, axis=1)
            log_prior = np.log(np.bincount(pairs.ravel(), probabilities.ravel(), self.space.size) + PSEUDO_COUNT)
            votes = VOTE_WEIGHT * (self.neighbours @ _as_votes(probabilities, pairs, self.space.size))
            logits = own + strength * (log_prior[pairs] + votes[images, pairs].toarray())
        offsets, start = biases + strength * log_prior, 0
        for block in self.blocks():
            yield factor * block + offsets + strength * votes[start : start + len(block)].toarray()
            start += len(block)


def fit_scale(validation: Unlabelled, truth: np.ndarray) -> LogitScale:
    """Return the scale with the least cross-entropy on the validation photos, whose pairs are `truth`, (images,).

    EM needs calibrated probabilities (Alexandari, Kundaje and Shrikumar, 2020). A photo counts if its pair is among its
    likeliest.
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


def neighbour_weights(vectors: np.ndarray) -> csr_array:
    """Return the matrix, (images, images), that averages over each photo's neighbours, by the centred vectors' cosines.

    The search runs in the order of the vectors' values. The photos' own order may follow their labels, and must not
    break a tie.
    """
    order, count = np.lexsort(vectors.T), min(NEIGHBOURS, len(vectors) - 1)
    centred = vectors[order] - vectors[order].mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-12)
    images, nearest = np.arange(len(unit)), []
    for rows in row_blocks(len(unit), len(unit), SIMILARITIES_AT_ONCE):
        distances = -unit[rows] @ unit.T
        distances[np.arange(len(distances)), images[rows]] = np.inf
        nearest.append(np.argpartition(distances, count, axis=1)[:, :count].copy())
    places = order.repeat(count), order[np.concatenate(nearest).ravel()]
    return csr_array((np.ones(len(unit) * count) / max(count, 1), places), shape=(len(unit), len(unit)))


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
