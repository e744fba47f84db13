"""train, for the few-shot task: a checkpoint for each variant of a model at each K."""

from pipeline.data.episodes import NoEpisodesError, make_samplers
from pipeline.models.variants import Variant
from pipeline.training.checkpoint import CHECKPOINT
from pipeline.training.params import ADAPTERS
from stages.dvc.checkpoints import checkpoint_of, trials_of
from stages.workspace.freshness import checked_stamp
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import publish, skip

# Table 3 of the paper, as the option of MetaCGL that each variant switches off.
ABLATIONS = {"w/o G": "graph", "w/o M": "correlation_map", "w/o BO": "bilevel", "w/o CM": "mixup"}
ABLATED_MODEL, ABLATED_SHOTS = "metacgl", 5


def train_episodic(workspace: Workspace, run: Run) -> None:
    stamp = checked_stamp(workspace, "train-episodic", run)
    if reason := why_skipped(workspace, run):
        skip(workspace, "train-episodic", run, reason, stamp)
        return
    for variant in workspace.variants(run):
        trials = trials_of(workspace, run, variant)
        checkpoint = checkpoint_of(workspace, run, trials, variant)
        publish(checkpoint, CHECKPOINT, workspace.weights_file(run, variant.file_stem), stamp, search=trials)


def ablations_of(workspace: Workspace, run: Run) -> list[Variant]:
    """Return MetaCGL's ablations, at K = 5 or, if params.yaml does not list 5, at the largest K."""
    all_shots = workspace.settings(run.dataset).episodes.shots
    shots = ABLATED_SHOTS if ABLATED_SHOTS in all_shots else max(all_shots)
    return [Variant(name, shots, True, option) for name, option in ABLATIONS.items() if run.model == ABLATED_MODEL]


def why_skipped(workspace: Workspace, run: Run) -> str | None:
    """Return why the run cannot be made, or None if it can."""
    if run.mode == ADAPTERS:
        return "The mode `adapters` is for open-world models only."
    try:
        make_samplers(workspace.manifest(run.dataset), workspace.settings(run.dataset).episodes)
    except NoEpisodesError as error:
        return str(error)
    return None
