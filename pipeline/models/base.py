"""What an open-world model is: layers, losses and scoring. The loop in `pipeline.training` does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from pipeline.evaluation.blend import PrimitiveScores

# Named terms. The loop minimises their sum, and logs each.
Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Problem:
    """What a model may know before it sees an image. `seen_pairs`, (pairs,), holds `state * objects + object`."""

    states: int
    objects: int
    feature_width: int
    seen_pairs: Tensor


class Batch(NamedTuple):
    """Features, (images, width), with their true state and object indices, (images,)."""

    features: Tensor
    states: Tensor
    objects: Tensor
    epoch: int = 0


class Step(NamedTuple):
    """Parameters with an optimiser of their own. Without a learning rate, they take the schedule's."""

    parameters: list[nn.Parameter]
    learning_rate: float | None = None


class Model(nn.Module, ABC):
    """Subclass `ProductModel` or `PairModel`, with a constructor that takes a `Problem` and the model's options."""

    def steps(self) -> list[Step]:
        """The updates that each batch makes, in order. End to end, the backbone is updated with the last."""
        return [Step(list(self.parameters()))]

    @abstractmethod
    def losses(self, batch: Batch) -> Iterator[Losses]:
        """Yield the losses of each step in turn. A step's parameters are updated before the next is asked for."""


class ProductModel(Model):
    """A pair's score is the product of its state's and its object's probabilities."""

    @abstractmethod
    def primitives(self, features: Tensor) -> tuple[PrimitiveScores[Tensor], PrimitiveScores[Tensor]]:
        """The probabilities of states, (images, states), and of objects, (images, objects)."""


class PairModel(Model):
    """Scores every pair itself. It is asked for a few images at a time."""

    @abstractmethod
    def pair_scores(self, features: Tensor) -> Tensor:
        """Logits, (images, states × objects)."""
