"""Condition a photo's probabilities on the labels that are already known of it.

In P(s₁, …, sₖ, o) = P(o) · Π Pᵢ(sᵢ | o), a known state weighs each object by Pᵢ(sᵢ | o), and the objects carry that on
to the other states. Masking each head's pairs by itself would not do that.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.evaluation.space import PairSpace
from pipeline.runtime.joint import factors
from pipeline.runtime.tags import Scored


def informed(scored: Scored, spaces: Sequence[PairSpace], known: Mapping[int, Sequence[int]]) -> Scored:
    """Return the probabilities given that each attribute in `known`, by its place, has one of those labels.

    Labels that no candidate has, given those before them, inform nothing. The object is taken first.
    """
    if not known:
        return scored
    states_given_object, objects = factors(scored.probabilities, spaces)
    for place, labels in sorted(known.items(), reverse=True):
        if place == len(spaces):
            likelihood = np.isin(np.arange(spaces[0].objects), labels)[None]
        else:
            is_known = np.isin(np.arange(spaces[place].states), labels)[:, None]
            kept = states_given_object[place] * is_known
            likelihood = kept.sum(axis=1)
        posterior = objects * likelihood
        if not posterior.sum(axis=1).all():
            continue
        objects = posterior / posterior.sum(axis=1, keepdims=True)
        if place < len(spaces):
            states_given_object[place] = kept / np.where(likelihood > 0, likelihood, 1)[:, None]
    pairs = [(table * objects[:, None]).reshape(len(objects), -1) for table in states_given_object]
    return scored._replace(probabilities=pairs)
