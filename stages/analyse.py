"""analyse: the rest of the SAD-SP paper. What needs the network does not depend on γ, and is made once."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.analysis.attention import ranking_figures
from pipeline.analysis.cases import accuracy_figures
from pipeline.analysis.findings import FINDINGS, Findings, attentions
from pipeline.datasets.manifest import Manifest
from pipeline.evaluation.results import Figure, RunResults
from pipeline.settings.registry import model_entry
from pipeline.storage.arrays import Arrays, read_arrays, write_arrays
from pipeline.training.checkpoint import Card, read_checkpoint
from stages.evaluate import open_study
from stages.workspace.freshness import require_scored
from stages.workspace.layout import OPEN_WORLD, Run, Workspace
from stages.workspace.scratch import library_code, made_once

ANALYSED_MODEL = "sad-sp"


def analyse(workspace: Workspace, run: Run) -> None:
    manifest, settings = workspace.manifest(run.dataset), workspace.params.for_dataset(run.dataset)
    results = RunResults(run.dataset, run.model, run.mode, run.seed, model_entry(run.model).title, "", manifest.digest)
    if run.model == ANALYSED_MODEL and not manifest.why_no_open_world:
        (study, about), gamma = open_study(workspace, run), (settings.gamma2, settings.gamma3)
        projections, probes = read_arrays(_codes(workspace, run, manifest, about["checkpoint"]), FINDINGS)
        Findings.of(study, gamma, projections).write(workspace.findings(run))
        claims = (ranking_figures(*attentions(study)) | probes).items()
        figures = [Figure(OPEN_WORLD, "analysis", "test", name, value) for name, value in claims if value is not None]
        backbone = Card.from_plain(about["card"]).recipe.title
        results = replace(results, backbone=backbone, figures=[*accuracy_figures(study, gamma), *figures])
    results.write(workspace.results(run, "analyse"))


def _codes(workspace: Workspace, run: Run, manifest: Manifest, digest: str) -> Path:
    """The t-SNEs and the probes' figures. `digest` is that of the checkpoint that was scored."""

    def make(result: Path, _: Path) -> None:
        import torch

        from pipeline.analysis.codes import probe_figures, projections
        from pipeline.training.building import build_model, with_weights
        from pipeline.training.sources import in_batches
        from stages.feeding import open_source

        checkpoint = workspace.weights_file(run)
        card, weights = read_checkpoint(checkpoint)
        require_scored(checkpoint, run, digest)
        source = open_source(workspace, run.dataset, manifest, card, model_entry(run.model))
        model = with_weights(build_model(card), weights, checkpoint).to(source.device)
        backbone, head = (model.backbone, model.head) if card.end_to_end else (torch.nn.Identity(), model)

        @torch.no_grad()
        def codes(rows: np.ndarray) -> Arrays:
            found = [head.codes(backbone(x)) for x in source.inputs(in_batches(rows, source.scoring_batch))]  # type: ignore[operator, union-attr]
            return {
                f"{primitive} {name}": torch.cat([batch[at][part] for batch in found]).cpu().numpy()
                for at, primitive in enumerate(("state", "object"))
                for part, name in enumerate(("z", "z′"))
            }

        write_arrays(result, FINDINGS, projections(manifest, codes), probe_figures(manifest, codes))

    return made_once(workspace, FINDINGS, (digest, library_code("analysis", "models")), make)
