"""MetaCGL's costliest term, with its first two derivatives written out.

s[n, i, j] = Σ_c σ(a[i, n, c] + b[j, n, c]) · t[i, j, c] · x[n, c] runs over images × pairs × channels. Left to
autograd, the second derivative makes several times as many arrays of that size.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable


def mapped_product(a: Tensor, b: Tensor, templates: Tensor, features: Tensor) -> Tensor:
    """(states, images, channels), (objects, images, channels), (states, objects, channels) and (images, channels) to
    (images, states × objects)."""
    if features.requires_grad:  # end to end, where the backbone costs far more
        scores = (torch.sigmoid(a[:, None] + b) * features * templates[:, :, None]).sum(3)
    else:
        scores = _Product.apply(a, b, templates, features)
    return scores.flatten(0, 1).T


def _over_channels(values: Tensor, templates: Tensor) -> Tensor:
    """(states, objects, images, channels) to (states, objects, images)."""
    return (templates[:, :, None] @ values.mT).squeeze(2)


def _over_images(weights: Tensor, values: Tensor) -> Tensor:
    """(states, objects, images, channels) to (states, objects, channels)."""
    return (weights[:, :, None] @ values).squeeze(2)


class _Product(Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, templates: Tensor, features: Tensor) -> Tensor:
        gate = (a[:, None] + b).sigmoid_()
        gated = gate * features
        ctx.save_for_backward(a, b, templates, gate, gated)
        ctx.slopes = None
        return _over_channels(gated, templates)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        a, b, templates, gate, gated = ctx.saved_tensors
        if ctx.slopes is None:  # x·σ′, and t·x·σ′
            slope = torch.addcmul(gated, gated, gate, value=-1)
            ctx.slopes = slope, slope * templates.detach()[:, :, None]
        return (*_Gradient.apply(weights.contiguous(), a, b, templates, gate, gated, *ctx.slopes), None)


class _Gradient(Function):
    """The gradients of Σ weights · s, as a function of the weights, a, b and the templates."""

    @staticmethod
    def forward(
        ctx: Any, weights: Tensor, a: Tensor, b: Tensor, templates: Tensor, *kept: Tensor
    ) -> tuple[Tensor, ...]:
        _, gated, _, steep = kept
        ctx.save_for_backward(weights, *kept)
        inner = steep * weights[..., None]
        return inner.sum(1), inner.sum(0), _over_images(weights, gated)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, along_a: Tensor, along_b: Tensor, along_templates: Tensor) -> tuple[Tensor | None, ...]:
        weights, gate, gated, slope, steep = ctx.saved_tensors
        along = along_a[:, None] + along_b
        inner = steep * along
        for_weights = inner.sum(3) + _over_channels(gated, along_templates)
        for_templates = _over_images(weights, along.mul_(slope))
        # σ″ = σ′·(1 − 2σ)
        inner.addcmul_(inner, gate, value=-2).addcmul_(slope, along_templates[:, :, None]).mul_(weights[..., None])
        return for_weights, inner.sum(1), inner.sum(0), for_templates, None, None, None, None
