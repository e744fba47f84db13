"""How accurate the model's tags are on the products that still lack labels. docs/fewest-labels.md has the method."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.calibration import Calibration
from pipeline.evaluation.review.accuracy import LEAST_PRODUCTS, Accuracy
from pipeline.labelling.tagging import Tagging

# Scores do not foresee slips in the labels, so this much is taken off each before tags are counted as publishable.
SLIPS = 0.01


class Estimate(NamedTuple):
    """How often the `whole` tag is right, and each attribute's, by name. None means too few random cards.

    `publishable` is the share of each attribute's tags that is expected to reach the precision that was asked for.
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
            scores, is_right = tagging.scores[:, column].astype(np.float64), ~tagging.is_wrong[:, column]
            is_given = tagging.is_encoded & tagging.is_given[:, column]
            own, others = cards[is_given[cards]], scores[tagging.is_encoded & ~is_given]
            attributes[attribute.name] = _accuracy(is_right[own], scores[own], others)
            publishable[attribute.name] = _publishable(is_right[is_given], scores[is_given], others, precision)
    card_scores = np.where(tagging.is_given[cards], tagging.scores[cards], 1).prod(axis=1)
    whole = _accuracy(~tagging.is_wrong[cards].any(axis=1), card_scores, 1 - tagging.doubt[tagging.is_open])
    return Estimate(whole, attributes, publishable, len(cards))


def _accuracy(is_right: np.ndarray, scores: np.ndarray, open_scores: np.ndarray) -> Accuracy | None:
    """Return the mean score of the unlabelled products, plus how far the random cards did better than their scores.

    This is the difference estimator of survey sampling. The cards' own accuracy would be too low, since the hardest of
    the products that they were drawn from have been labelled meanwhile. The interval is Wilson's for the
    cards, moved as far as the estimate is, except that its lower end is never raised.
    """
    if len(is_right) < LEAST_PRODUCTS:
        return None
    plain = Accuracy.of(is_right, np.arange(len(is_right)))
    shift = open_scores.mean() - scores.mean() if len(open_scores) else 0.0
    share, low, high = np.clip(np.array(plain[:3]) + shift, 0, 1).tolist()
    return Accuracy(share, min(low, plain.low), high, plain.cases)


def _publishable(is_right: np.ndarray, scores: np.ndarray, open_scores: np.ndarray, precision: float) -> float:
    """Return the largest share of the unlabelled products' tags that are, on average, that likely to be right.

    The scores are calibrated on all held-out labels. Cards are chosen without their labels, which leaves that fair.
    """
    if len(is_right) < LEAST_PRODUCTS or not len(open_scores):
        return 0.0
    calibration = Calibration.fit(scores, is_right, np.ones(len(scores)), np.arange(len(scores)))
    surest_first = -np.sort(-calibration(open_scores.clip(min=1e-9))) - SLIPS
    return float(np.mean(surest_first.cumsum() >= precision * np.arange(1, len(surest_first) + 1)))
