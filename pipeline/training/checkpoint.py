"""Trained weights, with all that is needed to build their model again."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeline.features.recipe import Recipe
from pipeline.storage.arrays import Arrays, read_about, read_arrays, write_arrays
from pipeline.storage.formats import Format

CHECKPOINT = Format("checkpoint", 1, "Run `czsl-stage train`, or `dvc repro`, to make it again.")


@dataclass(frozen=True)
class Card:
    """What a checkpoint is. `end_to_end` holds those settings if the weights include a backbone.

    An open-world model has a vocabulary and seen pairs; a few-shot one has a variant and shots. `labels` describes
    the label vectors, if it read any. `merit` is its best validation figure, `chosen` holds the buffers that validation
    set, and `search` the trials that its settings won.
    """

    model: str
    seed: int
    options: dict[str, Any]
    schedule: dict[str, Any]
    recipe: Recipe
    manifest: str
    end_to_end: dict[str, Any] | None = None
    states: list[str] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
    seen_pairs: list[int] = field(default_factory=list)
    variant: str = "full"
    shots: int | None = None
    labels: dict[str, Any] = field(default_factory=dict)
    meta_learned: bool = True
    history: list[dict[str, float | None]] = field(default_factory=list)
    best_round: int = 0
    merit: float | None = None
    chosen: dict[str, float] = field(default_factory=dict)
    search: list[dict[str, Any]] = field(default_factory=list)

    def as_plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, content: dict[str, Any]) -> "Card":
        card = cls(**content)
        return replace(card, recipe=Recipe(**content["recipe"]))


def best_settings(trials: list[dict[str, Any]]) -> dict[str, Any]:
    """The settings that won a search. Among equals it is the first."""
    finished = [trial for trial in trials if trial["merit"] is not None]
    return max(finished, key=lambda trial: trial["merit"])["settings"] if finished else {}


def write_checkpoint(path: Path, card: Card, weights: Arrays) -> None:
    write_arrays(path, CHECKPOINT, weights, card.as_plain())


def read_checkpoint(path: Path) -> tuple[Card, Arrays]:
    weights, about = read_arrays(path, CHECKPOINT)
    with CHECKPOINT.reading(path):
        return Card.from_plain(about), weights


def read_card(path: Path) -> Card:
    with CHECKPOINT.reading(path):
        return Card.from_plain(read_about(path, CHECKPOINT))
