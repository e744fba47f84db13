"""The path that every training takes: a search, a warm start, and the run itself.

In a search every model tries the same values, on the cache and from one seed.
"""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from pipeline.core.errors import CzslError, DivergedError
from pipeline.training.params import ADAPTERS, CACHED, END_TO_END, Changes

log = logging.getLogger(__name__)

# The same for every run, so that a model's seeds share one search.
SEARCH_SEED = 0
# A trained model, or the file that holds it.
Trained = TypeVar("Trained")


def search(name: str, candidates: list[Changes], validation_score: Callable[[Changes], Any]) -> list[dict[str, Any]]:
    """Try each candidate. Return its `settings`, and its score as `merit`, which is None if it diverged."""
    trials = []
    for changes in candidates:
        try:
            score = validation_score(changes)
        except DivergedError:
            score = None
        log.info("%s with %s %s.", name, changes, "diverged" if score is None else f"scored {score:.2f} on validation")
        trials.append({"settings": changes, "merit": score})
    if trials and all(trial["merit"] is None for trial in trials):
        raise CzslError(f"{name} diverged with every value of its search. List lower values under `search`.")
    return trials


def best_settings(trials: list[dict[str, Any]]) -> Changes:
    """Return the settings that won a search. Among equals it is the first."""
    finished = [trial for trial in trials if trial["merit"] is not None]
    return max(finished, key=lambda trial: trial["merit"])["settings"] if finished else {}


def train_chosen(
    train: Callable[[str, int, Changes, Trained | None], Trained],
    trials: list[dict[str, Any]],
    mode: str,
    seed: int,
    warm_start: bool,
) -> tuple[Trained, Trained | None]:
    """Train with the settings that won the trials, by calling `train(mode, seed, changes, start)`.

    Returns the model and its start. With `warm_start`, a run that is end to end starts from the model on the cache.
    A run with adapters is always given that model, to compare itself with.
    """
    changes = best_settings(trials)
    needs_start = mode == ADAPTERS or (mode == END_TO_END and warm_start)
    start = train(CACHED, seed, changes, None) if needs_start else None
    return train(mode, seed, changes, start), start
