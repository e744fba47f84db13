"""One answer from the models of several state columns, each of which gives P(state, object).

The object's probability is the mean of theirs, and the states are independent given the object:
P(s₁, …, sₖ, o) = P(o) · Π Pᵢ(sᵢ | o). With one column, that is the model's own distribution.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.evaluation.space import PairSpace

# A probability, and the index of each column's state and then of the object.
Candidate = tuple[float, tuple[int, ...]]


def factors(probabilities: Sequence[np.ndarray], spaces: Sequence[PairSpace]) -> tuple[list[np.ndarray], np.ndarray]:
    """From each column's (images, pairs) to its P(state | object), (images, states, objects), and P(object)."""
    tables = [
        (np.maximum(table, 1e-300) * space.is_candidate).reshape(len(table), space.states, -1)
        for table, space in zip(probabilities, spaces, strict=True)
    ]
    sums = [table.sum(axis=1) for table in tables]
    objects = np.mean(sums, axis=0) * np.all(sums, axis=0)
    states = [table / np.maximum(total, 1e-300)[:, None] for table, total in zip(tables, sums, strict=True)]
    return states, objects / objects.sum(axis=1, keepdims=True)


def label_probabilities(probabilities: Sequence[np.ndarray], spaces: Sequence[PairSpace]) -> list[np.ndarray]:
    """The marginals, (images, labels), of each state column and then of the object."""
    states, objects = factors(probabilities, spaces)
    return [*(np.einsum("iso,io->is", table, objects) for table in states), objects]


def best_tags(
    probabilities: Sequence[np.ndarray], spaces: Sequence[PairSpace], top_k: int
) -> Iterator[list[Candidate]]:
    """Each image's best candidates, in order. Among equals the lowest leads.

    A beam of `top_k` takes one column at a time. It is exact, since the later columns count at their best meanwhile.
    """
    states, objects = factors(probabilities, spaces)
    masks = [space.is_candidate.reshape(space.states, -1) for space in spaces]
    pairs = np.flatnonzero(masks[0] & np.all([mask.any(axis=0) for mask in masks], axis=0))
    bests = [table.max(axis=1) for table in states[1:]]
    firsts = (states[0] * np.prod([objects, *bests], axis=0)[:, None]).reshape(len(objects), -1)[:, pairs]
    for image, row in enumerate(firsts):
        beam: list[Candidate] = [(float(row[x]), divmod(int(pairs[x]), spaces[0].objects)) for x in _top(row, top_k)]
        for table, mask, best in zip(states[1:], masks[1:], bests, strict=True):
            longer = []
            for score, (*chosen, name) in beam:
                options = np.flatnonzero(mask[:, name])
                ratios = table[image, options, name] / best[image, name]
                longer += [(score * float(ratios[x]), (*chosen, int(options[x]), name)) for x in _top(ratios, top_k)]
            beam = sorted(longer, key=lambda candidate: -candidate[0])[:top_k]
        yield beam


def _top(scores: np.ndarray, count: int) -> np.ndarray:
    count = min(count, len(scores))
    best = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return best[np.argsort(-scores[best], kind="stable")[:count]]
