"""A checkpoint's format, and its metadata: all that is needed to build the model again. It imports no torch."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeline.core.storage.arrays import read_about
from pipeline.core.storage.formats import Format
from pipeline.runtime.spec import FeatureSpec

# Format 1 has no `arrays` in its spec, and timm's names for DINOv2's weights.
CHECKPOINT = Format("checkpoint", 2, "Run `czsl-stage train`, or `dvc repro`, to make it again.")


@dataclass(frozen=True)
class CheckpointMetadata:
    """What a checkpoint holds besides its weights. The fields have the names that they are stored under.

    `recipe` is the feature spec, `schedule` the training config and `merit` the best validation score. `end_to_end`
    holds those settings if the weights include a backbone, and `labels` describes the label vectors if any were read.
    An open-world model has states, objects and seen pairs, and a few-shot one a variant and shots. `chosen` holds what
    was tuned after training, and `search` the trials that its settings won. In the mode `adapters`, the field of that
    name has their `level`, the `merit` of the `frozen` and of the `tuned` model, and whether the tuned one was `kept`.
    """

    model: str
    seed: int
    options: dict[str, Any]
    schedule: dict[str, Any]
    recipe: FeatureSpec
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
    adapters: dict[str, Any] | None = None

    def as_plain(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "adapters" or value}

    @classmethod
    def from_plain(cls, content: dict[str, Any]) -> "CheckpointMetadata":
        return replace(cls(**content), recipe=FeatureSpec(**content["recipe"]))


def read_metadata(path: Path) -> CheckpointMetadata:
    with CHECKPOINT.reading(path):
        return CheckpointMetadata.from_plain(read_about(path, CHECKPOINT))
