"""The baselines that read label embeddings: one network serves as an open-world model and as a few-shot one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pipeline.models.base import Batch, LabelEmbeddings, Losses, Model, PairModel, Problem
from pipeline.models.few_shot import Classifier, EpisodicProblem, FineTuning, Labelled

PAIRS_AT_ONCE = 1 << 14
# Label vectors are centred, since only their differences matter, and given this length.
LABEL_LENGTH = 4.0


class PairBatch(NamedTuple):
    """Training images, (images, width), their pairs, (images,), and all the seen pairs, sorted.

    With `is_whole` the images show every seen pair, as a support set does.
    """

    features: Tensor
    pairs: Tensor
    seen: Tensor
    epoch: int = 0
    is_whole: bool = False

    def shown(self) -> tuple[Tensor, Tensor]:
        """The distinct pairs, and each image's place among them. Counting them waits for the device."""
        if self.is_whole:
            return self.seen, torch.searchsorted(self.seen, self.pairs)
        return self.pairs.unique(return_inverse=True)


class PairNetwork(nn.Module, ABC):
    """It has no weights of any one label, so it serves any vocabulary. It is built from two widths and its options."""

    @abstractmethod
    def scorer(self, labels: LabelEmbeddings) -> Classifier:
        """The function from features to logits, with everything that does not depend on the image precomputed."""

    @abstractmethod
    def losses(self, batch: PairBatch, labels: LabelEmbeddings) -> Losses:
        """Named terms, (images,) each."""


def table_of(embed: Callable[[Tensor], Tensor], labels: LabelEmbeddings) -> Tensor:
    """`embed(pairs)` for all pairs, a chunk at a time. (states × objects, width)."""
    pairs = torch.arange(len(labels.states) * len(labels.objects), device=labels.states.device)
    return torch.cat([embed(chunk) for chunk in pairs.split(PAIRS_AT_ONCE)])


def seen_pair_loss(seen_logits: Tensor, batch: PairBatch) -> Tensor:
    """Cross-entropy over the seen pairs alone, from (images, seen pairs)."""
    return cross_entropy(seen_logits, torch.searchsorted(batch.seen, batch.pairs), reduction="none")


def triplet_loss(similarities: Tensor, targets: Tensor, margin: float) -> Tensor:
    """Each image's mean hinge over the wrong columns that come within the margin of its target. (images,)."""
    hinges = (margin + similarities - similarities.gather(1, targets[:, None])).relu().scatter(1, targets[:, None], 0)
    return hinges.sum(1) / hinges.count_nonzero(1).clamp(min=1)


def centred_labels(labels: Tensor) -> Tensor:
    return LABEL_LENGTH * normalize(labels - labels.mean(0), dim=1)


class WithLabels(Model):
    """An open-world model around a network. Its labels start as the vectors, and are learnt if `learns_labels`."""

    network_class: ClassVar[Callable[..., Any]]
    learns_labels = True
    seen: Tensor

    def __init__(self, problem: Problem, options: Any) -> None:
        super().__init__()
        assert problem.labels is not None
        self.network = self.build_network(problem, problem.labels.states.shape[1], options)
        self.states, self.objects = (nn.Parameter(centred_labels(x), self.learns_labels) for x in problem.labels)
        self.register_buffer("seen", problem.seen_pairs.sort().values, persistent=False)

    def build_network(self, problem: Problem, label_width: int, options: Any) -> Any:
        return type(self).network_class(problem.feature_width, label_width, options)

    @property
    def labels(self) -> LabelEmbeddings:
        return LabelEmbeddings(self.states, self.objects)

    def losses(self, batch: Batch) -> Iterator[Losses]:
        pairs = PairBatch(batch.features, batch.states * len(self.objects) + batch.objects, self.seen, batch.epoch)
        yield {name: loss.mean() for name, loss in self.network.losses(pairs, self.labels).items()}


class OpenWorldBaseline(WithLabels, PairModel):
    """It keeps its scorer from one batch to the next, until `train()` or `eval()` is called again."""

    _scorer: Classifier | None = None

    def train(self, mode: bool = True) -> Self:
        self._scorer = None
        return super().train(mode)

    def pair_scores(self, features: Tensor) -> Tensor:
        scorer = self._scorer or self.network.scorer(self.labels)
        self._scorer = None if self.training or torch.is_grad_enabled() else scorer
        return scorer(features)


class FewShotBaseline(FineTuning):
    """A few-shot model around a network. It adapts by the network's own losses, the support set's pairs being seen."""

    network_class: ClassVar[Callable[..., PairNetwork]]

    def __init__(self, problem: EpisodicProblem, options: Any) -> None:
        super().__init__(problem)
        self.network = type(self).network_class(problem.feature_width, problem.label_width, options)

    def forward(self, features: Tensor, labels: LabelEmbeddings) -> Tensor:
        return self.network.scorer(LabelEmbeddings(*map(centred_labels, labels)))(self.centred(features))

    def support_loss(self, support: Labelled, labels: LabelEmbeddings) -> Tensor:
        batch = PairBatch(self.centred(support.features), support.pairs, support.pairs.unique(), is_whole=True)
        losses = self.network.losses(batch, LabelEmbeddings(*map(centred_labels, labels)))
        return (support.weights * torch.stack(list(losses.values())).sum(0)).mean()
