"""A trained model as a function of a backbone's features, in torch and as an ONNX graph."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.core.storage.arrays import Arrays
from pipeline.encoders.graphs.tracing import traced
from pipeline.evaluation.space import PairSpace
from pipeline.models.base import PairModel
from pipeline.models.moments import picker
from pipeline.models.registry import model_entry
from pipeline.runtime.graph import FEATURES, Graph
from pipeline.training.best_pairs import absorb_blanks
from pipeline.training.building import with_weights
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.open_world import build_model


class TorchHead(nn.Module):
    """Maps all of a backbone's arrays, (images, width), to the outputs that `Head.probabilities` takes.

    `card` is a checkpoint's metadata, and `origin` is the folder to name if the weights do not fit it.
    """

    def __init__(self, card: dict[str, Any], weights: Arrays, origin: Path = Path()) -> None:
        super().__init__()
        metadata = CheckpointMetadata.from_plain(card)
        self._spec = metadata.recipe
        self._space = PairSpace.named(metadata.states, metadata.objects, np.array(metadata.seen_pairs, int))
        self._pick = picker(torch.from_numpy(self._spec.columns(model_entry(metadata.model).arrays(self._spec))))
        with torch.random.fork_rng(devices=[]):  # building seeds the generator, which is the caller's
            self.model = with_weights(build_model(replace(metadata, end_to_end=None)), weights, origin)

    def forward(self, features: Tensor) -> list[Tensor]:
        if isinstance(self.model, PairModel):
            return [absorb_blanks(self.model.pair_scores(self._pick(features)), self._space)]
        return [part for scores in self.model.primitives(self._pick(features)) for part in scores if part is not None]

    @torch.no_grad()
    def run(self, features: np.ndarray) -> list[np.ndarray]:
        return [output.float().numpy() for output in self(torch.from_numpy(features))]

    def feasible_pairs(self) -> np.ndarray | None:
        feasible = self.model.feasible_pairs()
        return None if feasible is None else feasible.numpy()

    def graph(self) -> Graph:
        example = np.ones((2, self._spec.total_width), np.float32)
        outputs = [f"output{number}" for number in range(len(self.run(example)))]
        return Graph(traced(self, FEATURES, example, outputs).SerializeToString())
