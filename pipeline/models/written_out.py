"""Layers with their derivatives written out, for networks so small that autograd's bookkeeping is most of their cost.

A network goes forward and backward through them once for its gradient. If it does so again after its `Sweep` has been
given a direction, each layer passes on the rate of change of what it passed before, as the weights move that way.
The gradients then come out as the Hessian times the direction (Pearlmutter, 1994). Whatever the network does between
the layers must be linear.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from pipeline.models.episodic import Parameters

# (values, σ) to values·σ·(1 − σ), and (values, ReLU's output, 0) to the values where it is positive, in one pass.
times_slope = torch.ops.aten.sigmoid_backward.default
where_positive = torch.ops.aten.threshold_backward.default


@dataclass
class Sweep:
    weights: Parameters
    direction: Parameters = field(default_factory=dict)
    gradients: Parameters = field(default_factory=dict)


class Linear:
    """(rows, inputs) to (rows, outputs), by the sweep's `name.weight` and any `name.bias`.

    A layer that reads `data` ignores what it is given the second time, and passes nothing back.
    """

    def __init__(self, sweep: Sweep, name: str, data: bool = False) -> None:
        self._sweep, self._weight, self._bias, self._data = sweep, f"{name}.weight", f"{name}.bias", data

    def forward(self, values: Tensor) -> Tensor:
        weights, direction = self._sweep.weights, self._sweep.direction
        if not direction:
            self._inputs = values
            return linear(values, weights[self._weight], weights.get(self._bias))
        self._change = values
        change = linear(self._inputs, direction[self._weight], direction.get(self._bias))
        return change if self._data else change.addmm_(values, weights[self._weight].T)

    def backward(self, gradient: Tensor) -> Tensor:
        weights, direction, found = self._sweep.weights, self._sweep.direction, self._sweep.gradients
        found[self._weight] = gradient.T @ self._inputs
        if self._bias in weights:
            found[self._bias] = gradient.sum(0)
        if self._data:
            return gradient[:, :0]
        if not direction:
            self._gradient = gradient
            return gradient @ weights[self._weight]
        found[self._weight].addmm_(self._gradient.T, self._change)
        return (gradient @ weights[self._weight]).addmm_(self._gradient, direction[self._weight])


class Relu:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep

    def forward(self, values: Tensor) -> Tensor:
        if self._sweep.direction:
            return self.backward(values)
        self._outputs = values.relu()
        return self._outputs

    def backward(self, gradient: Tensor) -> Tensor:
        return where_positive(gradient, self._outputs, 0)


class Normalise:
    """u = v / |v| for each row."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep

    def forward(self, values: Tensor) -> Tensor:
        if not self._sweep.direction:
            self._length = torch.linalg.vector_norm(values, dim=1, keepdim=True).clamp(min=1e-12)
            self._unit = values / self._length
            return self._unit
        self._turn, self._stretch = self._across(values)
        return self._turn

    def backward(self, gradient: Tensor) -> Tensor:
        across, along = self._across(gradient)
        if not self._sweep.direction:
            self._passed, self._along = across, along
            return across
        bend = self._unit * (self._passed * self._turn).sum(1, keepdim=True)
        return across - bend - self._turn * self._along - self._passed * self._stretch

    def _across(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The part of each row across u, and its length along u, both over |v|."""
        scaled = values / self._length
        along = (scaled * self._unit).sum(1, keepdim=True)
        return scaled.addcmul_(self._unit, along, value=-1), along


class CrossEntropy:
    """`targets` are classes, (rows,), or weights on them, (rows, classes). `loss` is the mean over the rows."""

    _probabilities: Tensor
    _expected: Tensor

    def __init__(self, sweep: Sweep, targets: Tensor) -> None:
        self._sweep, self._targets = sweep, targets

    def gradient(self, logits: Tensor) -> Tensor:
        if self._sweep.direction:
            return self._expected * (logits - (self._probabilities * logits).sum(1, keepdim=True))
        targets = one_hot(self._targets, logits.shape[1]) if self._targets.ndim == 1 else self._targets
        targets, logs = targets.to(logits.dtype) / len(logits), logits.log_softmax(1)
        self.loss, self._probabilities = -(targets * logs).sum(), logs.exp()
        self._expected = self._probabilities * targets.sum(1, keepdim=True)
        return self._expected - targets
