"""train, for the few-shot task: a checkpoint for each variant of a model at each K."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pipeline.datasets.manifest import Manifest
from pipeline.episodes.sampler import NoEpisodesError, make_samplers
from pipeline.features.cache import open_cache
from pipeline.features.recipe import Recipe
from pipeline.settings.episodic import MetaSchedule
from pipeline.settings.params import CACHED
from pipeline.settings.registry import episodic_entry
from pipeline.team import ALONE, Team
from pipeline.training.checkpoint import CHECKPOINT, Card, read_checkpoint, write_checkpoint
from stages.embed import describe_vectors
from stages.search import SEARCH_SEED, Changes, Search
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import library_code, made_once, skip

if TYPE_CHECKING:
    from pipeline.training.bilevel import EpisodicData

log = logging.getLogger(__name__)

EPISODIC_CODE = ("models", "training", "episodes")


class Variant(NamedTuple):
    """`switched_off` names an option that an ablation sets to false."""

    name: str
    shots: int
    meta_learned: bool = True
    switched_off: str | None = None

    @property
    def file_stem(self) -> str:
        return f"{self.name}-k{self.shots}"


def train_episodic(workspace: Workspace, run: Run, team: Team = ALONE) -> None:
    manifest = workspace.manifest(run.dataset)
    if reason := why_skipped(workspace, run, manifest):
        skip(workspace.models(run), f"{run.name} on {run.dataset}", reason)
        return
    for variant in variants(workspace, run):
        search = team.leaders_value(searched(workspace, run, manifest, variant) if team.leads else Search([]))
        checkpoint = trained_variant(workspace, run, manifest, variant, search.best, team)
        if team.leads:
            search.publish(checkpoint, workspace.weights_file(run, variant.file_stem))


def searched(workspace: Workspace, run: Run, manifest: Manifest, variant: Variant) -> Search:
    """One search, at the largest K, serves every K."""
    settings, trial = workspace.params.for_dataset(run.dataset), run._replace(mode=CACHED, seed=SEARCH_SEED)
    candidates = settings.episodic_search(episodic_entry(run.model), variant.meta_learned)
    largest = variant._replace(shots=max(settings.episodes.shots))
    return Search.of(
        run.model, candidates, lambda changes: trained_variant(workspace, trial, manifest, largest, changes)
    )


def why_skipped(workspace: Workspace, run: Run, manifest: Manifest) -> str | None:
    try:
        make_samplers(manifest, workspace.params.for_dataset(run.dataset).episodes)
    except NoEpisodesError as error:
        return str(error)
    return None


def variants(workspace: Workspace, run: Run) -> list[Variant]:
    entry = episodic_entry(run.model)
    kinds = [("full", not entry.baseline), *([("maml", True)] if entry.baseline and entry.maml else [])]
    all_shots = workspace.params.for_dataset(run.dataset).episodes.shots
    return [Variant(name, shots, meta_learned) for shots in sorted(set(all_shots)) for name, meta_learned in kinds]


def trained_variant(
    workspace: Workspace, run: Run, manifest: Manifest, variant: Variant, changes: Changes, team: Team = ALONE
) -> Path:
    card, head = _card(workspace, run, manifest, variant, changes), None
    in_search = bool(changes) and variant.shots == max(workspace.params.for_dataset(run.dataset).episodes.shots)
    if card.end_to_end and card.end_to_end["warm_start"] and card.recipe.backbone != "conv4":
        cached = run._replace(mode=CACHED)
        head = team.leaders_value(
            trained_variant(workspace, cached, manifest, variant, changes) if team.leads else None
        )

    def make(result: Path, resume: Path) -> None:
        import torch

        from pipeline.training.bilevel import meta_train, validation_figures
        from pipeline.training.building import build_episodic_model, with_weights
        from pipeline.training.progress import as_arrays
        from pipeline.training.sources import passes_over
        from stages.feeding import pretrained_backbone

        pretrained = card.end_to_end is not None and card.recipe.backbone != "conv4"
        data = episodic_data(workspace, run.dataset, manifest, card)
        model = build_episodic_model(card, pretrained_backbone(workspace, card.recipe) if pretrained else None)
        if head is not None:
            with_weights(model.get_submodule("head"), read_checkpoint(head)[1], head)
        done, schedule, model = card, MetaSchedule(**card.schedule), model.to(data.source.device)
        if head is None:
            with torch.no_grad():
                model.eval().prepare(
                    passes_over(data.source, manifest, manifest.episodic_indices("train")), data.labels
                )
        if card.meta_learned:
            progress = meta_train(model, data, variant.shots, schedule, card.seed, resume, team)
            done = replace(card, history=progress.history, best_round=progress.best_round, merit=max(progress.merits))
        elif in_search and card.end_to_end is None:
            done = replace(card, merit=validation_figures(model, data, variant.shots, schedule, False)["HM"].value)
        if team.leads:
            write_checkpoint(result, done, as_arrays(model.state_dict()))

    log.info("%s on %s: %s, K = %d.", run.name, run.dataset, variant.name, variant.shots)
    episodes = workspace.params.for_dataset(run.dataset).episodes.model_dump(exclude={"test_episodes"})
    inputs = (
        card.as_plain(),
        episodes,
        head and head.name,
        in_search and not card.meta_learned,
        library_code(*EPISODIC_CODE),
        team.size,
    )
    return made_once(workspace, CHECKPOINT, inputs, make, team)


def episodic_data(workspace: Workspace, dataset: str, manifest: Manifest, card: Card) -> "EpisodicData":
    from pipeline.models.base import Vocabulary
    from pipeline.training.bilevel import EpisodicData
    from stages.feeding import label_vectors, open_source

    settings = workspace.params.for_dataset(dataset).episodes
    source = open_source(workspace, dataset, manifest, card, episodic_entry(card.model))
    labels = Vocabulary(*(vectors.to(source.device) for vectors in label_vectors(workspace, dataset, card)))
    return EpisodicData(source, labels, make_samplers(manifest, settings), settings)


def _card(workspace: Workspace, run: Run, manifest: Manifest, variant: Variant, changes: Changes) -> Card:
    settings = workspace.params.for_dataset(run.dataset)
    schedule, options = settings.episodic(run.model, episodic_entry(run.model), changes)
    tuning = None if run.mode == CACHED else settings.end_to_end
    if tuning is not None and tuning.episodic_backbone == "conv4":
        recipe = Recipe.conv4(tuning.conv4_size)
    else:
        recipe = open_cache(workspace.features(run.dataset), manifest).recipe
    return Card(
        model=run.model,
        seed=run.seed,
        options=options.model_dump() | ({variant.switched_off: False} if variant.switched_off else {}),
        schedule=schedule.model_dump(),
        recipe=recipe if tuning is None else recipe.exact(),
        manifest=manifest.digest,
        end_to_end=None if tuning is None else tuning.model_dump(),
        variant=variant.name,
        shots=variant.shots,
        labels=describe_vectors(workspace, run.dataset, manifest),
        meta_learned=variant.meta_learned,
    )
