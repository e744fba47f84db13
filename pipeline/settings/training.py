"""Settings of open-world training, and the options of each built-in model."""

from typing import Any, Literal

from pipeline.settings.base import Count, Dropout, NonNegative, Positive, Settings, Whole


class Schedule(Settings):
    epochs: Count = 60
    patience: Whole = 15
    batch_size: Count = 256
    learning_rate: Positive = 2e-4
    weight_decay: NonNegative = 5e-5


class TrainSettings(Schedule):
    """`models.NAME` holds that model's options, and any key of the schedule that it wants otherwise."""

    models: dict[str, dict[str, Any]] = {}


class BranchOptions(Settings):
    hidden_width: Count = 768
    width: Count = 1024
    dropout: Dropout = 0.5


class SadSpOptions(BranchOptions):
    attention_width: Count = 256
    generator_width: Count = 256
    adversary_learning_rate: Positive = 1e-2
    attention_loss: Literal["renormalised", "printed"] = "renormalised"
