"""What a few-shot model is. The loop in `pipeline.training.bilevel` does the rest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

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

    def starting_point(self, vocabulary: Vocabulary) -> Parameters:
        """The parameters that are adapted to a support set, by name. Their shapes may follow the vocabulary."""
        return dict(self.named_parameters())

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`targets` are cells, (images,), or distributions over them, (images, cells)."""
        return cross_entropy(logits, targets)


def standardised(features: Tensor) -> Tensor:
    """Zero mean and unit variance within each image, so that one step size suits any backbone."""
    return layer_norm(features, features.shape[-1:])
