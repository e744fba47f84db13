"""What both tasks share in building a model from its metadata, and in storing it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch

from pipeline.core.settings.base import parse
from pipeline.core.settings.training import EndToEndSettings
from pipeline.core.storage.arrays import Arrays, read_arrays, under, write_arrays
from pipeline.encoders.adapters import Adapters
from pipeline.encoders.base import Encoder
from pipeline.encoders.loading import build_encoder
from pipeline.encoders.tokens import TOKENS
from pipeline.models.end_to_end import Backbone
from pipeline.models.registry import Entry
from pipeline.training.adapters.tuned_dataset import tuned_dataset
from pipeline.training.checkpoint import CHECKPOINT, CheckpointMetadata
from pipeline.training.dataset import Dataset
from pipeline.training.sources import Source, passes_over
from pipeline.training.state import as_arrays, as_tensors

# What the names of the adapters' weights start with in a checkpoint.
ADAPTERS_PREFIX = "adapters/"


@dataclass(frozen=True)
class TrainedModel:
    """A model with its metadata. Each task has a subclass, which builds the model and scores it.

    With `adapters`, the model reads the features of the tower that they tune.
    """

    metadata: CheckpointMetadata
    model: Any
    adapters: Adapters | None = None
    build: ClassVar[Callable[..., Any]]

    @classmethod
    def load(cls, path: Path) -> Self:
        weights, about = read_arrays(path, CHECKPOINT)
        with CHECKPOINT.reading(path):
            metadata = CheckpointMetadata.from_plain(about)
            tuned = under(weights, ADAPTERS_PREFIX)
            adapters = Adapters(tuned, about["adapters"]["level"]) if tuned else None
        own = {name: array for name, array in weights.items() if not name.startswith(ADAPTERS_PREFIX)}
        return cls(metadata, with_weights(cls.build(metadata), own, path), adapters)

    def save(self, path: Path) -> None:
        tuned = (
            {ADAPTERS_PREFIX + name: array for name, array in self.adapters.weights.items()} if self.adapters else {}
        )
        write_arrays(path, CHECKPOINT, as_arrays(self.model.state_dict()) | tuned, self.metadata.as_plain())

    def dataset(self, data: Dataset) -> Dataset:
        """Return the dataset with the features that this model reads: its own, or else those of the tuned tower."""
        if self.adapters is None or data.adapters is not None:
            return data
        return tuned_dataset(data, self.adapters, TOKENS in self.metadata.recipe.arrays)


def seeded_model(constructor: Any, problem: object, entry: Entry, metadata: CheckpointMetadata) -> Any:
    """Build the model with the initial weights that its seed gives."""
    torch.default_generator.manual_seed(metadata.seed)
    return constructor(problem, parse(entry.options, metadata.options, f"The options of '{metadata.model}'"))


def trainable_backbone(metadata: CheckpointMetadata, entry: Entry, encoder: Encoder | None, **changes: Any) -> Backbone:
    """Return the backbone, with random weights if there is no `encoder`. `changes` replace settings of `end_to_end`."""
    tuning = EndToEndSettings(**(metadata.end_to_end or {}) | changes)
    return Backbone(
        encoder or build_encoder(metadata.recipe),
        entry.arrays(metadata.recipe),
        tuning.backbone_learning_rate,
        frozen_statistics=tuning.batch_norm == "frozen",
        allow_bfloat16=tuning.mixed_precision,
    )


@torch.no_grad()
def prepare_model(
    model: Any, data: Dataset, entry: Entry, source: Source, rows: np.ndarray, start: TrainedModel | None, *labels: Any
) -> None:
    """Call the model's `prepare` on the training rows. With a warm `start`, prepare the head and load its weights."""
    if start:  # `prepare` may set more than the weights hold
        model.head.prepare(passes_over(data.source(entry), data.manifest, rows), *labels)
        model.head.load_state_dict(start.model.state_dict())
    else:
        model.prepare(passes_over(source, data.manifest, rows), *labels)


def with_weights(network: Any, weights: Arrays, path: Path) -> Any:
    """Load the weights, and return the network ready to score. `path` is the file to name if they do not fit."""
    try:
        network.load_state_dict(as_tensors(weights))
    except RuntimeError as error:
        raise CHECKPOINT.damaged(path, "its weights do not fit the model's layers") from error
    return network.eval()
