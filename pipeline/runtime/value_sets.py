"""The sets of values of an attribute that may have several, and their probabilities.

Each value v has a logit z_v, and each size k a logit c_k: P(S) ∝ exp(c_|S| + Σ_{v ∈ S} z_v). The sizes make the values
compete. If only c_1 is finite, this is a softmax, and if all are equal, the values are independent. No set is empty.
Tarlow et al., "Fast Exact Inference for Recursive Cardinality Models" (2012). It runs on arrays and on tensors alike.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.core.array_maths import Array, as_float64, constant_for, descending, is_largest, library_of
from pipeline.runtime.familiarity import unit_rows

# With these limits, no sum of products of exp(z) leaves the range of a float64.
LARGEST_SET, LOWEST_LOGIT, HIGHEST_LOGIT = 30, -40.0, 15.0
# The logit of a value that is no candidate. Its exponential is zero.
RULED_OUT = -1000.0
LEAST_PROBABILITY = 1e-8


@dataclass(frozen=True)
class ValueSets:
    """A distribution over sets for each image. `logits` are z, (images, values), and `sizes` c_1 to c_K, (K,)."""

    logits: Array
    sizes: np.ndarray

    @cached_property
    def _weights(self) -> Array:
        return library_of(self.logits).exp(self.logits)

    @cached_property
    def _ending_at(self) -> list[Array]:
        """For each size, the summed weight of the sets of that size whose last value is v. (images, values) each."""
        sums = [self._weights]
        for _ in self.sizes[1:]:
            sums.append(self._weights * _sums_before(sums[-1]))
        return sums

    @cached_property
    def size_weights(self) -> list[Array]:
        """For each size, the summed weight of all its sets, c_k included. (images,) each."""
        return [sums.sum(axis=1) * float(np.exp(size)) for sums, size in zip(self._ending_at, self.sizes, strict=True)]

    @cached_property
    def total(self) -> Array:
        """The sum that makes probabilities of the sets' weights. (images,)."""
        return sum(self.size_weights)

    def value_probabilities(self) -> Array:
        """Return the probability that the set holds each value, by the forward-backward algorithm. (images, values)."""
        backwards = constant_for(self.logits, np.arange(int(self.logits.shape[1]))[::-1].copy())
        completions = holding = 0 * self._weights
        for ending_at, size in zip(self._ending_at[::-1], self.sizes[::-1], strict=True):
            later = _sums_before((self._weights * completions)[:, backwards])[:, backwards]
            completions = float(np.exp(size)) + later
            holding = holding + ending_at * completions
        return holding / self.total[:, None]

    def best(self) -> tuple[Array, Array]:
        """Return which values the likeliest set holds, (images, values), and its probability, (images,)."""
        library, highest = library_of(self.logits), descending(self.logits)[:, : len(self.sizes)]
        by_size = highest.cumsum(1) + constant_for(highest, self.sizes)
        lowest_kept = (highest * as_float64(is_largest(by_size))).sum(axis=1, keepdims=True)
        return self.logits >= lowest_kept, library.exp(library.amax(by_size, axis=1)) / self.total

    def ranked(self) -> Iterator[tuple[float, tuple[int, ...]]]:
        """Yield the first image's sets with their probabilities, the likeliest first.

        The best set of a size has the highest logits. Any other is a better one with a value moved one rank down.
        """
        order = np.argsort(-self.logits[0], kind="stable")[: np.count_nonzero(self.logits[0] > RULED_OUT)]

        def entry(ranks: tuple[int, ...]) -> tuple[float, tuple[int, ...]]:
            return -(self.logits[0, order[list(ranks)]].sum() + self.sizes[len(ranks) - 1]), ranks

        met = {tuple(range(size)) for size in range(1, 1 + min(len(self.sizes), len(order)))}
        waiting = sorted(map(entry, met))
        while waiting:
            cost, ranks = heapq.heappop(waiting)
            yield float(np.exp(-cost) / self.total[0]), tuple(order[list(ranks)].tolist())
            for place, rank in enumerate(ranks):
                moved = (*ranks[:place], rank + 1, *ranks[place + 1 :])
                if rank + 1 < len(order) and rank + 1 not in ranks and moved not in met:
                    met.add(moved)
                    heapq.heappush(waiting, entry(moved))


class ValueEvidence(NamedTuple):
    """What a `ValueScorer` says of some images: its own `logits`, (images, values), and its two constants."""

    logits: Array
    head_weight: float
    sizes: np.ndarray

    def sets(self, head_probabilities: Array, is_candidate: Array) -> ValueSets:
        """Add what the attribute's head says of each value, and return the sets of the candidates. (images, values)."""
        mask = as_float64(is_candidate)
        shares = head_probabilities.clip(min=1e-300) * mask
        shares = (shares / shares.sum(axis=1, keepdims=True).clip(min=1e-300)).clip(min=LEAST_PROBABILITY)
        logits = self.logits + self.head_weight * library_of(shares).log(shares)
        return ValueSets(logits.clip(LOWEST_LOGIT, HIGHEST_LOGIT) * mask + RULED_OUT * (1 - mask), self.sizes)


@dataclass(frozen=True)
class ValueScorer:
    """The part of a saved model that gives the logits of an attribute's values.

    z = `weights`ᵀ x + `offsets` + `head_weight` · log q, where x is the unit embedding. The attribute's head gives q,
    the probability of drawing the value at random from a photo's set, and so brings in the object and the pairs.
    """

    weights: np.ndarray
    offsets: np.ndarray
    head_weight: np.ndarray
    sizes: np.ndarray

    def evidence(self, embeddings: Array) -> ValueEvidence:
        logits = as_float64(unit_rows(embeddings) @ constant_for(embeddings, self.weights))
        return ValueEvidence(logits + constant_for(logits, self.offsets), self.head_weight.item(), self.sizes)


def _sums_before(values: Array) -> Array:
    """Return, for each column, the sum of those before it. Subtracting it from a running sum would lose small terms."""
    return library_of(values).concatenate([0 * values[:, :1], values.cumsum(1)[:, :-1]], axis=1)
