"""infer: store an open-world model's scores on val and test. For SAD-SP, its three parts before γ blends them."""

from pathlib import Path

from pipeline.evaluation.scores import EVALUATED_SPLITS, SCORES, write_scores
from pipeline.settings.registry import model_entry
from pipeline.storage.digests import file_digest
from pipeline.training.checkpoint import read_card, read_checkpoint
from stages.workspace.freshness import require_current
from stages.workspace.layout import Run, Workspace
from stages.workspace.plugins import plugin_digests
from stages.workspace.scratch import library_code, made_once, publish, skip


def infer(workspace: Workspace, run: Run) -> None:
    manifest = workspace.manifest(run.dataset)
    if reason := manifest.why_no_open_world:
        skip(workspace.scores(run), f"{run.name} on {run.dataset}", reason)
        return
    checkpoint = workspace.weights_file(run)
    card = read_card(checkpoint)
    require_current(workspace, run, manifest, card)
    weights_digest = file_digest(checkpoint)

    def make(result: Path, _: Path) -> None:
        from pipeline.training.building import build_model, with_weights
        from pipeline.training.inference import score_split
        from stages.feeding import open_source

        source = open_source(workspace, run.dataset, manifest, card, model_entry(run.model))
        model = with_weights(build_model(card), read_checkpoint(checkpoint)[1], checkpoint).to(source.device)
        splits = {split: score_split(model, source, manifest, split) for split in EVALUATED_SPLITS}
        write_scores(result, splits, {"card": card.as_plain(), "checkpoint": weights_digest})

    inputs = (weights_digest, library_code("models", "training", "evaluation"), plugin_digests(workspace))
    publish(made_once(workspace, SCORES, inputs, make), workspace.scores_file(run))
