"""Let an attribute stay empty for the objects that never have it, such as a pattern for bras."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.core.schema import BLANK, Schema
from pipeline.evaluation.space import PairSpace


def absent_pairs(schema: Schema, place: int) -> np.ndarray:
    """Return which pairs join the blank of that state attribute with an object that never has it. (states, objects)."""
    attribute = schema.attributes[place]
    is_blank = [label == BLANK for label in attribute.labels]
    return np.outer(is_blank, [label in attribute.absent_for for label in schema.object.labels])


def with_absences(spaces: Sequence[PairSpace], schema: Schema) -> list[PairSpace]:
    """Return the heads' spaces, in which such an object's only candidate is its pair with the blank.

    Training learns that pair like any other, so it needs nothing further to be scored, calibrated and ranked.
    """
    narrowed = list(spaces)
    for place, space in enumerate(spaces):
        if schema.attributes[place].absent_for:
            is_absent = absent_pairs(schema, place)
            is_candidate = np.where(is_absent.any(axis=0), is_absent, space.is_candidate.reshape(is_absent.shape))
            narrowed[place] = replace(space, candidates=np.flatnonzero(is_candidate), blanks=(None, space.blanks[1]))
    return narrowed
