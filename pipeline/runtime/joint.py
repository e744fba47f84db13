"""One answer for all attributes, from one distribution over pairs for each state attribute.

The object's probability is the mean of theirs, and the states are independent given the object:
P(s₁, …, sₖ, o) = P(o) · Π Pᵢ(sᵢ | o). With one state attribute, that is its own distribution.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.core.array_maths import Array, constant_for
from pipeline.evaluation.space import PairSpace


class Factors(NamedTuple):
    """P(state | object) for each state attribute, (images, states, objects), and P(object), (images, objects)."""

    states_given_object: list[Array]
    objects: Array

    def label_probabilities(self) -> list[Array]:
        """Return each attribute's own distribution, (images, labels), with the object's last."""
        states = [(table * self.objects[:, None]).sum(axis=2) for table in self.states_given_object]
        return [*states, self.objects]


class Candidate(NamedTuple):
    """A probability, and the index of a label of each attribute."""

    score: float
    labels: tuple[int, ...]


def factors(probabilities: Sequence[Array], spaces: Sequence[PairSpace]) -> Factors:
    """Factorise each state attribute's probabilities of pairs, (images, pairs), which may be arrays or tensors."""
    tables = []
    for pairs, space in zip(probabilities, spaces, strict=True):
        kept = pairs.clip(min=1e-300) * constant_for(pairs, space.is_candidate.astype(np.float64))
        tables.append(kept.reshape(-1, space.states, space.objects))
    by_object = [table.sum(axis=1) for table in tables]
    objects = sum(by_object) * constant_for(tables[0], shared_objects(spaces).astype(np.float64))
    states = [table / total.clip(min=1e-300)[:, None] for table, total in zip(tables, by_object, strict=True)]
    return Factors(states, objects / objects.sum(axis=1, keepdims=True))


def shared_objects(spaces: Sequence[PairSpace]) -> np.ndarray:
    """Return which objects have a candidate pair under every state attribute. (objects,)."""
    return np.all([_candidate_grid(space).any(axis=0) for space in spaces], axis=0)


def without_states(
    joint: Factors, spaces: Sequence[PairSpace], places: Collection[int]
) -> tuple[Factors, list[PairSpace]]:
    """Return the distribution and the spaces in which the state attributes at those places have one certain label."""
    tables, narrowed = list(joint.states_given_object), list(spaces)
    for place in places:
        objects = np.flatnonzero(_candidate_grid(spaces[place]).any(axis=0))
        tables[place] = np.ones_like(joint.objects)[:, None]
        narrowed[place] = PairSpace(1, spaces[place].objects, objects, objects)
    return Factors(tables, joint.objects), narrowed


def best_candidates(joint: Factors, spaces: Sequence[PairSpace], top_k: int) -> Iterator[list[Candidate]]:
    """Yield each image's best candidates, in order. Among equals, the lowest indices come first.

    A beam search takes one attribute at a time. It is exact, because it counts each later attribute at its best label.
    """
    (first_table, *later_tables), objects = joint
    first_grid, *later_grids = map(_candidate_grid, spaces)
    later_bests = [table.max(axis=1) for table in later_tables]
    pairs = np.flatnonzero(first_grid & shared_objects(spaces))
    pair_scores = (first_table * np.prod([objects, *later_bests], axis=0)[:, None]).reshape(len(objects), -1)[:, pairs]
    for image, scores in enumerate(pair_scores):
        beam = [Candidate(float(scores[x]), divmod(int(pairs[x]), spaces[0].objects)) for x in _best(scores, top_k)]
        for table, grid, best in zip(later_tables, later_grids, later_bests, strict=True):
            longer = []
            for score, (*chosen, object_) in beam:
                states = np.flatnonzero(grid[:, object_])
                ratios = table[image, states, object_] / best[image, object_]
                for place in _best(ratios, top_k):
                    longer.append(Candidate(score * float(ratios[place]), (*chosen, int(states[place]), object_)))
            beam = sorted(longer, key=lambda candidate: -candidate.score)[:top_k]
        yield beam


def _candidate_grid(space: PairSpace) -> np.ndarray:
    return space.is_candidate.reshape(space.states, space.objects)


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the highest scores, in order."""
    count = min(count, len(scores))
    best = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return best[np.argsort(-scores[best], kind="stable")[:count]]
