"""A workspace's best trained model, finished for `predict --dataset` and for `export`."""

import logging
from pathlib import Path
from typing import Any

from pipeline.core.errors import CzslError
from pipeline.core.schema import Attribute, Schema
from pipeline.core.settings.data import Columns
from pipeline.core.storage.arrays import read_arrays, write_arrays
from pipeline.core.storage.code import code_digests
from pipeline.core.storage.formats import Format
from pipeline.data.audit import Audit
from pipeline.data.splits.copies import group_names
from pipeline.runtime.familiarity import Familiarity
from pipeline.runtime.saved_model import SavedModel
from pipeline.training import open_world
from pipeline.training.building import TrainedModel
from pipeline.training.checkpoint import CHECKPOINT, CheckpointMetadata, read_metadata
from pipeline.training.params import CACHED
from pipeline.training.tagging.exporting import MeasuredModel, finished_model
from pipeline.training.tagging.familiarity import familiarity_of
from pipeline.training.tagging.from_splits import completed_from_splits
from stages.dvc.checkpoints import checkpoint_of
from stages.dvc.download import require_current_manifest
from stages.dvc.evaluate import best_open_world_run, gamma_of, open_evaluator
from stages.dvc.inputs import open_dataset
from stages.dvc.model_selection import RunFilter
from stages.workspace.layout import Run, Workspace
from stages.workspace.opening import open_workspace
from stages.workspace.scratch import made_once
from stages.workspace.stamps import stamp_of

log = logging.getLogger(__name__)

FAMILIARITY = Format("model of familiar photos", 1, "It is made again.")


def model_to_tag_with(run_options: dict[str, Any], device: str | None) -> tuple[Workspace, SavedModel]:
    """Return the current workspace, and the wanted run's model."""
    wanted = RunFilter(**run_options)
    workspace = open_workspace(wanted.dataset, device)
    require_current_manifest(workspace, wanted.dataset, refuse=False)
    return workspace, workspace_model(workspace, wanted)


def workspace_model(workspace: Workspace, wanted: RunFilter, refit: bool = False) -> SavedModel:
    """Return the best of the wanted runs, with a head for each of the dataset's state attributes."""
    datasets = [wanted.dataset, *workspace.params.joining(wanted.dataset)]
    if len(datasets) > 1:  # they must share a backbone
        wanted = wanted._replace(mode=wanted.mode or CACHED)
    runs = [_best_run(workspace, wanted._replace(dataset=name)) for name in datasets]
    models = [_measured(workspace, run, refit) for run in runs]
    workspace.store_folder(models[0].trained.metadata.recipe)  # the backbone's graph may still be in .scratch
    familiarity = _familiarity(workspace, runs[0], models[0].trained, refit)
    schema = _schema(workspace, datasets, [model.trained.metadata for model in models])
    opened = [open_dataset(workspace, name) for name in datasets]
    return completed_from_splits(finished_model(schema, models, opened[0], familiarity), opened, refit)


def _best_run(workspace: Workspace, wanted: RunFilter) -> Run:
    reason = workspace.manifest(wanted.dataset).why_no_open_world
    if reason:
        raise CzslError(f"'{wanted.dataset}' has no model to tag with. {reason} Add photos, or use `czsl-stage adapt`.")
    return best_open_world_run(workspace, wanted)


def _measured(workspace: Workspace, run: Run, refit: bool) -> MeasuredModel:
    trained = open_world.TrainedOpenWorld.load(workspace.weights_file(run))
    if refit:
        photos = f"{len(workspace.manifest(run.dataset).rows):,}"
        log.info("Training again on all %s photos, for %d epochs.", photos, trained.metadata.best_round)
        trained = _refitted(workspace, run, trained.metadata)
    evaluator, _ = open_evaluator(workspace, run)
    return MeasuredModel.on_splits(trained, evaluator, gamma_of(workspace, run))


def _schema(workspace: Workspace, datasets: list[str], cards: list[CheckpointMetadata]) -> Schema:
    """Return the models' labels under their columns' names or, if an audit is missing, under the datasets'."""
    names = [*datasets, "object"]
    if all(workspace.audit(dataset).exists() for dataset in datasets):
        columns = [Audit.read(workspace.audit(dataset)).columns for dataset in datasets]
        names = [*(own[0] for own in columns), columns[0][-1]]
    labels = [*(card.states for card in cards), cards[0].objects]
    source = workspace.params.sources.get(datasets[0])
    named = source.columns if source else Columns()
    return Schema(list(map(Attribute, names, labels)), named.image or "", named.group or "")


def _familiarity(workspace: Workspace, run: Run, trained: TrainedModel, refit: bool) -> Familiarity | None:
    """Return the model of familiar photos, or None if the features or the photos are not at hand."""

    def make(result: Path) -> None:
        data = open_dataset(workspace, run.dataset)
        fitted = familiarity_of(data, group_names(data.manifest.rows), trained, refit)
        write_arrays(result, FAMILIARITY, vars(fitted) if fitted else {}, {})

    try:
        part = [refit, trained.metadata.as_plain(), code_digests([familiarity_of.__module__])]
        made = made_once(workspace, FAMILIARITY, stamp_of(workspace, "train", run), make, part, quiet=True)
    except (CzslError, OSError) as error:
        log.warning("No photo will be marked as unfamiliar: %s", error)
        return None
    arrays, _ = read_arrays(made, FAMILIARITY)
    return Familiarity(**arrays) if arrays else None


def _refitted(workspace: Workspace, run: Run, metadata: CheckpointMetadata) -> open_world.TrainedOpenWorld:
    def make(result: Path) -> None:
        start, cached = None, run._replace(mode=CACHED)
        if metadata.end_to_end and metadata.end_to_end["warm_start"]:
            first = checkpoint_of(workspace, cached, metadata.search)
            start = _refitted(workspace, cached, read_metadata(first))
        data = open_dataset(workspace, run.dataset)
        if metadata.adapters:
            data = open_world.TrainedOpenWorld.load(workspace.weights_file(run)).dataset(data)
        open_world.refit(data, metadata, start, result.with_suffix(".resume")).save(result)

    result = made_once(workspace, CHECKPOINT, stamp_of(workspace, "train", run), make, ["refit", metadata.as_plain()])
    return open_world.TrainedOpenWorld.load(result)
