"""Choose settings on validation: every model tries the same values, on the cache, from one seed."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.errors import CzslError, DivergedError
from pipeline.training.checkpoint import best_settings, read_card, read_checkpoint, write_checkpoint
from stages.workspace.scratch import publish

log = logging.getLogger(__name__)

# The same for every run, so that a model's seeds share one search.
SEARCH_SEED = 0
Changes = dict[str, Any]


@dataclass(frozen=True)
class Search:
    """Each trial holds its `settings` and its validation `merit`, which is None if it diverged."""

    trials: list[dict[str, Any]]

    @classmethod
    def of(cls, name: str, candidates: list[Changes], train: Callable[[Changes], Path]) -> "Search":
        """`train` gives the checkpoint of those settings."""
        trials = []
        for changes in candidates:
            try:
                merit = read_card(train(changes)).merit
            except DivergedError:
                merit = None
            log.info("%s with %s: %s.", name, changes, "diverged" if merit is None else f"{merit:.2f} on validation")
            trials.append({"settings": changes, "merit": merit})
        if trials and all(trial["merit"] is None for trial in trials):
            raise CzslError(f"{name} diverged with every value of its search. List lower ones in params.yaml.")
        return cls(trials)

    @property
    def best(self) -> Changes:
        return best_settings(self.trials)

    def publish(self, checkpoint: Path, output: Path) -> None:
        """Copy the checkpoint, with the record of how its settings were chosen."""
        if not self.trials:
            publish(checkpoint, output)
            return
        card, weights = read_checkpoint(checkpoint)
        write_checkpoint(output, replace(card, search=self.trials), weights)
