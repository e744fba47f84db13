"""Any model with a trainable backbone in front. It reads pixels where the model alone reads cached features."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from pipeline.core.devices import mixed_precision, to_device, without_tf32
from pipeline.evaluation.blend import PrimitiveScores
from pipeline.models.base import Batch, LabelEmbeddings, Losses, Model, PairModel, Passes, ProductModel, Step
from pipeline.models.few_shot import Classifier, FewShotModel, GradientModel, Labelled, Parameters, Task


class Backbone(nn.Module):
    """An encoder that is being trained. `arrays` names the outputs that the model reads."""

    def __init__(
        self,
        network: nn.Module,
        arrays: Sequence[str],
        learning_rate: float,
        frozen_statistics: bool,
        allow_bfloat16: bool = True,
    ) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self._arrays, self._learning_rate, self._frozen_statistics = arrays, learning_rate, frozen_statistics
        self._allow_bfloat16 = allow_bfloat16

    def parameter_group(self) -> dict[str, Any]:
        return {"params": list(self.parameters()), "lr": self._learning_rate}

    def encoded(self, passes: Passes) -> Passes:
        """Turn passes over pixels into passes over features. The first pass's are kept on the host for the others."""
        batches = functools.cache(lambda: [batch._replace(features=self(batch.features).cpu()) for batch in passes()])
        return lambda: (batch._replace(features=to_device(batch.features, batch.states.device)) for batch in batches())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.train(mode and not self._frozen_statistics)
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        """Map (images, height, width, 3) to float32 (images, width). Only training may compute in bfloat16."""
        may_round = self.training and self._allow_bfloat16
        with mixed_precision(pixels.device) if may_round else without_tf32(pixels.device):
            return self.network(pixels, self._arrays)


class EndToEnd(Model):
    def __init__(self, backbone: Backbone, head: Any) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def prepare(self, passes: Passes) -> None:
        self.head.prepare(self.backbone.encoded(passes))

    def steps(self) -> list[Step]:
        return self.head.steps()

    def feasible_pairs(self) -> Tensor | None:
        return self.head.feasible_pairs()

    def losses(self, batch: Batch) -> Iterator[Losses]:
        return self.head.losses(batch._replace(features=self.backbone(batch.features)))


class EndToEndProduct(EndToEnd, ProductModel):
    def primitives(self, features: Tensor) -> tuple[PrimitiveScores[Tensor], PrimitiveScores[Tensor]]:
        return self.head.primitives(self.backbone(features))


class EndToEndPairs(EndToEnd, PairModel):
    def pair_scores(self, features: Tensor) -> Tensor:
        return self.head.pair_scores(self.backbone(features))


def end_to_end(backbone: Backbone, head: Model) -> EndToEnd:
    return EndToEndProduct(backbone, head) if isinstance(head, ProductModel) else EndToEndPairs(backbone, head)


class EndToEndFewShot(FewShotModel):
    """A few-shot model whose outer step trains the backbone, while adaptation changes the head alone."""

    def __init__(self, backbone: Backbone, head: Any) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def prepare(self, passes: Passes, labels: LabelEmbeddings) -> None:
        self.head.prepare(self.backbone.encoded(passes), labels)

    def adapt(self, support: Labelled, labels: LabelEmbeddings) -> Classifier:
        features = self.backbone(support.features)
        classify = self.head.adapt(support._replace(features=features), labels)
        return lambda pixels: classify(features if pixels is support.features else self.backbone(pixels))

    def loss(self, classify: Classifier, task: Task) -> Tensor:
        return self.head.loss(classify, task)


class AdaptedBackbone(GradientModel):
    """A few-shot model whose gradient steps on the support set adapt the backbone too."""

    prepare, loss = EndToEndFewShot.prepare, EndToEndFewShot.loss

    def __init__(self, backbone: Backbone, head: GradientModel) -> None:
        super().__init__(head.problem)
        self.backbone, self.head = backbone, head
        # The last support set's pixels, the backbone's first parameter as it then was, and the features that it gave.
        self._last_support: tuple[Any, Any, Any] = (None, None, None)

    def descend(self, loss: Callable[[Parameters], Tensor], start: Parameters) -> Parameters:
        return self.head.descend(loss, start)

    def starting_point(self, support: Tensor, labels: LabelEmbeddings) -> Parameters:
        features = self.backbone(support)
        self._last_support = (support, next(self.backbone.parameters()), features)
        start = {f"head.{name}": tensor for name, tensor in self.head.starting_point(features, labels).items()}
        return start | dict(self.backbone.named_parameters("backbone"))

    def forward(self, pixels: Tensor, labels: LabelEmbeddings) -> Tensor:
        return self.head(self._features(pixels), labels)

    def support_loss(self, support: Labelled, labels: LabelEmbeddings) -> Tensor:
        return self.head.support_loss(support._replace(features=self._features(support.features)), labels)

    def _features(self, pixels: Tensor) -> Tensor:
        """Encode the pixels, unless they are the support set's and the backbone has not been adapted yet."""
        support, first_parameter, features = self._last_support
        is_encoded = pixels is support and first_parameter is next(self.backbone.parameters())
        return features if is_encoded else self.backbone(pixels)
