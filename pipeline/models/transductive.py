"""The base class of an open-world model that has its own way of adapting at test time."""

from abc import ABC, abstractmethod

from torch import Tensor


class Transductive(ABC):
    """Subclass this beside `PairModel` or `ProductModel`, and `adapt_to` takes the place of czsl's general method."""

    @abstractmethod
    def adapt_to(self, features: Tensor, strength: float) -> None:
        """Change the model to suit a split's unlabelled images, (images, width), before it scores them.

        It is called on a fresh copy of the trained model, with gradients on. The images come in an order that says
        nothing of their labels. Validation chooses `strength` from 0.25, 0.5 and 1, or chooses not to adapt.
        """
