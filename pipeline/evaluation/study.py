"""The figures of one open-world model: its main results, its ablations and its γ grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from pipeline.datasets.manifest import Manifest
from pipeline.evaluation.blend import BRANCH_ABLATIONS, MODULE_ABLATIONS, Blend
from pipeline.evaluation.calibration import Outcomes, confidence_figures, coverage, reliability
from pipeline.evaluation.protocol import Evaluation, Figures
from pipeline.evaluation.results import Figure
from pipeline.evaluation.scores import EVALUATED_SPLITS, ProductScores, SplitScores
from pipeline.evaluation.space import OPEN_WORLD, WORLDS, PairSpace
from pipeline.parallel import ordered_map, usable_cores

# A bin of the reliability plot with fewer images than this is noise.
LEAST_PLOTTED = 10
GammaPair = tuple[float, float]


@dataclass(frozen=True)
class Study:
    manifest: Manifest
    scores: dict[str, SplitScores]

    @property
    def has_gamma(self) -> bool:
        return self.scores["val"].has_gamma

    @cached_property
    def _settings(self) -> dict[tuple[str, str], tuple[PairSpace, np.ndarray]]:
        """The candidates and the true pairs of each world and split."""
        truths = {split: self.manifest.pairs[self.manifest.indices(split)] for split in EVALUATED_SPLITS}
        return {(x, split): (PairSpace.of(self.manifest, x, split), truths[split]) for x in WORLDS for split in truths}

    def evaluation(self, split: str, blend: Blend, world: str = OPEN_WORLD) -> Evaluation:
        space, truth = self._settings[world, split]
        return Evaluation(self.scores[split].leaders(space, blend), truth, space)

    def main_figures(self, gamma: GammaPair) -> Iterator[Figure]:
        for world in WORLDS:
            yield from self._with_val_bias(world, "full", gamma, Blend.of(*gamma))

    def outcomes(self, split: str, blend: Blend) -> Outcomes | None:
        """In the open world. None if the scores were stored without what calibration needs."""
        evaluation, scores = self.evaluation(split, blend), self.scores[split]
        crowds = scores.crowds(evaluation.space, blend, evaluation.leaders)
        return None if crowds is None else Outcomes.of(evaluation, crowds, isinstance(scores, ProductScores))

    def confidence(self, gamma: GammaPair) -> tuple[list[Figure], dict[str, dict[str, np.ndarray]]]:
        """The figures of `predict`'s score at the validation bias, and its curves on test."""
        val, test = (self.outcomes(split, Blend.of(*gamma)) for split in EVALUATED_SPLITS)
        if val is None or test is None:
            return [], {}
        platt = val.calibration(bias := self.evaluation("val", Blend.of(*gamma)).exact_curve().best_bias())
        figures = list[Figure]()
        for split, outcomes in zip(EVALUATED_SPLITS, (val, test), strict=True):
            raw, right = outcomes.first_tags(bias)
            figures += self._records(OPEN_WORLD, "full", split, gamma, confidence_figures(raw, right, platt))
        return figures, {
            "reliability": reliability(platt(raw), right, LEAST_PLOTTED),
            "coverage": coverage(platt(raw), right),
        }

    def ablation_figures(self, gamma: GammaPair) -> Iterator[Figure]:
        for variant, terms in (MODULE_ABLATIONS | BRANCH_ABLATIONS).items() if self.has_gamma else ():
            yield from self._with_val_bias(OPEN_WORLD, variant, gamma, Blend.of(*gamma).without(terms))

    def grid_figures(self, cells: list[GammaPair]) -> Iterator[Figure]:
        def measure(case: tuple[GammaPair, str]) -> Iterator[Figure]:
            gamma, split = case
            figures = self.evaluation(split, Blend.of(*gamma)).standard_curve().figures()
            return self._records(OPEN_WORLD, "grid", split, gamma, figures)

        for records in ordered_map(measure, product(cells if self.has_gamma else (), EVALUATED_SPLITS), usable_cores()):
            yield from records

    def _with_val_bias(self, world: str, variant: str, gamma: GammaPair, blend: Blend) -> Iterator[Figure]:
        evaluations = {split: self.evaluation(split, blend, world) for split in EVALUATED_SPLITS}
        bias = evaluations["val"].exact_curve().best_bias()
        for split, evaluation in evaluations.items():
            deployed = {f"{name}@val-bias": value for name, value in evaluation.figures_at(bias).items()}
            yield from self._records(world, variant, split, gamma, evaluation.figures() | deployed)

    def _records(self, world: str, variant: str, split: str, gamma: GammaPair, figures: Figures) -> Iterator[Figure]:
        gamma2, gamma3 = gamma if self.has_gamma else (None, None)
        for metric, value in figures.items():
            if value is not None:
                yield Figure(world, variant, split, metric, value, gamma2=gamma2, gamma3=gamma3)
