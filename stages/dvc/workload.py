"""Say how many trainings params.yaml asks for, before they start."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator

from pipeline.core.errors import CzslError, counted
from pipeline.core.settings.data import BENCHMARKS, EPISODIC_BENCHMARKS
from pipeline.models.registry import episodic_entry
from pipeline.models.variants import Variant
from pipeline.training.params import ADAPTERS, CACHED, END_TO_END
from pipeline.training.search import SEARCH_SEED
from stages.dvc.train_episodic import ablations_of
from stages.workspace.layout import Run, Workspace
from stages.workspace.stage_table import EPISODIC, OPEN_WORLD

log = logging.getLogger(__name__)


def announce_trainings(workspace: Workspace) -> None:
    counts = Counter((run.task, run.mode) for run, *_ in trainings(workspace))
    kinds = [
        f"{counts[task, mode]:,} {'few-shot' if task == EPISODIC else task} {how}"
        for mode, how in ((CACHED, "on cached features"), (ADAPTERS, "with adapters"), (END_TO_END, "end to end"))
        for task in (OPEN_WORLD, EPISODIC)
        if counts[task, mode]
    ]
    if kinds:
        total = counted(counts.total(), "training")
        log.info("params.yaml asks for up to %s: %s. Those that are done are not repeated.", total, ", ".join(kinds))


def trainings(workspace: Workspace) -> set[tuple[Run, Variant | None, int]]:
    """Return each run, with its ablations, warm starts and search trials. The number tells a search's trials apart."""
    pairs = itertools.product(workspace.params.datasets, (OPEN_WORLD, EPISODIC))
    runs = [run for pair in pairs if _may_take_part(workspace, *pair) for run in workspace.runs(*pair)]
    return {training for run in runs for training in _trainings_of(workspace, run)}


def _may_take_part(workspace: Workspace, dataset: str, task: str) -> bool:
    if dataset in BENCHMARKS:
        return (dataset in EPISODIC_BENCHMARKS) == (task == EPISODIC)
    try:
        return workspace.takes_part(dataset, task)
    except CzslError:  # it has not been read yet
        return True


def _trainings_of(workspace: Workspace, run: Run) -> Iterator[tuple[Run, Variant | None, int]]:
    """Yield the run's trainings. Trial 0 stands for a search's winner, which is also the cached run of its seed."""
    if run.task == EPISODIC and run.mode == ADAPTERS:  # it is skipped
        return
    settings = workspace.settings(run.dataset)
    variants: list[Variant | None] = [None]
    searched: list[Variant | None] = [None]
    trials = len(settings.open_world_search(run.entry))
    if run.task == EPISODIC:
        meta_learned = [variant for variant in workspace.variants(run) if variant.meta_learned]  # no other trains
        variants = [*meta_learned, *ablations_of(workspace, run)]
        searched = [variant._replace(shots=max(settings.episodes.shots)) for variant in meta_learned]
        trials = len(settings.episodic_search(episodic_entry(run.model), True))
    for variant in variants:
        yield run, variant, 0
        starts_warm = settings.end_to_end.warm_start and not (variant and settings.end_to_end.from_scratch)
        if starts_warm or run.mode == ADAPTERS:
            yield run._replace(mode=CACHED), variant, 0
    yield from itertools.product([run._replace(mode=CACHED, seed=SEARCH_SEED)], searched, range(trials))
