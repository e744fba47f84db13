"""Settings of few-shot episodes and their training, and the options of each built-in few-shot model."""

from typing import Annotated, Any

from pydantic import Field

from pipeline.settings.base import Count, NonNegative, Positive, Search, Settings, Whole


class EpisodeSettings(Settings):
    ways: Annotated[int, Field(ge=2)] = 5
    shots: Annotated[list[Count], Field(min_length=1)] = [1, 5]
    queries: Count = 5
    val_episodes: Count = 200
    test_episodes: Annotated[int, Field(ge=2)] = 600
    seed: Whole = 0
    attempts: Count = 5000

    @property
    def images_needed(self) -> int:
        """What a pair needs to take part."""
        return max(self.shots) + self.queries


# The keys of the schedule that a baseline without MAML uses, and no other model does.
FIT_KEYS = {"fit_steps", "fit_learning_rate"}


class MetaSchedule(Settings):
    episodes: Count = 2000
    validate_every: Count = 250
    learning_rate: Positive = 3e-4
    weight_decay: NonNegative = 0.0
    cosine_decay: bool = False
    inner_step: Positive = 0.2
    second_order: bool = True
    fit_steps: Count = 30
    fit_learning_rate: Positive = 1e-2


class EpisodicTrainSettings(MetaSchedule):
    """`models.NAME` holds that model's options, and any key of the schedule that it wants otherwise.

    `search` lists values to try, for every model that has that key.
    """

    search: Search = {}
    models: dict[str, dict[str, Any]] = {}


class MetaCglOptions(Settings):
    width: Count = 128
    hidden_width: Count = 128
    map_width: Count = 32
    label_scale: Positive = 4.0
    pair_length: Positive = 2.0
    mixup_alpha: Positive = 1.0
    graph: bool = True
    correlation_map: bool = True
    bilevel: bool = True
    mixup: bool = True
