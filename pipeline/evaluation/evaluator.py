"""The figures of one open-world model: its main results, its ablations and its γ grid."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import cast

import numpy as np

from pipeline.core.parallel import ordered_map, usable_cores
from pipeline.data.manifest import Manifest
from pipeline.evaluation.blend import BRANCH_ABLATIONS, MODULE_ABLATIONS, Blend
from pipeline.evaluation.calibration import Calibration, Outcomes, confidence_metrics, coverage, reliability
from pipeline.evaluation.operating_points import OperatingPoint, bayes_bias
from pipeline.evaluation.protocol import Evaluation, Metrics
from pipeline.evaluation.results import Metric
from pipeline.evaluation.scores import EVALUATED_SPLITS, ProductScores, SplitScores
from pipeline.evaluation.shortlist import Shortlist
from pipeline.evaluation.space import OPEN_WORLD, WORLDS, PairSpace

# A bin of the reliability plot with fewer images than this is noise.
LEAST_IMAGES_IN_BIN = 10
GammaPair = tuple[float, float]


@dataclass(frozen=True)
class Evaluator:
    """Measures a model from its stored `scores` of each split. A `gamma` is SAD-SP's (γ2, γ3).

    If the model tags by Bayes' rule and not at the validation bias, `unseen_share` is the share that it assumes.
    """

    manifest: Manifest
    scores: dict[str, SplitScores]
    unseen_share: float | None = None
    _evaluations: dict[tuple[str, Blend, str], Evaluation] = field(default_factory=dict, init=False, repr=False)

    @property
    def has_gamma(self) -> bool:
        return self.scores["val"].has_gamma

    @cached_property
    def _spaces(self) -> dict[tuple[str, str], PairSpace]:
        return {key: PairSpace.of(self.manifest, *key) for key in product(WORLDS, EVALUATED_SPLITS)}

    @cached_property
    def _truths(self) -> dict[str, np.ndarray]:
        return {split: self.manifest.pairs[self.manifest.indices(split)] for split in EVALUATED_SPLITS}

    @cached_property
    def _shortlists(self) -> dict[str, Shortlist]:
        def shortlist(split: str) -> Shortlist:
            return Shortlist(cast(ProductScores, self.scores[split]), self._spaces[OPEN_WORLD, split])

        return dict(zip(EVALUATED_SPLITS, ordered_map(shortlist, EVALUATED_SPLITS, usable_cores()), strict=True))

    def evaluation(self, split: str, blend: Blend, world: str = OPEN_WORLD) -> Evaluation:
        key = (split, blend, world)
        if key not in self._evaluations:
            space = self._spaces[world, split]
            self._evaluations[key] = Evaluation(self.scores[split].top_pairs(space, blend), self._truths[split], space)
        return self._evaluations[key]

    def main_metrics(self, gamma: GammaPair) -> Iterator[Metric]:
        for world in WORLDS:
            evaluations = {split: self.evaluation(split, Blend.of(*gamma), world) for split in EVALUATED_SPLITS}
            yield from self._with_val_bias(world, "full", gamma, evaluations)

    def outcomes(self, split: str, blend: Blend) -> Outcomes | None:
        """Return what calibration needs to know of the open world, or None if the scores were stored without it."""
        evaluation, scores = self.evaluation(split, blend), self.scores[split]
        mass = scores.softmax_mass(evaluation.space, blend, evaluation.top_pairs)
        return None if mass is None else Outcomes.of(evaluation, mass, is_product=isinstance(scores, ProductScores))

    def operating_point(self, blend: Blend) -> OperatingPoint:
        """Return the bias and the calibration with which `predict` tags by default."""
        if self.unseen_share is None:
            bias = self.evaluation("val", blend).exact_curve().best_bias()
        else:
            bias = bayes_bias(self.unseen_share)
        outcomes = self.outcomes("val", blend)
        return OperatingPoint(bias, outcomes.calibration(bias, self.unseen_share) if outcomes else Calibration())

    def confidence(self, gamma: GammaPair) -> tuple[list[Metric], dict[str, dict[str, np.ndarray]]]:
        """Return the metrics of `predict`'s tags and of its score, and the score's curves on the test split."""
        blend = Blend.of(*gamma)
        val, test = self.outcomes("val", blend), self.outcomes("test", blend)
        if val is None or test is None:
            return [], {}
        bias, calibration = self.operating_point(blend)
        metrics = list[Metric]()
        for split, outcomes in (("val", val), ("test", test)):
            raw, right = outcomes.first_tags(bias)
            at_bias = self.evaluation(split, blend).metrics_at(bias)
            figures = {f"{name}@predict": value for name, value in at_bias.items()}
            figures |= confidence_metrics(raw, right, calibration)
            metrics += self.records(OPEN_WORLD, "full", split, gamma, figures)
        scores = calibration(raw)
        curves = {"reliability": reliability(scores, right, LEAST_IMAGES_IN_BIN), "coverage": coverage(scores, right)}
        return metrics, curves

    def ablation_metrics(self, gamma: GammaPair) -> Iterator[Metric]:
        if self.has_gamma:
            for variant, terms in (MODULE_ABLATIONS | BRANCH_ABLATIONS).items():
                evaluations = self._from_shortlists(Blend.of(*gamma).without(terms))
                yield from self._with_val_bias(OPEN_WORLD, variant, gamma, evaluations)

    def grid_metrics(self, cells: list[GammaPair]) -> Iterator[Metric]:
        if self.has_gamma:
            for gamma in cells:
                for split, evaluation in self._from_shortlists(Blend.of(*gamma)).items():
                    yield from self.records(OPEN_WORLD, "grid", split, gamma, evaluation.standard_curve().metrics())

    def _from_shortlists(self, blend: Blend) -> dict[str, Evaluation]:
        """Return each split's open-world evaluation. This is the fast way when many blends are tried."""
        return {
            split: Evaluation(shortlist.top_pairs(blend), self._truths[split], self._spaces[OPEN_WORLD, split])
            for split, shortlist in self._shortlists.items()
        }

    def _with_val_bias(
        self, world: str, variant: str, gamma: GammaPair, evaluations: dict[str, Evaluation]
    ) -> Iterator[Metric]:
        bias = evaluations["val"].exact_curve().best_bias()
        for split, evaluation in evaluations.items():
            deployed = {f"{name}@val-bias": value for name, value in evaluation.metrics_at(bias).items()}
            yield from self.records(world, variant, split, gamma, evaluation.metrics() | deployed)

    def records(self, world: str, variant: str, split: str, gamma: GammaPair, metrics: Metrics) -> Iterator[Metric]:
        gamma2, gamma3 = gamma if self.has_gamma else (None, None)
        for metric, value in metrics.items():
            if value is not None:
                yield Metric(world, variant, split, metric, value, gamma2=gamma2, gamma3=gamma3)
