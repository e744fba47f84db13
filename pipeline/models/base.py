"""What an open-world model is: layers, losses and scoring. The loop in `pipeline.training` does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from pipeline.core.errors import CzslError
from pipeline.encoders.backbones.token_merging import Tokens
from pipeline.encoders.tokens import TokenShape
from pipeline.evaluation.blend import PrimitiveScores

# Named terms. The loop minimises their sum, and logs each.
Losses = dict[str, Tensor]
# From the name of a scalar buffer to the values that it may take.
Choices = dict[str, Sequence[float]]


class LabelEmbeddings(NamedTuple):
    """One vector for each label: (states, label width) and (objects, label width)."""

    states: Tensor
    objects: Tensor


class Prompting(NamedTuple):
    """What a model needs to run the text tower itself. `prompt(state, object)` gives a pair's prompt."""

    states: Sequence[str]
    objects: Sequence[str]
    prompt: Callable[[str, str], str]
    load_tower: Callable[[], Any]


@dataclass(frozen=True)
class Problem:
    """What a model may know before it sees an image. `seen_pairs`, (pairs,), holds `state * objects + object`.

    `labels` are unit vectors, given if the model's entry asks for them. They are zeros when stored weights are about to
    be loaded, so the model must keep what it needs of them among its weights. `array_widths` are the widths of the
    cached arrays that make up a feature. With `has_text` the labels come from the backbone's text tower. `prompting` is
    given only for training, and `token_shape` only to a model that reads tokens. The widths leave those out.
    """

    states: int
    objects: int
    feature_width: int
    seen_pairs: Tensor
    labels: LabelEmbeddings | None = None
    array_widths: tuple[int, ...] = ()
    state_names: Sequence[str] = ()
    object_names: Sequence[str] = ()
    has_text: bool = False
    prompting: Prompting | None = None
    token_shape: TokenShape | None = None

    def split_tokens(self, features: Tensor) -> tuple[Tensor, Tokens]:
        """Split what a model that reads tokens is given into the pooled features, (images, width), and the tokens."""
        if self.token_shape is None:
            raise CzslError("This model is given no tokens. Register it with `tokens=True`.")
        pooled, packed = features[:, : self.feature_width], features[:, self.feature_width :]
        return pooled, Tokens.unpacked(packed, self.token_shape.tokens, self.token_shape.width)


class Batch(NamedTuple):
    """Features, (images, width), with their true state and object indices, (images,)."""

    features: Tensor
    states: Tensor
    objects: Tensor
    epoch: int = 0


# Each call goes through the training images once, in order and without augmentation.
Passes = Callable[[], Iterable[Batch]]


class Step(NamedTuple):
    """Parameters with an optimiser of their own. Without a learning rate, they take `train.learning_rate`."""

    parameters: list[nn.Parameter]
    learning_rate: float | None = None


class Model(nn.Module, ABC):
    """Subclass `ProductModel` or `PairModel`, with a constructor that takes a `Problem` and the model's options."""

    # Whether its `choices` rule out unseen pairs. A small validation split overrates the gain from that.
    rules_out_pairs = False

    def prepare(self, passes: Passes) -> None:
        """Before training, set the buffers that follow from the training set in closed form."""

    def steps(self) -> list[Step]:
        """Return the updates that each batch makes, in order. End to end, the backbone is updated with the last."""
        parameters = list(self.parameters())
        return [Step(parameters)] if parameters else []

    def choices(self) -> Choices:
        """Return the buffers to set after training, each in turn, to the value with the best validation AUC."""
        return {}

    def feasible_pairs(self) -> Tensor | None:
        """Return a mask, (states × objects,), of the pairs that stay candidates in the open world, or None for all."""
        return None

    def losses(self, batch: Batch) -> Iterator[Losses]:
        """Yield each step's losses. A step is taken before the next one's losses are asked for."""
        raise CzslError(f"{type(self).__name__} has parameters to train, and no `losses` method. Write one.")


class ProductModel(Model):
    """A pair's score is the product of its state's and its object's probabilities."""

    @abstractmethod
    def primitives(self, features: Tensor) -> tuple[PrimitiveScores[Tensor], PrimitiveScores[Tensor]]:
        """Return the probabilities of states, (images, states), and of objects, (images, objects)."""


class PairModel(Model):
    """A model that scores every pair itself. It is asked for a few images at a time."""

    @abstractmethod
    def pair_scores(self, features: Tensor) -> Tensor:
        """Return logits, (images, states × objects)."""


class Terms(NamedTuple):
    """The parts of a pair's logit: (images, states), (images, objects) and (states, objects).

    The few `own_pairs` have one more part each, which depends on the image: `own`, (images, own pairs).
    """

    states: Tensor
    objects: Tensor
    pairs: Tensor
    own: Tensor
    own_pairs: Tensor


class StackedModel(PairModel):
    """A weighted sum of experts. `pipeline.training.stacking` fits the weights on images that the experts never saw.

    If validation shows few unseen pairs, stacking cross-validates too, over at most `folds` folds.
    """

    folds: int

    @abstractmethod
    def stacked(self) -> list[str]:
        """Return the names of the scalar buffers that weigh the experts. Each starts at its prior, and stays ≥ 0."""

    @abstractmethod
    def evidence(self, features: Tensor) -> Tensor:
        """Return the costly part of the scoring, which is the same at any weights. (images, any width)."""

    @abstractmethod
    def terms(self, evidence: Tensor, weights: dict[str, Tensor]) -> Terms:
        """Return the experts' sum at these weights. It must be linear in them."""

    @abstractmethod
    def weigh(self, evidence: Tensor) -> Tensor:
        """Return logits at the model's own weights. (images, states × objects)."""

    def pair_scores(self, features: Tensor) -> Tensor:
        return self.weigh(self.evidence(features))

    def merge_experts(self) -> None:
        """Once the weights are set, replace the experts that can be added up by their sum. No score changes."""

    def free_experts(self) -> None:
        """Free the memory that only `evidence` needs. A fold's model is kept just to weigh its evidence."""
