"""A network that reads label vectors, and what makes it an open-world model and a few-shot one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pipeline.models.base import Batch, Losses, Model, PairModel, Problem, Vocabulary
from pipeline.models.episodic import CentredModel, EpisodicProblem, weighted_cells

# From features, (images, width), to logits, (images, states × objects).
Scorer = Callable[[Tensor], Tensor]
PAIRS_AT_ONCE = 1 << 14
# Label vectors are centred, since only their differences matter, and given this length.
LABEL_LENGTH = 4.0


class Lesson(NamedTuple):
    """Training images, (images, width), their pairs, (images,), and all the seen pairs, sorted."""

    features: Tensor
    pairs: Tensor
    seen: Tensor
    epoch: int = 0


class PairNetwork(nn.Module, ABC):
    """It has no weights of any one label, so it serves any vocabulary. It is built from two widths and its options."""

    @abstractmethod
    def scorer(self, vocabulary: Vocabulary) -> Scorer:
        """Do here, once, all that does not depend on the image."""

    @abstractmethod
    def losses(self, lesson: Lesson, vocabulary: Vocabulary) -> Losses:
        """Named terms, (images,) each."""


def table_of(embed: Callable[[Tensor], Tensor], vocabulary: Vocabulary) -> Tensor:
    """`embed(pairs)` for all pairs, a chunk at a time. (states × objects, width)."""
    pairs = torch.arange(len(vocabulary.states) * len(vocabulary.objects), device=vocabulary.states.device)
    return torch.cat([embed(chunk) for chunk in pairs.split(PAIRS_AT_ONCE)])


def seen_pair_loss(seen_logits: Tensor, lesson: Lesson) -> Tensor:
    """Cross-entropy over the seen pairs alone, from (images, seen pairs)."""
    return cross_entropy(seen_logits, torch.searchsorted(lesson.seen, lesson.pairs), reduction="none")


def triplet_loss(similarities: Tensor, own: Tensor, margin: float) -> Tensor:
    """Each image's mean hinge over the wrong columns that come within the margin of its `own`. (images,)."""
    hinges = (margin + similarities - similarities.gather(1, own[:, None])).relu().scatter(1, own[:, None], 0)
    return hinges.sum(1) / hinges.count_nonzero(1).clamp(min=1)


def spread(labels: Tensor) -> Tensor:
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
        self.states, self.objects = (nn.Parameter(spread(x), self.learns_labels) for x in problem.labels)
        self.register_buffer("seen", problem.seen_pairs.sort().values, persistent=False)

    def build_network(self, problem: Problem, label_width: int, options: Any) -> Any:
        return type(self).network_class(problem.feature_width, label_width, options)

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.states, self.objects)

    def losses(self, batch: Batch) -> Iterator[Losses]:
        lesson = Lesson(batch.features, batch.states * len(self.objects) + batch.objects, self.seen, batch.epoch)
        yield {name: loss.mean() for name, loss in self.network.losses(lesson, self.vocabulary).items()}


class InOpenWorld(WithLabels, PairModel):
    """It keeps its scorer from one batch to the next, until `train()` or `eval()` is called again."""

    _scorer: Scorer | None = None

    def train(self, mode: bool = True) -> Self:
        self._scorer = None
        return super().train(mode)

    def pair_scores(self, features: Tensor) -> Tensor:
        scorer = self._scorer or self.network.scorer(self.vocabulary)
        self._scorer = None if self.training or torch.is_grad_enabled() else scorer
        return scorer(features)


class InEpisodes(CentredModel):
    """A few-shot model around a network. It adapts by the network's own losses, the support set's pairs being seen."""

    network_class: ClassVar[Callable[..., PairNetwork]]

    def __init__(self, problem: EpisodicProblem, options: Any) -> None:
        super().__init__(problem)
        self.network = type(self).network_class(problem.feature_width, problem.label_width, options)

    def forward(self, features: Tensor, vocabulary: Vocabulary) -> Tensor:
        return self.network.scorer(Vocabulary(*map(spread, vocabulary)))(self.centred(features))

    def support_loss(self, features: Tensor, targets: Tensor, vocabulary: Vocabulary) -> Tensor:
        weights, pairs = weighted_cells(targets)
        lesson = Lesson(self.centred(features), pairs, pairs.unique())
        losses = self.network.losses(lesson, Vocabulary(*map(spread, vocabulary)))
        return (weights * torch.stack(list(losses.values())).sum(0)).mean()
