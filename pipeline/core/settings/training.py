"""Settings of open-world training, on the cache and end to end."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pipeline.core.settings.base import Count, NonNegative, Positive, Search, Settings, Whole

USUAL_BATCH, LEAST_BATCH, LEAST_STEPS = 256, 32, 16


def batch_size_for(images: int) -> int:
    """Return the default batch size. Schedules count epochs, so a small dataset needs small batches for its steps."""
    return max(LEAST_BATCH, min(USUAL_BATCH, images // LEAST_STEPS))


class TrainingConfig(Settings):
    epochs: Count = 60
    patience: Whole = 15
    validate_every: Count = 1
    batch_size: Count | None = None
    learning_rate: Positive = 2e-4
    weight_decay: NonNegative = 5e-5
    cosine_decay: bool = False


class TrainSettings(TrainingConfig):
    """The section `train`: the config that all models share, and what differs between them."""

    search: Search = {}  # the values to try, for every model that has that key
    models: dict[str, dict[str, Any]] = {}  # each model's options, and its own values for any of the keys above


class EndToEndSettings(Settings):
    """What changes when the backbone trains too. Everything else comes from the task's own config."""

    epochs: Count = 30
    batch_size: Count = 64
    backbone_learning_rate: Positive = 1e-4
    warm_start: bool = True
    least_crop_area: Annotated[float, Field(gt=0, le=1)] = 0.7
    batch_norm: Literal["frozen", "train"] = "frozen"
    mixed_precision: bool = True
    episodic_backbone: Literal["resnet18", "conv4"] = "resnet18"
    conv4_size: Annotated[int, Field(ge=16)] = 84
    adapt_backbone: bool = False

    @property
    def from_scratch(self) -> bool:
        """Whether few-shot models get a new Conv-4 in place of the pretrained backbone."""
        return self.episodic_backbone == "conv4"


class AdapterSettings(Settings):
    """How adapters tune the backbone. With `blocks: auto` a GPU tunes all blocks, and a CPU the last few."""

    blocks: Count | Literal["auto", "all"] = "auto"
    rank: Count = 16
    epochs: Count = 3
    photos_per_pair: Count | None = 200
    batch_size: Count = 32
    learning_rate: Positive = 1e-3
    least_crop_area: Annotated[float, Field(gt=0, le=1)] = 0.7
