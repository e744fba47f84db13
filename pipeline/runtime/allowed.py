"""Narrow a model's candidates to the pairs that a user allows."""

from collections.abc import Collection, Iterable

import numpy as np

from pipeline.core.errors import CzslError, suggestion
from pipeline.core.schema import BLANK
from pipeline.data.listing import tidy
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.absence import absent_pairs
from pipeline.runtime.joint import shared_objects
from pipeline.runtime.saved_model import SavedModel


def allowed_spaces(model: SavedModel, allowed: Iterable[tuple[str, str]] | None) -> list[PairSpace]:
    """Return each head's candidates, given the allowed (state, object) pairs or None.

    A pair holds for the attributes that have its state. An attribute that has none of the states is left free. A listed
    object that never has an attribute needs no pair with it.
    """
    spaces = list(model.default_spaces)
    if allowed is not None:
        masks = _masks(model, allowed)
        is_listed = np.any([mask.any(axis=0) for mask in masks], axis=0)
        for head, mask in enumerate(masks):
            if mask.any():
                stays_empty = absent_pairs(model.schema, head) & is_listed
                spaces[head] = model.open_world[head].within((mask | stays_empty).ravel())
    if not shared_objects(spaces).any():
        raise CzslError("No object is allowed with a state of every column. List the pairs of each column.")
    return spaces


def _masks(model: SavedModel, allowed: Iterable[tuple[str, str]]) -> list[np.ndarray]:
    """Return which pairs are allowed, (states, objects), for each head."""
    *states, objects = (
        {label.casefold(): index for index, label in enumerate(attribute.labels)}
        for attribute in model.schema.attributes
    )
    any_state = {label for own in states for label in own}
    masks = [np.zeros((space.states, space.objects), bool) for space in model.open_world]
    for state, object_ in allowed:
        state, object_ = _known("state", state, any_state), _known("object", object_, objects)
        for mask, own in zip(masks, states, strict=True):
            if state in own:
                mask[own[state], objects[object_]] = True
    if not any(mask.any() for mask in masks):
        raise CzslError("No pair is allowed. List at least one.")
    return masks


def _known(kind: str, label: str, known: Collection[str]) -> str:
    """Return the label as `known` spells it, or raise if it is not there."""
    key = tidy(label).casefold() or BLANK
    if key not in known:
        raise CzslError(f"The allowed {kind} '{label}' is not one that the model knows. {suggestion(key, known)}")
    return key
