"""The bias and the calibration with which a model tags, for any expected share of photos of unseen pairs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.calibration import Calibration, Outcomes
from pipeline.evaluation.protocol import Curve

# A share of 0 or 1 would rule pairs out, whatever the photo shows.
LEAST_SHARE = 0.01


class OperatingPoint(NamedTuple):
    bias: float
    calibration: Calibration


@dataclass(frozen=True)
class OperatingPoints:
    """A table with a row for each whole percent of unseen pairs from 0 to 100, and a last row for the default.

    A row holds the bias and then the calibration's fields. They are fitted when training ends, so a saved model needs
    no record of single photos. A table of one row holds for every share.
    """

    table: np.ndarray

    @classmethod
    def fixed(cls, calibration: Calibration) -> "OperatingPoints":
        """Return the table of a model that nothing was measured on. Its bias is zero."""
        return cls(np.array([[0.0, *calibration]]))

    @classmethod
    def from_curve(cls, curve: Curve, outcomes: Outcomes | None) -> "OperatingPoints":
        """Return the table of the biases that are best on the validation curve. The default has the best HM."""
        return cls._fit(curve.best_bias, outcomes, default=None)

    @classmethod
    def by_bayes_rule(cls, default_share: float, outcomes: Outcomes | None) -> "OperatingPoints":
        """Return the table whose biases are the shares' log-odds, for logits that weigh seen and unseen pairs alike."""
        return cls._fit(bayes_bias, outcomes, default_share)

    @classmethod
    def _fit(cls, bias_at: Callable[..., float], outcomes: Outcomes | None, default: float | None) -> "OperatingPoints":
        rows = []
        for share in [*(percent / 100 for percent in range(101)), default]:
            bias = bias_at(share)
            rows.append([bias, *(outcomes.calibration(bias, share) if outcomes else Calibration())])
        return cls(np.array(rows))

    def at(self, unseen_share: float | None = None) -> OperatingPoint:
        row = -1 if unseen_share is None or len(self.table) == 1 else round(100 * unseen_share)
        bias, *calibration = self.table[row].tolist()
        return OperatingPoint(bias, Calibration(*calibration))


def bayes_bias(unseen_share: float) -> float:
    share = min(max(unseen_share, LEAST_SHARE), 1 - LEAST_SHARE)
    return math.log(share / (1 - share))
