"""What a few-shot model is. The loop in `pipeline.training.bilevel` does the rest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm

Parameters = dict[str, Tensor]


@dataclass(frozen=True)
class EpisodicProblem:
    feature_width: int
    label_width: int


class Vocabulary(NamedTuple):
    """An episode's label vectors: (states, label width) and (objects, label width). Any number of each."""

    states: Tensor
    objects: Tensor


class EpisodicModel(nn.Module, ABC):
    """Subclass it with a constructor that takes an `EpisodicProblem` and the model's options.

    `mixup_alpha` asks the loop for Compositional Mixup on the queries, and `bilevel` for the inner step in training.
    """

    mixup_alpha: float | None = None
    bilevel: bool = True

    @abstractmethod
    def forward(self, features: Tensor, vocabulary: Vocabulary) -> Tensor:
        """Logits over the grid, (images, states × objects). A row must depend on its own image alone."""

    def starting_point(self, support: Tensor, vocabulary: Vocabulary) -> Parameters:
        """The parameters to adapt, by name, and any buffers to set from the support images. Shapes may vary."""
        return dict(self.named_parameters())

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`targets` are cells, (images,), or distributions over them, (images, cells)."""
        return cross_entropy(logits, targets)


class CentredModel(EpisodicModel):
    """Reads each image by how it differs from the support set.

    Pooled features share a large common part. Left in, it turns the inner step into a bias towards the seen pairs.
    """

    centre: Tensor

    def __init__(self, problem: EpisodicProblem) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(problem.feature_width), persistent=False)

    def starting_point(self, support: Tensor, vocabulary: Vocabulary) -> Parameters:
        centre = _standardised(support).mean(0)
        return super().starting_point(support, vocabulary) | {"centre": centre}

    def centred(self, features: Tensor) -> Tensor:
        return _standardised(features) - self.centre


def _standardised(features: Tensor) -> Tensor:
    """Zero mean and unit variance within each image, so that one step size suits any backbone."""
    return layer_norm(features, features.shape[-1:])
