"""infer, evaluate and ablate, for the few-shot task."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pipeline.datasets.manifest import Manifest
from pipeline.episodes.metrics import OUTCOMES, summarise
from pipeline.evaluation.results import Figure, RunResults, as_columns
from pipeline.evaluation.scores import EVALUATED_SPLITS
from pipeline.settings.episodic import MetaSchedule
from pipeline.settings.registry import episodic_entry
from pipeline.storage.arrays import read_arrays, write_arrays
from pipeline.storage.digests import file_digest
from pipeline.storage.formats import Format
from pipeline.training.checkpoint import Card, read_card, read_checkpoint
from stages.train_episodic import (
    EPISODIC_CODE,
    Variant,
    episodic_data,
    searched,
    trained_variant,
    variants,
    why_skipped,
)
from stages.workspace.freshness import require_current, require_same_data
from stages.workspace.layout import EPISODIC, Run, Workspace
from stages.workspace.scratch import library_code, made_once, publish, skip

EPISODE_OUTCOMES = Format("file of episode outcomes", 1, "Run `czsl-stage infer`, or `dvc repro`, to make it again.")
# Table 3 of the paper, as the option of MetaCGL that each variant switches off.
ABLATIONS = {"w/o G": "graph", "w/o M": "correlation_map", "w/o BO": "bilevel", "w/o CM": "mixup"}
ABLATED_MODEL, ABLATED_SHOTS = "metacgl", 5


def infer_episodic(workspace: Workspace, run: Run) -> None:
    """Store what happened in each val and test episode."""
    manifest = workspace.manifest(run.dataset)
    if reason := why_skipped(workspace, run, manifest):
        skip(workspace.scores(run), f"{run.name} on {run.dataset}", reason)
        return
    for variant in variants(workspace, run):
        outcomes = _outcomes(workspace, run, manifest, workspace.weights_file(run, variant.file_stem))
        publish(outcomes, workspace.scores_file(run, variant.file_stem))


def evaluate_episodic(workspace: Workspace, run: Run) -> None:
    files = (workspace.scores_file(run, variant.file_stem) for variant in variants(workspace, run))
    _write_results(workspace, run, workspace.manifest(run.dataset), "evaluate", files)


def ablate_episodic(workspace: Workspace, run: Run) -> None:
    """Retrain MetaCGL without each of its parts, at K = 5, or at the largest K if 5 is not among them."""
    manifest, all_shots = workspace.manifest(run.dataset), workspace.params.for_dataset(run.dataset).episodes.shots
    shots = ABLATED_SHOTS if ABLATED_SHOTS in all_shots else max(all_shots)
    ablations = [Variant(name, shots, True, option) for name, option in ABLATIONS.items() if run.model == ABLATED_MODEL]

    def outcomes(variant: Variant) -> Path:
        changes = searched(workspace, run, manifest, Variant("full", shots)).best
        return _outcomes(workspace, run, manifest, trained_variant(workspace, run, manifest, variant, changes))

    _write_results(workspace, run, manifest, "ablate", map(outcomes, ablations))


def _outcomes(workspace: Workspace, run: Run, manifest: Manifest, checkpoint: Path) -> Path:
    card = read_card(checkpoint)
    require_current(workspace, run, manifest, card)

    def make(result: Path, _: Path) -> None:
        from pipeline.training.bilevel import run_episodes
        from pipeline.training.building import build_episodic_model, with_weights

        data, schedule = episodic_data(workspace, run.dataset, manifest, card), MetaSchedule(**card.schedule)
        model = with_weights(build_episodic_model(card), read_checkpoint(checkpoint)[1], checkpoint).to(
            data.source.device
        )
        assert card.shots is not None
        outcomes = {
            split: run_episodes(model, data, data.fixed_episodes(split, card.shots), schedule, card.meta_learned)
            for split in EVALUATED_SPLITS
        }
        write_arrays(result, EPISODE_OUTCOMES, outcomes, {"card": card.as_plain(), "columns": OUTCOMES})

    episodes = workspace.params.for_dataset(run.dataset).episodes.model_dump()
    return made_once(
        workspace, EPISODE_OUTCOMES, (file_digest(checkpoint), episodes, library_code(*EPISODIC_CODE)), make
    )


def _write_results(workspace: Workspace, run: Run, manifest: Manifest, stage: str, files: Iterable[Path]) -> None:
    """`files` is not read for a dataset that sits the task out."""
    title, reason = episodic_entry(run.model).title, why_skipped(workspace, run, manifest)
    results = RunResults(run.dataset, run.model, run.mode, run.seed, title, "", manifest.digest, skipped=reason)
    for path in () if reason else files:
        outcomes, about = read_arrays(path, EPISODE_OUTCOMES)
        card = Card.from_plain(about["card"])
        require_same_data(path, run, manifest, card.manifest)
        results = replace(results, backbone=card.recipe.title)
        results.figures.extend(
            Figure(EPISODIC, card.variant, split, metric, value, ci95, card.shots)
            for split in EVALUATED_SPLITS
            for metric, (value, ci95) in summarise(outcomes[split]).items()
        )
        if card.search:
            results.searches[card.variant] = card.search
        if card.history:
            results.curves[f"{card.variant}, K = {card.shots}"] = as_columns(card.history)
    results.write(workspace.results(run, stage))
