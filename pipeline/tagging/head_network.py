"""A model as a function of a backbone's features, in torch and as a graph."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.evaluation.space import PairSpace
from pipeline.graphs.graph import FEATURES, Graph
from pipeline.models.base import PairModel, ProductModel
from pipeline.models.moments import picker
from pipeline.models.registry import model_entry
from pipeline.storage.arrays import Arrays
from pipeline.training.best_pairs import absorb_blanks
from pipeline.training.building import with_weights
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.open_world import build_model


class HeadNetwork(nn.Module):
    """From all of a backbone's arrays, (images, width), to logits, (images, pairs).

    A product model gives its `PrimitiveScores` in their place: the states', and then as many of the objects'.
    """

    def __init__(self, metadata: CheckpointMetadata, weights: Arrays, origin: Path) -> None:
        super().__init__()
        spec = metadata.recipe
        self._space = PairSpace.named(metadata.states, metadata.objects, np.array(metadata.seen_pairs, int))
        self._pick = picker(torch.from_numpy(spec.columns(model_entry(metadata.model).arrays(spec))))
        self._width = sum(spec.widths_of(spec.arrays))
        with torch.random.fork_rng(devices=[]):  # building seeds the generator, which is the caller's
            self.model = with_weights(build_model(replace(metadata, end_to_end=None)), weights, origin)

    def forward(self, features: Tensor) -> list[Tensor]:
        if isinstance(self.model, PairModel):
            return [absorb_blanks(self.model.pair_scores(self._pick(features)), self._space)]
        return [x for parts in self.model.primitives(self._pick(features)) for x in parts if x is not None]

    def feasible_pairs(self) -> np.ndarray | None:
        feasible = self.model.feasible_pairs() if isinstance(self.model, ProductModel) else None
        return None if feasible is None else feasible.numpy()

    def runner(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        return torch.no_grad()(lambda features: [x.float().numpy() for x in self(torch.from_numpy(features))])

    def graph(self) -> Graph:
        from pipeline.graphs.tracing import traced

        example = np.ones((2, self._width), np.float32)
        outputs = [f"output{number}" for number in range(len(self.runner()(example)))]
        return Graph(traced(self, FEATURES, example, outputs).SerializeToString())
