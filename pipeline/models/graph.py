"""The compositional graph: every state, every object and every pair of them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Nodes(NamedTuple):
    """(states, width), (objects, width) and (states, objects, width)."""

    states: Tensor
    objects: Tensor
    pairs: Tensor

    @classmethod
    def of(cls, states: Tensor, objects: Tensor) -> "Nodes":
        """A pair starts as the mean of its two label vectors."""
        return cls(states, objects, (states[:, None] + objects[None]) / 2)


def propagate(nodes: Nodes) -> Nodes:
    """D^-1/2 A D^-1/2 V, where A joins each pair, its state and its object to one another, and each node to itself.

    The graph is a full grid, so sums along it replace the adjacency matrix.
    """
    state_count, object_count = nodes.pairs.shape[:2]
    scales = [1 / math.sqrt(degree) for degree in (2 * object_count + 1, 2 * state_count + 1, 3)]
    states, objects, pairs = (values * scale for values, scale in zip(nodes, scales, strict=True))
    return Nodes(
        (states + objects.sum(0) + pairs.sum(1)) * scales[0],
        (objects + states.sum(0) + pairs.sum(0)) * scales[1],
        (pairs + states[:, None] + objects[None]) * scales[2],
    )


class GraphNetwork(nn.Module):
    """A two-layer GCN. Without `edges` each node passes through the same layers alone."""

    def __init__(self, inputs: int, hidden: int, outputs: int, edges: bool = True) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
        self._edges = edges

    def forward(self, nodes: Nodes) -> Nodes:
        hidden = self._layer(self.first, nodes, rectify=True)
        return self._layer(self.second, hidden, rectify=False)

    def _layer(self, linear: nn.Linear, nodes: Nodes, rectify: bool) -> Nodes:
        states, objects, pairs = propagate(nodes) if self._edges else nodes
        values = linear(torch.cat([states, objects, pairs.flatten(0, 1)]))
        parts = (values.relu() if rectify else values).split([len(states), len(objects), len(states) * len(objects)])
        return Nodes(parts[0], parts[1], parts[2].unflatten(0, pairs.shape[:2]))
