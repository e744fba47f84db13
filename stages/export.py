"""export: gather a trained model, its backbone and its validation curve into one folder."""

import logging
from pathlib import Path

from pipeline.errors import CzslError
from pipeline.evaluation.blend import Blend
from pipeline.settings.params import CACHED
from pipeline.tagging.export import Export, require_replaceable
from pipeline.training import open_world
from pipeline.training.checkpoint import CHECKPOINT, CheckpointMetadata, read_metadata
from pipeline.training.search import best_settings
from stages.checkpoints import checkpoint_of
from stages.download import require_current_manifest
from stages.evaluate import open_evaluator
from stages.inputs import open_dataset
from stages.model_selection import RunFilter, best_run, scored_runs
from stages.table import OPEN_WORLD
from stages.workspace.layout import Run, Workspace
from stages.workspace.ownership import require_unmanaged
from stages.workspace.scratch import made_once
from stages.workspace.stamps import stamp_of

log = logging.getLogger(__name__)


def export(workspace: Workspace, wanted: RunFilter, folder: Path, refit: bool) -> None:
    require_replaceable(folder)
    require_unmanaged(workspace, [] if folder.resolve().is_relative_to(workspace.reports.resolve()) else [folder])
    require_current_manifest(workspace, wanted.dataset)
    make_export(workspace, wanted, refit).write(folder)
    log.info("Exported to %s. Tag photos with `czsl-stage predict --from %s PATH`.", folder, folder)


def make_export(workspace: Workspace, wanted: RunFilter, refit: bool = False) -> Export:
    data = open_dataset(workspace, wanted.dataset)
    if reason := data.manifest.why_no_open_world:
        raise CzslError(f"'{wanted.dataset}' has no model to tag with. {reason} Add photos, or use `czsl-stage adapt`.")
    runs, blend = scored_runs(workspace, wanted, OPEN_WORLD), Blend.of(data.params.gamma2, data.params.gamma3)
    on_val = {run: open_evaluator(workspace, run)[0].evaluation("val", blend) for run in runs}
    measure = "accuracy" if on_val[runs[0]].metrics()["AUC"] is None else "AUC"
    run = best_run({run: evaluation.validation_score() for run, evaluation in on_val.items()}, measure)
    trained = open_world.TrainedOpenWorld.load(workspace.weights_file(run))
    if refit:
        photos, epochs = f"{len(data.manifest.rows):,}", trained.metadata.best_round
        log.info("Training again on all %s photos, for %d epochs.", photos, epochs)
        trained = _refitted(workspace, run, trained.metadata)
    return Export.of(trained, data, open_evaluator(workspace, run)[0], refit)


def _refitted(workspace: Workspace, run: Run, metadata: CheckpointMetadata) -> open_world.TrainedOpenWorld:
    def make(result: Path) -> None:
        start, cached = None, run._replace(mode=CACHED)
        if metadata.end_to_end and metadata.end_to_end["warm_start"]:
            first = checkpoint_of(workspace, cached, best_settings(metadata.search))
            start = _refitted(workspace, cached, read_metadata(first))
        data = open_dataset(workspace, run.dataset)
        open_world.refit(data, metadata, start, result.with_suffix(".resume")).save(result)

    result = made_once(workspace, CHECKPOINT, stamp_of(workspace, "train", run), make, ["refit", metadata.as_plain()])
    return open_world.TrainedOpenWorld.load(result)
