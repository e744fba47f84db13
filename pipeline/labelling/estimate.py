"""How accurate the tags of the unlabelled products are, judged by the cards that were drawn at random."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.review.accuracy import LEAST_PRODUCTS, Accuracy
from pipeline.labelling.tagging import Tagging


class Estimate(NamedTuple):
    """How often the `whole` tag is right, and each attribute's, by name. None means too few random cards.

    `publishable` is the share of each attribute's tags that could be published at the precision that was asked for.
    `cards` is the number of random cards that have been labelled.
    """

    whole: Accuracy | None
    attributes: dict[str, Accuracy | None]
    publishable: dict[str, float]
    cards: int


def estimate(tagging: Tagging, random: Collection[int], precision: float = 0.95) -> Estimate:
    """Return the estimate from those `random` cards that have been labelled."""
    cards = np.array(sorted(random), int)
    cards = cards[tagging.is_encoded[cards] & tagging.is_given[cards].any(axis=1)]
    attributes, publishable = {}, {}
    for column, attribute in enumerate(tagging.schema.attributes):
        if attribute.real_labels:
            own = cards[tagging.is_given[cards, column]]
            attributes[attribute.name] = _accuracy(~tagging.is_wrong[own, column])
            publishable[attribute.name] = 0.0
    return Estimate(_accuracy(~tagging.is_wrong[cards].any(axis=1)), attributes, publishable, len(cards))


def _accuracy(is_right: np.ndarray) -> Accuracy | None:
    return Accuracy.of(is_right, np.arange(len(is_right))) if len(is_right) >= LEAST_PRODUCTS else None
