"""What a few-shot model is. The loop in `pipeline.training.bilevel` does the rest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm

from pipeline.models.base import Passes, Vocabulary

Parameters = dict[str, Tensor]


class Labelled(NamedTuple):
    """Features, (images, width), with cells, (images,), or with distributions over them, (images, cells)."""

    features: Tensor
    targets: Tensor


@dataclass(frozen=True)
class EpisodicProblem:
    feature_width: int
    label_width: int
    array_widths: tuple[int, ...] = ()


class EpisodicModel(nn.Module, ABC):
    """Subclass it with a constructor that takes an `EpisodicProblem` and the model's options.

    `mixup_alpha` asks the loop for Compositional Mixup on the queries, and `bilevel` for the inner step in training.
    A `closed_form` model adapts by its `solve`, and not by gradient.
    """

    closed_form: bool = False
    mixup_alpha: float | None = None
    bilevel: bool = True

    @abstractmethod
    def forward(self, features: Tensor, vocabulary: Vocabulary) -> Tensor:
        """Logits over the grid, (images, states × objects). A row must depend on its own image alone."""

    def prepare(self, passes: Passes, labels: Vocabulary) -> None:
        """Before meta-training, set the buffers that follow from the training split. `labels` are the dataset's."""

    def solve(self, features: Tensor, targets: Tensor, vocabulary: Vocabulary) -> Parameters:
        """The buffers that adapt a `closed_form` model to a support set. `targets` are as in `support_loss`."""
        raise NotImplementedError

    def starting_point(self, support: Tensor, vocabulary: Vocabulary) -> Parameters:
        """The parameters to adapt, by name, and any buffers to set from the support images. Shapes may vary."""
        return dict(self.named_parameters())

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`targets` are cells, (images,), or distributions over them, (images, cells)."""
        return cross_entropy(logits, targets)

    def support_loss(self, features: Tensor, targets: Tensor, vocabulary: Vocabulary) -> Tensor:
        """What adaptation lowers. `targets` are cells, (images,), or weighted one-hot rows, (images, cells)."""
        return self.loss(self(features, vocabulary), targets)

    def query_loss(self, logits: Tensor, targets: Tensor, support_cells: Tensor) -> Tensor:
        """What meta-training lowers."""
        return self.loss(logits, targets)

    def own_meta_loss(
        self, support: Labelled, queries: Labelled, vocabulary: Vocabulary, step: float, second_order: bool
    ) -> Tensor | None:
        """The query loss after the inner step, if the model has a faster way to it and its gradient than the loop's."""
        return None


def weighted_cells(targets: Tensor) -> tuple[Tensor, Tensor]:
    """A support set's targets as each image's weight and cell, (images,) each."""
    weights, cells = targets.max(1) if targets.ndim == 2 else (torch.ones(len(targets), device=targets.device), targets)
    return weights, cells


class CentredModel(EpisodicModel):
    """Reads each image by how it differs from the support set.

    Pooled features share a large common part. Left in, it turns the inner step into a bias towards the seen pairs.
    """

    centre: Tensor

    def __init__(self, problem: EpisodicProblem) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(problem.feature_width), persistent=False)

    def starting_point(self, support: Tensor, vocabulary: Vocabulary) -> Parameters:
        centre = standardised(support).mean(0)
        return super().starting_point(support, vocabulary) | {"centre": centre}

    def centred(self, features: Tensor) -> Tensor:
        return standardised(features) - self.centre


def standardised(features: Tensor) -> Tensor:
    """Zero mean and unit variance within each image, so that one step size suits any backbone."""
    return layer_norm(features, features.shape[-1:])
