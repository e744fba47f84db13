"""Choose and order the products that a search and the filters ask for."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pipeline.data.listing import tidy
from pipeline.labelling.tagging import Tagging
from pipeline.review.catalogue import Catalogue
from pipeline.review.labels import UNKNOWN, Labels, Status

# The least and the greatest score of the tags that each filter on doubt keeps.
SCORES = {"doubtful": (0.0, 0.5), "unsure": (0.5, 0.9), "sure": (0.9, 1.0)}


@dataclass(frozen=True)
class Filters:
    """`labels` go by attributes' names. Where nobody has given a label, the model's tag counts."""

    search: str = ""
    status: Literal["", "to do", "labelled", "decided", "left out"] = ""
    labels: dict[str, str] = field(default_factory=dict)
    doubt: Literal["", "doubtful", "unsure", "sure"] = ""
    order: Literal["", "doubtful", "sure", "latest"] = ""


def matching(filters: Filters, catalogue: Catalogue, labels: Labels, tagging: Tagging | None) -> np.ndarray:
    """Return the numbers of the products that pass every filter, in the order asked for."""
    is_kept = _with_status(filters.status, labels)
    for word in tidy(filters.search).casefold().split():
        is_kept &= np.array([word in text for text in catalogue.search_texts])
    for attribute, column in enumerate(labels.columns):
        if label := filters.labels.get(column.name):
            is_open = labels.codes[:, attribute] == UNKNOWN
            is_kept &= labels.having(attribute, label) | (is_open & _tagged_as(tagging, attribute, label))
    has_tag = (labels.statuses == Status.TO_DO) & (tagging.is_encoded if tagging else False)
    scores = 1 - tagging.doubt if tagging else np.zeros(len(is_kept))
    if filters.doubt:
        least, greatest = SCORES[filters.doubt]
        is_kept &= has_tag & (scores >= least) & (scores <= greatest)
    products = np.flatnonzero(is_kept)
    if filters.order == "latest":
        return products[np.argsort(labels.decided_at[products], kind="stable")[::-1]]
    if filters.order:
        keys = np.where(has_tag, scores if filters.order == "doubtful" else -scores, np.inf)
        return products[np.argsort(keys[products], kind="stable")]
    return products


def _with_status(status: str, labels: Labels) -> np.ndarray:
    if status == "decided":
        return labels.is_decided.copy()
    if status:
        return labels.statuses == Status[status.upper().replace(" ", "_")]
    return np.ones(len(labels.statuses), bool)


def _tagged_as(tagging: Tagging | None, attribute: int, label: str) -> np.ndarray | bool:
    known = tagging.schema.attributes[attribute].real_labels if tagging else []
    return tagging.chosen[attribute][:, known.index(label)] if tagging and label in known else False
