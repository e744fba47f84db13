"""evaluate, ablate and gamma-grid for the open world. All three are arithmetic on the stored scores."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.evaluation.blend import Blend
from pipeline.evaluation.results import Figure, RunResults, as_columns
from pipeline.evaluation.scores import read_scores
from pipeline.evaluation.study import Study
from pipeline.settings.registry import model_entry
from pipeline.training.checkpoint import Card
from stages.workspace.freshness import require_same_data
from stages.workspace.layout import Run, Workspace

CURVE_POINTS = 100


def evaluate(workspace: Workspace, run: Run) -> None:
    gamma = _gamma(workspace, run)
    _measure(workspace, run, "evaluate", lambda study: study.main_figures(gamma), with_curves=True)


def ablate(workspace: Workspace, run: Run) -> None:
    gamma = _gamma(workspace, run)
    _measure(workspace, run, "ablate", lambda study: study.ablation_figures(gamma))


def gamma_grid(workspace: Workspace, run: Run) -> None:
    cells = workspace.params.for_dataset(run.dataset).gamma_grid.cells()
    _measure(workspace, run, "gamma-grid", lambda study: study.grid_figures(cells))


def open_study(workspace: Workspace, run: Run) -> tuple[Study, dict[str, Any]]:
    """The run's scores, and what their file says of itself."""
    manifest = workspace.manifest(run.dataset)
    scores, about = read_scores(workspace.scores_file(run))
    require_same_data(workspace.scores_file(run), run, manifest, about["card"]["manifest"])
    return Study(manifest, scores), about


def _gamma(workspace: Workspace, run: Run) -> tuple[float, float]:
    settings = workspace.params.for_dataset(run.dataset)
    return settings.gamma2, settings.gamma3


def _measure(
    workspace: Workspace, run: Run, stage: str, figures: Callable[[Study], Iterable[Figure]], with_curves: bool = False
) -> None:
    manifest = workspace.manifest(run.dataset)
    results = RunResults(run.dataset, run.model, run.mode, run.seed, model_entry(run.model).title, "", manifest.digest)
    if reason := manifest.why_no_open_world:
        results = replace(results, skipped=reason)
    else:
        study, about = open_study(workspace, run)
        card = Card.from_plain(about["card"])
        results = replace(results, backbone=card.recipe.title, figures=list(figures(study)))
        if with_curves:
            curves = {"training": as_columns(card.history), "seen-unseen": _curve(study, _gamma(workspace, run))}
            confidence, shares = study.confidence(_gamma(workspace, run))
            curves |= {
                name: {key: (100 * x).round(3).tolist() for key, x in own.items()} for name, own in shares.items()
            }
            results.figures.extend(confidence)
            results = replace(results, curves=curves, searches={"full": card.search}, chosen=card.chosen)
    results.write(workspace.results(run, stage))


def _curve(study: Study, gamma: tuple[float, float]) -> dict[str, list[Any]]:
    """Points of the exact open-world curve on test."""
    curve = study.evaluation("test", Blend.of(*gamma)).exact_curve()
    if np.isnan(curve.seen[0] + curve.unseen[0]):
        return {}
    kept = np.unique(np.linspace(0, len(curve.biases) - 1, CURVE_POINTS).round().astype(int))
    return {name: (100 * getattr(curve, name)[kept]).round(3).tolist() for name in ("seen", "unseen")}
