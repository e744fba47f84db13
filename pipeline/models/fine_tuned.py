"""Any model with a trainable backbone in front. It reads pixels where the model alone reads cached features."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from pipeline.devices import mixed_precision
from pipeline.evaluation.blend import PrimitiveScores
from pipeline.models.base import Batch, Losses, Model, PairModel, Passes, ProductModel, Step, Vocabulary
from pipeline.models.episodic import EpisodicModel, Parameters


class Backbone(nn.Module):
    """`arrays` name the pooled outputs of the network that the model reads."""

    def __init__(
        self, network: nn.Module, arrays: Sequence[str], learning_rate: float, frozen_statistics: bool
    ) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self._arrays, self._learning_rate, self._frozen_statistics = arrays, learning_rate, frozen_statistics

    def parameter_group(self) -> dict[str, Any]:
        return {"params": list(self.parameters()), "lr": self._learning_rate}

    def through(self, passes: Passes) -> Passes:
        return lambda: (batch._replace(features=self(batch.features)) for batch in passes())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.train(mode and not self._frozen_statistics)
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        """(images, height, width, 3) to float32 (images, width). Scoring is all in float32, as `predict` is."""
        if not self.training:
            return self.network(pixels, self._arrays)
        with mixed_precision(pixels.device):
            return self.network(pixels, self._arrays)


class FineTuned(Model):
    def __init__(self, backbone: Backbone, head: Any) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def prepare(self, passes: Passes) -> None:
        self.head.prepare(self.backbone.through(passes))

    def steps(self) -> list[Step]:
        return self.head.steps()

    def losses(self, batch: Batch) -> Iterator[Losses]:
        return self.head.losses(batch._replace(features=self.backbone(batch.features)))


class FineTunedProduct(FineTuned, ProductModel):
    def primitives(self, features: Tensor) -> tuple[PrimitiveScores[Tensor], PrimitiveScores[Tensor]]:
        return self.head.primitives(self.backbone(features))

    def feasible_pairs(self) -> Tensor | None:
        return self.head.feasible_pairs()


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
        self.mixup_alpha, self.bilevel, self.closed_form = head.mixup_alpha, head.bilevel, head.closed_form

    def prepare(self, passes: Passes, labels: Vocabulary) -> None:
        self.head.prepare(self.backbone.through(passes), labels)

    def solve(self, features: Tensor, targets: Tensor, vocabulary: Vocabulary) -> Parameters:
        return {f"head.{name}": x for name, x in self.head.solve(self.backbone(features), targets, vocabulary).items()}

    def starting_point(self, support: Tensor, vocabulary: Vocabulary) -> Parameters:
        start = {f"head.{name}": x for name, x in self.head.starting_point(self.backbone(support), vocabulary).items()}
        return start | (dict(self.backbone.named_parameters("backbone")) if self._adapt_backbone else {})

    def forward(self, features: Tensor, vocabulary: Vocabulary) -> Tensor:
        return self.head(self.backbone(features), vocabulary)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.head.loss(logits, targets)

    def query_loss(self, logits: Tensor, targets: Tensor, support_cells: Tensor) -> Tensor:
        return self.head.query_loss(logits, targets, support_cells)

    def support_loss(self, features: Tensor, targets: Tensor, vocabulary: Vocabulary) -> Tensor:
        return self.head.support_loss(self.backbone(features), targets, vocabulary)
