"""The lowest score at which tags can be published with a promised precision. docs/accuracy.md states the promise.

It is Learn then Test (Angelopoulos et al., "Learn then Test: Calibrating Predictive Algorithms to Achieve Risk
Control", 2021) with exact binomial tests, in a fixed sequence of ever lower thresholds that ends at the first failure.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrin, expit

# The chance that a promise is broken, over the luck of which products were labelled.
RISK = 0.1
# The thresholds to choose from, the highest first. Since they are fixed, none reveals the score of a photo.
THRESHOLDS = expit(np.arange(16, -7, -0.02))
# Scores do not foresee slips in the labels, so this much is added to the share of mistakes that they expect.
SLIPS = 0.005
# `labels_needed` asks for enough labels to pass with this chance, at no more than so many mistakes.
WANTED_POWER, MOST_MISTAKES = 0.75, 200
# Where the labels are too few to tell, this share of the tags is taken to be sure.
ASSUMED_SURE_SHARE = 0.25
# No estimate goes beyond this many times the labels that there are.
FARTHEST_GUESS = 30
COUNTS_AT_ONCE = 64


def least_counts(precision: float, most_mistakes: int) -> np.ndarray:
    """Return how many tags it takes to show the precision if 0, 1, 2 … of them are wrong. (most_mistakes + 1,)."""
    blocks = [_block_of_counts(precision, start) for start in range(0, most_mistakes + 1, COUNTS_AT_ONCE)]
    return np.concatenate(blocks)[: most_mistakes + 1]


@functools.lru_cache(maxsize=10_000)
def _block_of_counts(precision: float, start: int) -> np.ndarray:
    """Return a part of `least_counts`. Each takes a search, and a model's thresholds need the same ones many times."""
    return np.ceil(bdtrin(np.arange(start, start + COUNTS_AT_ONCE), RISK, 1 - precision))


