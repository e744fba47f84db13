"""MetaCGL's meta-gradient without autograd, which is several times slower at it.

`MetaCgl.forward` is the model. This is the same function again, and the tests hold the two together.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from pipeline.models.episodic import Labelled, Parameters
from pipeline.models.written_out import CrossEntropy, Linear, Normalise, Relu, Sweep, times_slope


class Graph(NamedTuple):
    """`nodes`, (nodes, label width), have been propagated once. `propagate` is symmetric."""

    nodes: Tensor
    propagate: Callable[[Tensor], Tensor]
    states: int
    objects: int
    pair_length: float


def meta_loss(
    weights: Parameters, graph: Graph, support: Labelled, queries: Labelled, step: float, second_order: bool
) -> Tensor:
    """L_Q(θ′) at θ′ = θ − ε∇L_S(θ), from centred features. Its gradient is ∇L_Q(θ′) − ε ∇²L_S(θ) ∇L_Q(θ′)."""
    with torch.no_grad():
        start = weights | {"embedding.weight": weights["embedding.weight"].T}
        inner = _Network(start, graph, support)
        outer = _Network(_moved(start, inner.gradients(), -step), graph, queries)
        gradients = outer.gradients()
        if second_order:
            gradients = _moved(gradients, inner.curvature(gradients), -step)
        gradients["embedding.weight"] = gradients["embedding.weight"].T
    loss: Tensor = _WithGradients.apply(outer.error.loss, [gradients[name] for name in weights], *weights.values())
    return loss


def _moved(values: Parameters, direction: Parameters, step: float) -> Parameters:
    return {name: x.add(direction[name], alpha=step) for name, x in values.items()}


class _WithGradients(Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(scale * gradient for gradient in ctx.gradients)


class _Network:
    def __init__(self, weights: Parameters, graph: Graph, images: Labelled) -> None:
        self._sweep = sweep = Sweep(weights)
        self._graph, self.error = graph, CrossEntropy(sweep, images.targets)
        self._first, self._second = Linear(sweep, "graph.first", data=True), Linear(sweep, "graph.second")
        self._relu, self._normalise, self._embedding = Relu(sweep), Normalise(sweep), Linear(sweep, "embedding")
        self._maps = [_Map(sweep, f"maps.{kind}", images.features) for kind in range(2)]
        self._product = _Product(sweep, images.features, graph.states, graph.objects)

    def gradients(self) -> Parameters:
        self._sweep.gradients = {}
        self._backward(self.error.gradient(self._forward()))
        return self._sweep.gradients

    def curvature(self, direction: Parameters) -> Parameters:
        """The Hessian times the direction. Once, after `gradients`."""
        self._sweep.direction = direction
        return self.gradients()

    def _forward(self) -> Tensor:
        graph = self._graph
        nodes = self._second.forward(graph.propagate(self._relu.forward(self._first.forward(graph.nodes))))
        states, objects, pairs = nodes.split_with_sizes([graph.states, graph.objects, graph.states * graph.objects])
        templates = self._embedding.forward(graph.pair_length * self._normalise.forward(pairs - pairs.mean(0)))
        return self._product.forward(self._maps[0].forward(states), self._maps[1].forward(objects), templates)

    def _backward(self, logits: Tensor) -> None:
        """Each name stands for the gradient of what it named going forward."""
        by_state, by_object, templates = self._product.backward(logits)
        pairs = self._normalise.backward(self._graph.pair_length * self._embedding.backward(templates))
        nodes = torch.cat([self._maps[0].backward(by_state), self._maps[1].backward(by_object), pairs - pairs.mean(0)])
        self._first.backward(self._relu.backward(self._graph.propagate(self._second.backward(nodes))))


class _Map:
    """`MapNetwork`: (primitives, node width) to (images, primitives, channels)."""

    def __init__(self, sweep: Sweep, name: str, features: Tensor) -> None:
        self._features, self._from_image = features, Linear(sweep, f"{name}.from_image", data=True)
        self._from_primitive, self._relu = Linear(sweep, f"{name}.from_primitive"), Relu(sweep)
        self._to_channels = Linear(sweep, f"{name}.to_channels")

    def forward(self, primitives: Tensor) -> Tensor:
        hidden = self._from_image.forward(self._features)[:, None] + self._from_primitive.forward(primitives)
        return self._to_channels.forward(self._relu.forward(hidden.flatten(0, 1))).view(*hidden.shape[:2], -1)

    def backward(self, maps: Tensor) -> Tensor:
        hidden = self._relu.backward(self._to_channels.backward(maps.flatten(0, 1))).view(*maps.shape[:2], -1)
        self._from_image.backward(hidden.sum(1))
        return self._from_primitive.backward(hidden.sum(0))


class _Product:
    """s[n, p] = Σ_c σ(a[n, state of p, c] + b[n, object of p, c]) · x[n, c] · t[p, c].

    Arrays of images × pairs × channels are the cost, so every sum over one is a matrix product.
    """

    def __init__(self, sweep: Sweep, features: Tensor, states: int, objects: int) -> None:
        self._sweep, self._features, self._shape = sweep, features[:, None], [states, objects]
        of_states, of_objects = (
            torch.eye(count, dtype=features.dtype, device=features.device) for count in self._shape
        )
        self._has = torch.cat([of_states.repeat_interleave(objects, dim=1), of_objects.repeat(1, states)])

    def forward(self, a: Tensor, b: Tensor, templates: Tensor) -> Tensor:
        if not self._sweep.direction:
            self._templates, self._gate = templates, _pair_sums(a, b).sigmoid_()
            self._gated = self._gate * self._features
            return _over_channels(self._gated, templates)
        self._templates_change = templates
        self._gated_change = times_slope(_pair_sums(a * self._features, b * self._features), self._gate)
        return _over_channels(self._gated_change, self._templates) + _over_channels(self._gated, templates)

    def backward(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # (images, primitives, pairs): it weighs each pair, and sums those of each primitive.
        gather, templates = self._has * logits[:, None], _over_images(logits, self._gated)
        if not self._sweep.direction:
            self._logits, self._gather, self._steep = logits, gather, times_slope(self._templates, self._gate)
            maps = gather.bmm(self._steep).mul_(self._features)
        else:
            templates += _over_images(self._logits, change := self._gated_change)
            maps = gather.bmm(self._steep).baddbmm_(self._gather, times_slope(self._templates_change, self._gate))
            bend = change.addcmul_(change, self._gate, value=-2).mul_(self._templates)  # σ″ = σ′·(1 − 2σ)
            maps.mul_(self._features).baddbmm_(self._gather, bend)
        by_state, by_object = maps.split_with_sizes(self._shape, dim=1)
        return by_state, by_object, templates


def _pair_sums(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, :, None] + b[:, None]).flatten(1, 2)


def _over_channels(values: Tensor, templates: Tensor) -> Tensor:
    """(images, pairs, channels) and (pairs, channels) to (images, pairs)."""
    return templates[:, None].bmm(values.permute(1, 2, 0)).squeeze(1).T


def _over_images(weights: Tensor, values: Tensor) -> Tensor:
    """(images, pairs) and (images, pairs, channels) to (pairs, channels)."""
    return weights.T.contiguous()[:, None].bmm(values.transpose(0, 1)).squeeze(1)
