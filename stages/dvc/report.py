"""report: turn the results of the runs that params.yaml lists into tables, plots and pages."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from pipeline.core.errors import CzslError, some_of, suggestion
from pipeline.data.audit import Audit
from pipeline.evaluation.analysis.findings import Findings
from pipeline.evaluation.results import RunResults
from pipeline.reports.dataset_report import DatasetReport
from pipeline.reports.review.model_page import model_page
from pipeline.reports.site import write_report
from stages.dvc.download import audit_to_show
from stages.dvc.dvc_views import write_dvc_views
from stages.dvc.review import command_to_correct, review_of
from stages.workspace.freshness import require_current
from stages.workspace.layout import Workspace
from stages.workspace.ownership import replace_report
from stages.workspace.scratch import exclusively
from stages.workspace.stage_table import EPISODIC, OPEN_WORLD, STAGES

log = logging.getLogger(__name__)

SHAPES_NOTE = "This dataset is synthetic and its schedules are short: it shows the pipeline, and does not rank methods."


def report(workspace: Workspace) -> None:
    reports = [_gather(workspace, dataset) for dataset in workspace.params.datasets]
    if not any(report.open_world or report.episodic for report in reports):
        raise CzslError(f"{workspace.root} has no results. Run `dvc repro`, or `czsl-stage evaluate`.")
    with exclusively(workspace, "report"), tempfile.TemporaryDirectory(".partial", ".report.", workspace.root) as name:
        write_dvc_views(Path(name), write_report(Path(name), reports), reports)
        replace_report(workspace, Path(name))
    log.info("The report is at %s", workspace.reports / "README.md")


def _gather(workspace: Workspace, dataset: str) -> DatasetReport:
    """Return all that the report shows of one dataset. Raise if any of its results is stale."""
    audit = audit_to_show(workspace, Audit.read(workspace.audit(dataset)))
    overrides = workspace.params.overrides.get(dataset, {})
    compared_with, missing = _compared_with(workspace, dataset), []
    report = DatasetReport(
        dataset, workspace.manifest(dataset), audit, overrides=overrides, compared_with=compared_with
    )
    stages = {name: stage.task for name, stage in STAGES.items() if stage.task and stage.folder == "results"}
    outputs = [(name, run) for name, task in stages.items() for run in workspace.runs(dataset, task)]
    require_current(workspace, outputs)
    for stage, run in outputs:
        if not workspace.results(run, stage).exists():
            missing.append(f"{stage} for {run.name}")
            continue
        results = RunResults.read(workspace.results(run, stage))
        (report.episodic if run.task == EPISODIC else report.open_world).append(results)
        if stage == "analyse" and results.figures and run.mode not in report.findings:
            report.findings[run.mode] = Findings.read(workspace.findings(run))
    if dataset == "shapes" and dataset not in workspace.params.sources:
        report.notes.append(SHAPES_NOTE)
    if missing:
        report.notes.append(f"Not run, and so not in the tables: {some_of(missing)}.")
        log.warning("%s: %s `dvc repro` runs them.", dataset, report.notes[-1])
    if dataset in workspace.params.sources and any(results.figures for results in report.open_world):
        try:
            review = review_of(workspace, dataset, audit)
        except CzslError as error:
            log.warning("%s has no review page: %s", dataset, error)
        else:
            page = model_page(review, f"Review of {dataset}", command_to_correct(workspace, dataset))
            report = replace(report, accuracy=review.summary(), review_page=page)
    return report


def _compared_with(workspace: Workspace, dataset: str) -> list[tuple[str, str]]:
    """Return the model and the mode of each run that `compare_with` names. Raise if params.yaml lists no such run."""
    wanted = workspace.params.compare_with
    runs = [(run.model, run.mode) for run in workspace.runs(dataset, OPEN_WORLD)]
    named = [(model, mode) for model, mode in runs if wanted in (model, f"{model}-{mode}")]
    if wanted and not named:
        known = {name for model, mode in runs for name in (model, f"{model}-{mode}")}
        raise CzslError(
            f"params.yaml: compare_with is '{wanted}', which `models` and `modes` do not list for '{dataset}'. "
            f"{suggestion(wanted, known)} Name a listed model, or set it to null."
        )
    return named