@dataclass(frozen=True)
class Tally:
    """What held-out tags say of each of the `THRESHOLDS`, (thresholds,) each, out of so many `products`.

    `published` counts the products with a tag that reaches the threshold. `mistakes` counts those whose tag is wrong,
    and `expected` is how many their scores expect to be.
    """

    published: np.ndarray
    mistakes: np.ndarray
    expected: np.ndarray
    products: int

    @classmethod
    def of(cls, scores: np.ndarray, is_right: np.ndarray, products: np.ndarray) -> "Tally":
        """Count the tags, (tags,) each. Tags with the same name in `products` count once, as one independent trial.

        At each threshold a product is judged by one of its tags that reach it, drawn at random.
        """
        names, owners = np.unique(products, return_inverse=True)
        order = np.lexsort((-np.asarray(scores), owners))
        places = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        # Reservoir sampling: as the threshold falls, a product's nth tag takes over with a chance of one in n.
        takes_over = np.random.default_rng(0).random(len(order)) * (places + 1) < 1
        chosen, is_first = order[takes_over], places[takes_over] == 0
        first_reached = np.searchsorted(-THRESHOLDS, -np.asarray(scores)[chosen])

        def totals(values: np.ndarray) -> np.ndarray:
            changes = values - np.where(is_first, 0, np.roll(values, 1))
            return np.bincount(first_reached, changes, len(THRESHOLDS) + 1).cumsum()[:-1]

        published, mistakes = totals(np.ones(len(chosen))), totals(1.0 - np.asarray(is_right)[chosen])
        return cls(published.astype(int), mistakes.astype(int), totals(1 - np.asarray(scores)[chosen]), len(names))

    def threshold(self, precision: float) -> float:
        """Return the last threshold of the sequence that passes its test, or infinity if the first fails."""
        steps = self._sequence(precision)
        p_values = bdtr(self.mistakes[steps], self.published[steps], 1 - precision)
        passed = steps[np.logical_and.accumulate(p_values <= RISK)]
        return float(THRESHOLDS[passed[-1]]) if len(passed) else math.inf

    def share_at(self, threshold: float) -> float:
        """Return the share of the products that have a tag which reaches the threshold."""
        return float(self.published[threshold <= THRESHOLDS].max(initial=0) / max(1, self.products))

    def labels_needed(self, precision: float) -> int | None:
        """Estimate how many more labelled products it takes to promise the precision for any tag.

        It is 0 if there are enough, and None if even the surest tags are wrong too often.
        """
        if self.threshold(precision) < math.inf:
            return 0
        counts = least_counts(precision, MOST_MISTAKES).astype(int)
        needed = []
        for step in self._steps_with(np.geomspace(5, max(5, self.published[-1]), 20)):
            rate = (self.mistakes[step] + self.expected[step]) / 2 / self.published[step]
            enough = counts[bdtr(np.arange(len(counts)), counts, min(1, rate + SLIPS / 2)) >= WANTED_POWER]
            if len(enough):
                needed.append(enough[0] * self.products / self.published[step])
        needed = [count for count in needed if count <= FARTHEST_GUESS * max(self.products, counts[0])]
        if not needed and self.products < counts[0] / ASSUMED_SURE_SHARE:
            needed.append(counts[0] / ASSUMED_SURE_SHARE)
        if not needed:
            return None
        return math.ceil(max(min(needed) - self.products, self.products / 10))

    def _sequence(self, precision: float) -> np.ndarray:
        """Return the places of the thresholds to test, in order. They follow from the scores, and never the mistakes.

        A test of a few tags fails on one slip, and would end the sequence. So it starts where the scores expect the
        widest margin, and goes only to the thresholds at which one more mistake is allowed, and to the last.
        """
        total = self.published[-1]
        counts = least_counts(precision, math.ceil(total * (1 - precision)))
        if total < counts[0]:
            return np.zeros(0, int)
        steps = self._steps_with(np.append(counts, total))
        published = self.published[steps]
        allowed = np.searchsorted(counts, published, side="right") - 1
        expected = self.expected[steps] + SLIPS * published
        return steps[np.argmax((allowed + 0.5 - expected) / np.sqrt(expected)) :]

    def _steps_with(self, counts: np.ndarray) -> np.ndarray:
        """Return the places of the highest thresholds that publish at least these many products."""
        return np.unique(np.searchsorted(self.published, counts[counts <= self.published[-1]]))


def sure_threshold(scores: np.ndarray, is_right: np.ndarray, products: np.ndarray, precision: float) -> float:
    """Return the score from which on new tags reach the precision, except for a chance of `RISK`, or else infinity.

    The arguments are those of held-out tags, (tags,) each, whose products must be a random sample of those to come.
    """
    return Tally.of(scores, is_right, products).threshold(precision)


def labels_needed(scores: np.ndarray, is_right: np.ndarray, products: np.ndarray, precision: float) -> int | None:
    """Return `Tally.labels_needed` for the same arguments as `sure_threshold` takes."""
    return Tally.of(scores, is_right, products).labels_needed(precision)


def mixed_sample(products: np.ndarray, is_new: np.ndarray, new_share: float) -> np.ndarray:
    """Return the places of at most one entry for each product, so that about `new_share` of them show a new pair.

    Folds hold a product out as a known pair, as a new one or as both, and far more often as new than a shop meets one.
    As many products are kept as the share allows. If there are entries of one kind only, it is ignored.
    """
    shuffled = np.random.default_rng(0).permutation(len(products))
    known, new = (
        np.sort(np.flatnonzero(is_kind)[np.unique(products[shuffled[is_kind]], return_index=True)[1]])
        for is_kind in (~is_new[shuffled], is_new[shuffled])
    )
    known, new = shuffled[known], shuffled[new]
    if not (len(known) and len(new)):
        return np.concatenate([known, new])
    total = min(len(np.unique(products)), len(new) / max(new_share, 1e-9), len(known) / max(1 - new_share, 1e-9))
    new = new[np.argsort(np.isin(products[new], products[known]), kind="stable")][: round(total * new_share)]
    known = known[~np.isin(products[known], products[new])]
    return np.concatenate([known[: round(total) - len(new)], new])
