"""The trainings behind a run, for either task: its search, its warm start and its own. Each is done once."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.distributed import SINGLE_PROCESS, ProcessGroup
from pipeline.episodes.variants import Variant
from pipeline.models.registry import episodic_entry
from pipeline.settings.params import CACHED
from pipeline.training.checkpoint import CHECKPOINT, read_metadata
from pipeline.training.search import SEARCH_SEED, Changes, search
from stages.launch import launch, shared_between_commands
from stages.side_by_side import side_by_side
from stages.table import stage_name
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import made_once, place_of
from stages.workspace.stamps import Stamp, stamp_of

log = logging.getLogger(__name__)


def trials_of(workspace: Workspace, run: Run, variant: Variant | None = None) -> list[dict[str, Any]]:
    """The run's search. A few-shot model searches once, at the largest K."""
    settings, trial = workspace.params.for_dataset(run.dataset), run._replace(mode=CACHED, seed=SEARCH_SEED)
    if variant is None:
        candidates = settings.open_world_search(run.entry)
    else:
        candidates = settings.episodic_search(episodic_entry(run.model), variant.meta_learned)
        variant = variant._replace(shots=max(settings.episodes.shots), scored=True)
    return search(run.model, candidates, lambda x: read_metadata(checkpoint_of(workspace, trial, x, variant)).merit)


def checkpoint_of(workspace: Workspace, run: Run, changes: Changes, variant: Variant | None = None) -> Path:
    """`changes` are settings that the search tries or chose."""
    tuning = workspace.params.for_dataset(run.dataset).end_to_end

    def make(result: Path) -> None:
        if run.mode == CACHED:
            return job(workspace, SINGLE_PROCESS, run, variant, changes, None, str(result))
        warm = tuning.warm_start and not (variant and tuning.from_scratch)
        start = str(checkpoint_of(workspace, run._replace(mode=CACHED), changes, variant)) if warm else None
        return launch(workspace, "checkpoints:job", run, variant, changes, start, str(result))

    stamp, part = _key(workspace, run, changes, variant)
    lock = run.mode == CACHED or not shared_between_commands(workspace)
    return made_once(workspace, CHECKPOINT, stamp, make, part, lock)


def checkpoints_of(workspace: Workspace, run: Run, wanted: dict[Variant, Changes]) -> list[Path]:
    """Those of a few-shot model's variants, in their order."""

    def one(variant: Variant) -> Path:
        log.info("%s on %s: %s, K = %d.", run.name, run.dataset, variant.name, variant.shots)
        return checkpoint_of(workspace, run, wanted[variant], variant)

    jobs = {place_of(workspace, CHECKPOINT, *_key(workspace, run, wanted[x], x)): partial(one, x) for x in wanted}
    return side_by_side(workspace, run, jobs, "trainings")


def _key(workspace: Workspace, run: Run, changes: Changes, variant: Variant | None) -> tuple[Stamp, object]:
    part = [changes, variant and variant._replace(scored=False)]
    return stamp_of(workspace, stage_name("train", run.task), run), part


def job(
    workspace: Workspace, group: ProcessGroup, run: Any, variant: Any, changes: Changes, start: str | None, result: str
) -> None:
    """Train in this process. The arguments may have come through JSON."""
    from pipeline.training import few_shot, open_world
    from stages.inputs import open_dataset

    train: Any = partial(few_shot.train_few_shot, variant=Variant(*variant)) if variant else open_world.train_open_world
    warm = (few_shot.TrainedFewShot if variant else open_world.TrainedOpenWorld).load(Path(start)) if start else None
    dataset, _, *model_mode_and_seed = run
    resume = Path(result).with_suffix(".resume")
    trained = train(open_dataset(workspace, dataset), *model_mode_and_seed, changes, warm, resume, group)
    if group.is_main:
        trained.save(Path(result))
