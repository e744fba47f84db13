"""Model selection for `predict`, `export` and `adapt`: the best of the trained runs, on validation alone."""

import logging
from collections import defaultdict
from collections.abc import Callable
from statistics import mean
from typing import NamedTuple

from pipeline.errors import CzslError
from stages.workspace.layout import Run, Workspace

log = logging.getLogger(__name__)


class Wanted(NamedTuple):
    """What the user has fixed."""

    dataset: str
    model: str | None = None
    mode: str | None = None
    seed: int | None = None

    def runs(self, workspace: Workspace, task: str) -> list[Run]:
        """The runs that params.yaml lists, with what is fixed in place of its lists."""
        fixed = {key: value for key, value in self._asdict().items() if value is not None and key != "model"}
        listed = workspace.runs(self.dataset, task, [self.model] if self.model else None)
        return list(dict.fromkeys(run._replace(**fixed) for run in listed))


def best_run(merits: dict[Run, float], measure: str) -> Run:
    """The model and mode with the best mean over seeds, and then its best seed."""
    seeds: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in merits:
        seeds[run.model, run.mode].append(run)
    runs = max(seeds.values(), key=lambda runs: mean(merits[run] for run in runs))
    best = max(runs, key=merits.__getitem__)
    log.info("Using %s of %s: %s %.1f on validation.", best.name, best.dataset, measure, merits[best])
    return best


def finished(runs: list[Run], is_done: Callable[[Run], bool], wanted: Wanted, kind: str) -> list[Run]:
    if done := list(filter(is_done, runs)):
        return done
    name = f"{kind} model '{wanted.model}'" if wanted.model else f"{kind} model"
    raise CzslError(f"'{wanted.dataset}' has no trained {name}. See that params.yaml lists it, and run `dvc repro`.")
