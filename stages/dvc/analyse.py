"""analyse: examine SAD-SP's attention and its disentangled features, as its paper does."""

from dataclasses import replace
from pathlib import Path

from pipeline.core.storage.arrays import read_arrays, write_arrays
from pipeline.core.storage.code import code_digests
from pipeline.evaluation.analysis.attention import ranking_metrics
from pipeline.evaluation.analysis.cases import accuracy_metrics
from pipeline.evaluation.analysis.findings import FINDINGS, Findings, attentions
from pipeline.evaluation.results import Metric
from stages.dvc.evaluate import empty_results, gamma_of, open_evaluator
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import made_once
from stages.workspace.stamps import stamp_of

ANALYSED_MODEL = "sad-sp"


def analyse(workspace: Workspace, run: Run) -> None:
    results = empty_results(workspace, "analyse", run)
    if run.model == ANALYSED_MODEL and workspace.takes_part(run.dataset, run.task):
        points, probes = read_arrays(_embedding_findings(workspace, run), FINDINGS)
        evaluator, metadata = open_evaluator(workspace, run)
        gamma = gamma_of(workspace, run)
        Findings.of(evaluator, gamma, points).write(workspace.findings(run))
        claims = (ranking_metrics(*attentions(evaluator)) | probes).items()
        figures = list(accuracy_metrics(evaluator, gamma))
        figures += [Metric(run.task, "analysis", "test", name, value) for name, value in claims if value is not None]
        results = replace(results, backbone=metadata.recipe.title, figures=figures)
    results.write(workspace.results(run, "analyse"))


def _embedding_findings(workspace: Workspace, run: Run) -> Path:
    """Return the file of the findings that need the network. They do not depend on γ, so they are made once."""

    def make(result: Path) -> None:
        from pipeline.training.disentanglement import embeddings_of, probe_metrics, projections
        from pipeline.training.open_world import TrainedOpenWorld
        from stages.dvc.inputs import open_dataset

        trained, data = TrainedOpenWorld.load(workspace.weights_file(run)), open_dataset(workspace, run.dataset)
        embeddings = embeddings_of(trained.model, trained.dataset(data).source(run.entry, trained.metadata))
        write_arrays(result, FINDINGS, projections(data.manifest, embeddings), probe_metrics(data.manifest, embeddings))

    code = code_digests(["pipeline.training.disentanglement", __name__])
    return made_once(workspace, FINDINGS, stamp_of(workspace, "infer", run), make, code, quiet=True)
