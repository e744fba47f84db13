"""train, for the few-shot task: a checkpoint for each variant of a model at each K."""

import logging

from pipeline.episodes.sampler import NoEpisodesError, make_samplers
from pipeline.training.checkpoint import CHECKPOINT
from pipeline.training.search import best_settings
from stages.checkpoints import checkpoint_of, trials_of
from stages.workspace.freshness import begin
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import publish, skip

log = logging.getLogger(__name__)


def train_episodic(workspace: Workspace, run: Run, team: object = None) -> None:
    stamp = begin(workspace, "train-episodic", run)
    if reason := why_skipped(workspace, run):
        skip(workspace.models(run), run, reason, stamp)
        return
    for variant in workspace.variants(run):
        log.info("%s on %s: %s, K = %d.", run.name, run.dataset, variant.name, variant.shots)
        checkpoint = checkpoint_of(workspace, run, best_settings(trials := trials_of(workspace, run, variant)), variant)
        publish(checkpoint, CHECKPOINT, workspace.weights_file(run, variant.file_stem), stamp, search=trials)


def why_skipped(workspace: Workspace, run: Run) -> str | None:
    try:
        make_samplers(workspace.manifest(run.dataset), workspace.params.for_dataset(run.dataset).episodes)
    except NoEpisodesError as error:
        return str(error)
    return None
