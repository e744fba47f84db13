"""report: turn the results of the runs that params.yaml lists into tables, plots and pages."""

import logging
from collections.abc import Iterator
from typing import Any

from pipeline.analysis.findings import Findings
from pipeline.errors import CzslError, some_of
from pipeline.evaluation.results import RunResults
from pipeline.reporting.dataset_page import DatasetReport
from pipeline.reporting.site import write_report
from pipeline.sources.audit import Audit
from pipeline.storage.atomic import atomic_folder
from stages.dvc_views import write_dvc_views
from stages.workspace.freshness import require_same_data
from stages.workspace.layout import EPISODIC, OPEN_WORLD, Workspace
from stages.workspace.scratch import exclusively

log = logging.getLogger(__name__)

STAGES = {OPEN_WORLD: ("evaluate", "ablate", "gamma-grid", "analyse"), EPISODIC: ("evaluate", "ablate")}
SHAPES_NOTE = "This dataset is synthetic and its schedules are short: it shows the pipeline, and does not rank methods."


def report(workspace: Workspace) -> None:
    reports = [_gather(workspace, dataset) for dataset in workspace.params.datasets]
    if not any(report.open_world or report.episodic for report in reports):
        raise CzslError(
            f"{workspace.root / 'data/results'} holds no results. Run `dvc repro`, or `czsl-stage evaluate`."
        )
    with exclusively(workspace, "report"), atomic_folder(workspace.reports) as folder:
        write_dvc_views(folder, write_report(folder, reports, workspace.scratch / "plots.safetensors"), reports)
    log.info("The report is at %s", workspace.reports / "README.md")


def _gather(workspace: Workspace, dataset: str) -> DatasetReport:
    manifest, settings = workspace.manifest(dataset), workspace.params.for_dataset(dataset)
    report = DatasetReport(dataset, manifest, Audit.read(workspace.audit(dataset)))
    missing = []
    for task, found in ((OPEN_WORLD, report.open_world), (EPISODIC, report.episodic)):
        for stage in STAGES[task]:
            for run in workspace.runs(dataset, task):
                if not (path := workspace.results(run, stage)).exists():
                    missing.append(f"{stage} for {run.name}")
                    continue
                results = RunResults.read(path)
                require_same_data(path, run, manifest, results.manifest)
                gammas = {(x.gamma2, x.gamma3) for x in results.figures if x.variant != "grid"}
                if gammas - {(None, None), (settings.gamma2, settings.gamma3)}:
                    raise CzslError(
                        f"{path} was made with another γ. Run `dvc repro`, or `czsl-stage {stage} {run.flags}`."
                    )
                found.append(results)
                if stage == "analyse" and results.figures and run.mode not in report.findings:
                    report.findings[run.mode] = Findings.read(workspace.findings(run))
    if dataset == "shapes" and dataset not in workspace.params.sources:
        report.notes.append(SHAPES_NOTE)
    if changes := list(_flattened(workspace.params.overrides.get(dataset, {}))):
        report.notes.append(f"It overrides these params: {'; '.join(changes)}.")
    if missing:
        report.notes.append(f"Not run, and so not in the tables: {some_of(missing)}.")
        log.warning("%s: %s", dataset, report.notes[-1])
    return report


def _flattened(section: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in section.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [f"{prefix}{key} = {value}"]
