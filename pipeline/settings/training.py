"""Settings of open-world training, and the options of each built-in model."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pipeline.settings.base import Count, Dropout, NonNegative, Positive, Search, Settings, Whole


class Schedule(Settings):
    epochs: Count = 60
    patience: Whole = 15
    batch_size: Count = 256
    learning_rate: Positive = 2e-4
    weight_decay: NonNegative = 5e-5
    cosine_decay: bool = False


class TrainSettings(Schedule):
    """`models.NAME` holds that model's options, and any key of the schedule that it wants otherwise.

    `search` lists values to try, for every model that has that key.
    """

    search: Search = {}
    models: dict[str, dict[str, Any]] = {}


class BranchOptions(Settings):
    hidden_width: Count = 768
    width: Count = 1024
    dropout: Dropout = 0.5


class SadSpOptions(BranchOptions):
    attention_width: Count = 256
    generator_width: Count = 256
    adversary_learning_rate: Positive = 2e-4
    attention_loss: Literal["renormalised", "printed"] = "renormalised"


class EndToEndSettings(Settings):
    """What changes when the backbone trains too. Everything else comes from the task's own schedule."""

    epochs: Count = 30
    batch_size: Count = 64
    backbone_learning_rate: Positive = 1e-4
    warm_start: bool = True
    least_crop_area: Annotated[float, Field(gt=0, le=1)] = 0.7
    batch_norm: Literal["frozen", "train"] = "frozen"
    episodic_backbone: Literal["resnet18", "conv4"] = "resnet18"
    conv4_size: Annotated[int, Field(ge=16)] = 84
    adapt_backbone: bool = False
