"""evaluate, ablate and gamma-grid for the open world. All three are arithmetic on the stored scores."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.core.storage.arrays import read_about
from pipeline.evaluation.blend import Blend
from pipeline.evaluation.bootstrap import resampled_metrics
from pipeline.evaluation.by_pair import accuracy_by_pair
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.protocol import Curve
from pipeline.evaluation.results import TRANSDUCTIVE, TRANSDUCTIVE_PREFIX, Metric, RunResults, as_columns
from pipeline.evaluation.scores import SCORES, read_scores
from pipeline.training.checkpoint import CheckpointMetadata
from stages.dvc.model_selection import RunFilter, best_run, scored_runs
from stages.workspace.freshness import checked_stamp
from stages.workspace.layout import Run, Workspace
from stages.workspace.stage_table import OPEN_WORLD

CURVE_POINTS = 100


def evaluate(workspace: Workspace, run: Run) -> None:
    _measure(workspace, "evaluate", run, lambda evaluator: evaluator.main_metrics(gamma_of(workspace, run)))


def ablate(workspace: Workspace, run: Run) -> None:
    _measure(workspace, "ablate", run, lambda evaluator: evaluator.ablation_metrics(gamma_of(workspace, run)))


def gamma_grid(workspace: Workspace, run: Run) -> None:
    cells = workspace.settings(run.dataset).gamma_grid.cells()
    _measure(workspace, "gamma-grid", run, lambda evaluator: evaluator.grid_metrics(cells))


def open_evaluator(workspace: Workspace, run: Run) -> tuple[Evaluator, CheckpointMetadata]:
    """Return an evaluator of the run's scores, and the metadata of the checkpoint that gave them."""
    scores, about = read_scores(workspace.scores_file(run))
    evaluator = Evaluator(workspace.manifest(run.dataset), scores, about.get("unseen_share"))
    return evaluator, CheckpointMetadata.from_plain(about["card"])


def best_open_world_run(workspace: Workspace, wanted: RunFilter) -> Run:
    """Return the wanted run that is best on validation."""
    runs, blend = scored_runs(workspace, wanted, OPEN_WORLD), Blend.of(*gamma_of(workspace, Run(wanted.dataset)))
    on_val = {run: open_evaluator(workspace, run)[0].evaluation("val", blend) for run in runs}
    measure = "accuracy" if on_val[runs[0]].metrics()["AUC"] is None else "AUC"
    return best_run({run: evaluation.validation_score() for run, evaluation in on_val.items()}, measure)


def empty_results(workspace: Workspace, stage: str, run: Run) -> RunResults:
    """Return the run's stamped results with no figures yet, after checking that the stage's inputs are current."""
    stamp, digest = checked_stamp(workspace, stage, run).as_plain(), workspace.manifest(run.dataset).digest
    return RunResults(run.dataset, run.model, run.mode, run.seed, run.entry.title, manifest=digest, stamp=stamp)


def gamma_of(workspace: Workspace, run: Run) -> tuple[float, float]:
    settings = workspace.settings(run.dataset)
    return settings.gamma2, settings.gamma3


def _measure(workspace: Workspace, stage: str, run: Run, metrics: Callable[[Evaluator], Iterable[Metric]]) -> None:
    """Write the stage's results, or the reason why the dataset has none. Those of `evaluate` include the curves."""
    results = replace(empty_results(workspace, stage, run), skipped=workspace.manifest(run.dataset).why_no_open_world)
    if not results.skipped:
        evaluator, metadata = open_evaluator(workspace, run)
        results = replace(results, backbone=metadata.recipe.title, figures=list(metrics(evaluator)))
        if stage == "evaluate":
            gamma = gamma_of(workspace, run)
            confidence, shares = evaluator.confidence(gamma)
            results.figures.extend(confidence)
            curves = {"training": as_columns(metadata.history)} | _test_curves(evaluator, gamma)
            if metadata.adapters:
                curves["adapters"] = as_columns([metadata.adapters])
            curves |= {name: _in_percent(columns) for name, columns in shares.items()}
            results = replace(results, curves=curves, searches={"full": metadata.search}, chosen=metadata.chosen)
            if workspace.settings(run.dataset).transductive:
                results = _with_transductive(results, workspace.scores_file(run), evaluator, gamma)
    results.write(workspace.results(run, stage))


def _with_transductive(results: RunResults, path: Path, plain: Evaluator, gamma: tuple[float, float]) -> RunResults:
    """Add the figures and the curves of the adapted scores in that file. At strength 0 they are the plain ones."""
    strength = read_about(path, SCORES).get(TRANSDUCTIVE)
    if strength is None:
        raise CzslError(f"{path} was made without `transductive`. {SCORES.remedy}")
    adapted = Evaluator(plain.manifest, read_scores(path, TRANSDUCTIVE_PREFIX)[0]) if strength["value"] else plain
    figures = [replace(metric, variant=TRANSDUCTIVE) for metric in adapted.main_metrics(gamma)]
    curves = _test_curves(adapted, gamma) | {"strength": as_columns([strength])}
    named = {TRANSDUCTIVE_PREFIX + name: curve for name, curve in curves.items()}
    return replace(results, figures=results.figures + figures, curves=results.curves | named)


def _test_curves(evaluator: Evaluator, gamma: tuple[float, float]) -> dict[str, dict[str, list[Any]]]:
    """Return the open world's seen-unseen curve on test, its bootstrap, and the accuracy on each pair."""
    val, test = (evaluator.evaluation(split, Blend.of(*gamma)) for split in ("val", "test"))
    return {
        "seen-unseen": _seen_unseen_curve(test.exact_curve()),
        "resamples": {name: np.round(values, 3).tolist() for name, values in resampled_metrics(test).items()},
        "pairs": accuracy_by_pair(test, val.exact_curve().best_bias()),
    }


def _seen_unseen_curve(curve: Curve) -> dict[str, list[Any]]:
    """Return evenly spaced points of the curve."""
    if np.isnan(curve.seen[0] + curve.unseen[0]):
        return {}
    kept = np.unique(np.linspace(0, len(curve.biases) - 1, CURVE_POINTS).round().astype(int))
    return _in_percent({"seen": curve.seen[kept], "unseen": curve.unseen[kept]})


def _in_percent(columns: dict[str, np.ndarray]) -> dict[str, list[Any]]:
    return {name: (100 * shares).round(3).tolist() for name, shares in columns.items()}
