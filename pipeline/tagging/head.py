"""One state column's model: from features to calibrated probabilities of pairs."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pipeline.evaluation.blend import Blend, PrimitiveScores, revised_probability
from pipeline.evaluation.calibration import Calibration, tempered
from pipeline.evaluation.scores import finite
from pipeline.evaluation.space import PairSpace
from pipeline.graphs.graph import FEATURES
from pipeline.tagging.export import Export
from pipeline.tagging.tags import logit_probabilities, product_probabilities


class Head:
    """`space` holds the pairs that it may tag with. Only a model without a graph imports torch."""

    def __init__(self, export: Export, origin: Path) -> None:
        metadata, self._export, self.space = export.metadata, export, export.space
        self.states, self.objects = metadata.states, metadata.objects
        if export.head_graph:
            self._run, self._feasible = export.head_graph.runner(FEATURES), export.feasible
        else:
            from pipeline.tagging.head_network import HeadNetwork

            network = HeadNetwork(metadata, export.head, origin)
            self._run, self._feasible = network.runner(), network.feasible_pairs()

    def feasible_space(self) -> PairSpace:
        return self.space if self._feasible is None else self.space.within(self._feasible)

    def scorer(self, space: PairSpace, unseen_share: float | None) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """From features, (images, all arrays), and how much of its lead each keeps, to scores, (images, pairs)."""
        (bias, share), outcomes = self._export.operating_point(unseen_share), self._export.outcomes
        calibration = outcomes.calibration(bias, share) if outcomes else Calibration()
        return lambda features, kept: tempered(self._probabilities(features, space, bias), calibration, kept)

    def _probabilities(self, features: np.ndarray, space: PairSpace, bias: float) -> np.ndarray:
        outputs, blend = list(map(finite, self._run(features))), Blend.of(*self._export.gamma)
        if not (half := len(outputs) // 2):
            return logit_probabilities(outputs[0], space, bias)
        states = revised_probability(PrimitiveScores(*outputs[:half]), blend.state)
        objects = revised_probability(PrimitiveScores(*outputs[half:]), blend.object)
        return product_probabilities((states[:, :, None] * objects[:, None]).reshape(len(states), -1), space, bias)
