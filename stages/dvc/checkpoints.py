"""The trainings behind a run, for either task: its search, its warm start and its own. Each is done only once."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.core.distributed import SINGLE_PROCESS, ProcessGroup, under_torchrun
from pipeline.models.registry import episodic_entry
from pipeline.models.variants import Variant
from pipeline.training.checkpoint import CHECKPOINT, read_metadata
from pipeline.training.params import CACHED, END_TO_END
from pipeline.training.search import SEARCH_SEED, Changes, search, train_chosen
from stages.dvc.launch import launch
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import made_once
from stages.workspace.stage_table import stage_name
from stages.workspace.stamps import stamp_of

log = logging.getLogger(__name__)

Trials = list[dict[str, Any]]


def trials_of(workspace: Workspace, run: Run, variant: Variant | None = None) -> Trials:
    """Return the trials of the run's search. A few-shot model searches once, at the largest K."""
    settings = workspace.settings(run.dataset)
    if variant is None:
        candidates = settings.open_world_search(run.entry)
    else:
        candidates = settings.episodic_search(episodic_entry(run.model), variant.meta_learned)
        variant = variant._replace(shots=max(settings.episodes.shots), scored=True)
    train = partial(_train_once, workspace, run, variant, CACHED, SEARCH_SEED)
    return search(run.model, candidates, lambda changes: read_metadata(train(changes, None)).merit)


def checkpoint_of(workspace: Workspace, run: Run, trials: Trials, variant: Variant | None = None) -> Path:
    """Return the run's checkpoint in the scratch folder, trained with the settings that won the trials."""
    tuning = workspace.settings(run.dataset).end_to_end
    warm_start = tuning.warm_start and not (variant and tuning.from_scratch)
    if variant:
        log.info("%s on %s: %s, K = %d.", run.name, run.dataset, variant.name, variant.shots)
    checkpoint, _ = train_chosen(partial(_train_once, workspace, run, variant), trials, run.mode, run.seed, warm_start)
    return checkpoint


def _train_once(
    workspace: Workspace, run: Run, variant: Variant | None, mode: str, seed: int, changes: Changes, start: Path | None
) -> Path:
    run = run._replace(mode=mode, seed=seed)

    def make(result: Path) -> None:
        arguments = run, variant, changes, str(start) if start else None, str(result)
        if mode == END_TO_END:
            launch(workspace, "checkpoints:train_here", *arguments)
        else:
            train_here(workspace, SINGLE_PROCESS, *arguments)

    stamp = stamp_of(workspace, stage_name("train", run.task), run)
    part = [changes, variant._replace(scored=False) if variant else None]
    # Under the user's own torchrun, and on several machines, other commands take part in this training.
    is_shared = mode == END_TO_END and (under_torchrun() or workspace.params.distributed.machines > 1)
    return made_once(workspace, CHECKPOINT, stamp, make, part, lock=not is_shared)


def train_here(
    workspace: Workspace, group: ProcessGroup, run: Any, variant: Any, changes: Changes, start: str | None, result: str
) -> None:
    """Train in this process. The arguments may have come through JSON, so `run` and `variant` may be lists."""
    from pipeline.training import few_shot, open_world
    from stages.dvc.inputs import open_dataset

    run, resume = Run(*run), Path(result).with_suffix(".resume")
    train: Any = partial(few_shot.train_few_shot, variant=Variant(*variant)) if variant else open_world.train_open_world
    kind = few_shot.TrainedFewShot if variant else open_world.TrainedOpenWorld
    warm_start = kind.load(Path(start)) if start else None
    data = open_dataset(workspace, run.dataset)
    trained = train(data, run.model, run.mode, run.seed, changes, warm_start, resume, group)
    if group.is_main:
        trained.save(Path(result))
