"""train: fit an open-world model, on the cache or end to end."""

import logging
from dataclasses import replace
from pathlib import Path

from pipeline.datasets.manifest import Manifest
from pipeline.features.cache import open_cache
from pipeline.settings.params import CACHED
from pipeline.settings.registry import model_entry
from pipeline.settings.training import Schedule
from pipeline.team import ALONE, Team
from pipeline.training.checkpoint import CHECKPOINT, Card, read_card, read_checkpoint, write_checkpoint
from stages.embed import describe_vectors
from stages.search import SEARCH_SEED, Changes, Search
from stages.workspace.layout import Run, Workspace
from stages.workspace.plugins import plugin_digests
from stages.workspace.scratch import library_code, made_once, skip

log = logging.getLogger(__name__)


def train(workspace: Workspace, run: Run, team: Team = ALONE) -> None:
    manifest = workspace.manifest(run.dataset)
    if reason := manifest.why_no_open_world:
        skip(workspace.models(run), f"{run.name} on {run.dataset}", reason)
        return
    search = team.leaders_value(searched(workspace, run, manifest) if team.leads else Search([]))
    checkpoint = trained_run(workspace, run, manifest, search.best, team)
    if team.leads:
        search.publish(checkpoint, workspace.weights_file(run))
        card = read_card(checkpoint)
        log.info("%s on %s: kept epoch %d of %d.", run.name, run.dataset, card.best_round, len(card.history))


def searched(workspace: Workspace, run: Run, manifest: Manifest) -> Search:
    candidates = workspace.params.for_dataset(run.dataset).open_world_search(model_entry(run.model))
    trial = run._replace(mode=CACHED, seed=SEARCH_SEED)
    return Search.of(run.model, candidates, lambda changes: trained_run(workspace, trial, manifest, changes))


def trained(
    workspace: Workspace, dataset: str, manifest: Manifest, card: Card, head: Path | None = None, team: Team = ALONE
) -> Path:
    """The checkpoint that the card describes. `head` is a cached-feature checkpoint to start from."""

    def make(result: Path, resume: Path) -> None:
        import torch

        from pipeline.training.building import build_model, with_weights
        from pipeline.training.choosing import choose_on_validation, set_choices
        from pipeline.training.loop import fit
        from pipeline.training.progress import as_arrays
        from pipeline.training.sources import passes_over
        from stages.feeding import label_vectors, open_source, pretrained_backbone

        source = open_source(workspace, dataset, manifest, card, model_entry(card.model))
        backbone = pretrained_backbone(workspace, card.recipe) if card.end_to_end else None
        model = build_model(card, backbone, label_vectors(workspace, dataset, card) if card.labels else None)
        if head is not None:
            with_weights(model.get_submodule("head"), read_checkpoint(head)[1], head)
        model.to(source.device).eval()
        if head is None:
            with torch.no_grad():
                model.prepare(passes_over(source, manifest, manifest.indices("train")))
        progress = fit(model, source, manifest, Schedule(**card.schedule), card.seed, resume, team)
        if team.leads:
            done = replace(card, history=progress.history, best_round=progress.best_round)
            if len(manifest.indices("val")):
                done = replace(done, merit=max(progress.merits), chosen=choose_on_validation(model, source, manifest))
            set_choices(model, done.chosen)  # without validation, those of the model that is being refitted
            write_checkpoint(result, done, as_arrays(model.state_dict()))

    code = (library_code("models", "training", "evaluation"), plugin_digests(workspace))
    return made_once(workspace, CHECKPOINT, (card.as_plain(), head and head.name, code, team.size), make, team)


def trained_run(workspace: Workspace, run: Run, manifest: Manifest, changes: Changes, team: Team = ALONE) -> Path:
    settings, entry = workspace.params.for_dataset(run.dataset), model_entry(run.model)
    schedule, options = settings.open_world(run.model, entry, changes)
    card = Card(
        model=run.model,
        seed=run.seed,
        options=options.model_dump(),
        schedule=schedule.model_dump(),
        recipe=open_cache(workspace.features(run.dataset), manifest).recipe,
        manifest=manifest.digest,
        states=manifest.states,
        objects=manifest.objects,
        seen_pairs=manifest.pairs_of("train").tolist(),
        labels=describe_vectors(workspace, run.dataset, manifest) if entry.label_vectors else {},
    )
    if run.mode == CACHED:
        return trained(workspace, run.dataset, manifest, card)
    tuning, head = settings.end_to_end, None
    if tuning.warm_start:
        head = team.leaders_value(trained(workspace, run.dataset, manifest, card) if team.leads else None)
    schedule = schedule.model_copy(update={"epochs": tuning.epochs, "batch_size": tuning.batch_size})
    card = replace(card, schedule=schedule.model_dump(), end_to_end=tuning.model_dump(), recipe=card.recipe.exact())
    return trained(workspace, run.dataset, manifest, card, head, team)
