"""Any model with a trainable backbone in front. It reads pixels where the model alone reads cached features."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.devices import mixed_precision
from pipeline.evaluation.blend import PrimitiveScores
from pipeline.models.base import Batch, Losses, Model, PairModel, ProductModel, Step
from pipeline.models.episodic import EpisodicModel, Parameters, Vocabulary


class Backbone(nn.Module):
    """`columns` are those of the network's output that the model reads."""

    columns: Tensor

    def __init__(self, network: nn.Module, columns: np.ndarray, learning_rate: float, frozen_statistics: bool) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.register_buffer("columns", torch.from_numpy(columns), persistent=False)
        self._learning_rate, self._frozen_statistics = learning_rate, frozen_statistics

    def parameter_group(self) -> dict[str, Any]:
        return {"params": list(self.parameters()), "lr": self._learning_rate}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.train(mode and not self._frozen_statistics)
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        """(images, height, width, 3) to float32 (images, columns). Scoring is all in float32, as `predict` is."""
        if not self.training:
            return self.network(pixels)[:, self.columns]
        with mixed_precision(pixels.device):
            return self.network(pixels)[:, self.columns].float()


class FineTuned(Model):
    def __init__(self, backbone: Backbone, head: Any) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def steps(self) -> list[Step]:
        return self.head.steps()

    def losses(self, batch: Batch) -> Iterator[Losses]:
        return self.head.losses(batch._replace(features=self.backbone(batch.features)))


class FineTunedProduct(FineTuned, ProductModel):
    def primitives(self, features: Tensor) -> tuple[PrimitiveScores[Tensor], PrimitiveScores[Tensor]]:
        return self.head.primitives(self.backbone(features))


class FineTunedPairs(FineTuned, PairModel):
    def pair_scores(self, features: Tensor) -> Tensor:
        return self.head.pair_scores(self.backbone(features))


def fine_tuned(backbone: Backbone, head: Model) -> FineTuned:
    return (FineTunedProduct if isinstance(head, ProductModel) else FineTunedPairs)(backbone, head)


class FineTunedEpisodic(EpisodicModel):
    """The outer step always trains the backbone. The inner step adapts it too if `adapt_backbone`."""

    def __init__(self, backbone: Backbone, head: EpisodicModel, adapt_backbone: bool) -> None:
        super().__init__()
        self.backbone, self.head, self._adapt_backbone = backbone, head, adapt_backbone
        self.mixup_alpha, self.bilevel = head.mixup_alpha, head.bilevel

    def starting_point(self, support: Tensor, vocabulary: Vocabulary) -> Parameters:
        start = {f"head.{name}": x for name, x in self.head.starting_point(self.backbone(support), vocabulary).items()}
        return start | (dict(self.backbone.named_parameters("backbone")) if self._adapt_backbone else {})

    def forward(self, features: Tensor, vocabulary: Vocabulary) -> Tensor:
        return self.head(self.backbone(features), vocabulary)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.head.loss(logits, targets)
