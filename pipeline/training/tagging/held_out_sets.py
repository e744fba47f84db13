"""Fit the sets of values of an attribute that may have several, on the folds that measure its head."""

from collections.abc import Sequence

import numpy as np

from pipeline.core.schema import BLANK
from pipeline.evaluation.operating_points import OperatingPoint
from pipeline.runtime.joint import factors
from pipeline.runtime.value_sets import ValueScorer
from pipeline.training.tagging.fold_scores import WeighedFold, held_out_scores
from pipeline.training.tagging.value_experts import ValueData
from pipeline.training.tagging.value_stacking import HeldOutSets, ValueWeights, stacked_value_weights


class SetStacking:
    """Gathers what the experts and the head say of the held-out photos, and fits weights to any part of them."""

    def __init__(self, source: ValueData, parts: Sequence[WeighedFold], points: Sequence[OperatingPoint]) -> None:
        table, place = source.table, source.place
        self._experts = source.experts(np.ones(len(table.photos), bool))
        self._prior = ValueWeights.prior(self._experts, table.set_sizes(place))
        self._is_value = np.array(table.schema.attributes[place].labels) != BLANK
        rows, evidence, head = [], [], []
        for part in parts:
            for scores in held_out_scores([part], table, points):
                rows.append(scores.rows)
                evidence.append(part.fold.values[place][part.fold.rows.searchsorted(scores.rows)])
                head.append(factors(scores.probabilities, scores.spaces).label_probabilities()[place])
        self._rows, self._held_out = np.concatenate([np.zeros(0, int), *rows]), None
        if rows:
            truth = table.has_labels(place, self._rows)
            self._held_out = HeldOutSets(np.concatenate(evidence), np.concatenate(head), truth)

    def weights_from(self, is_used: np.ndarray | None = None) -> ValueWeights:
        """Return the weights that the used rows give, which by default are all."""
        if self._held_out is None:
            return self._prior
        kept = slice(None) if is_used is None else is_used[self._rows]
        held_out = HeldOutSets(*(array[kept] for array in self._held_out))
        return stacked_value_weights(held_out, self._is_value, self._prior)

    def scorer(self) -> ValueScorer:
        """Return the experts of all photos, at the weights of all held-out ones."""
        return self.weights_from().merge(self._experts)
