"""Tuned low-rank adapters of an image tower, and the tower's last blocks on their own.

LoRA: Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models" (2021). A tuned layer computes (W + BA)x, so
adding BA to W gives a tower of the same shape, which costs what it did.
"""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.core.storage.arrays import Arrays, under
from pipeline.encoders.backbones.token_merging import Tokens
from pipeline.encoders.tokens import token_shape
from pipeline.runtime.spec import FeatureSpec

# A layer's A, (rank, inputs), and its B, (outputs, rank), are stored under these and the layer's name.
DOWN, UP = "down/", "up/"


@dataclass(frozen=True)
class Adapters:
    """The adapters of the blocks after `level`."""

    weights: Arrays
    level: int

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.weights[name].tobytes() for name in sorted(self.weights))).hexdigest()[:24]

    @torch.no_grad()
    def merge_into(self, tower: nn.Module) -> None:
        """Add the adapters to the tower's own weights."""
        for layer, down in under(self.weights, DOWN).items():
            weight = tower.get_parameter(f"{layer}.weight")
            weight.data = weight + torch.tensor(self.weights[UP + layer]) @ torch.tensor(down)

    def tuned_spec(self, spec: FeatureSpec) -> FeatureSpec:
        """Return the spec of the tuned tower. It has a digest of its own, so no frozen features are taken for its."""
        return replace(spec, config=json.dumps(json.loads(spec.config) | {"adapters": self.digest}))


class LastBlocks(nn.Module):
    """A tower's blocks after `level`, as a function of that level's packed tokens."""

    def __init__(self, tower: Any, spec: FeatureSpec, level: int) -> None:
        super().__init__()
        self.tower, self._level, self._shape = tower, level, token_shape(spec, level)

    def forward(self, packed: Tensor, names: list[str] | None = None) -> Tensor:
        """Return the named arrays side by side, or else all those from this level on. (images, their widths)."""
        arrays = self.tower.encode_tokens(Tokens.unpacked(packed, self._shape.tokens, self._shape.width), self._level)
        return torch.cat([arrays[name] for name in names or arrays], dim=1)
