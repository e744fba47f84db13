"""What the model says of every product after one refit."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.core.schema import Attribute, Schema, join_values
from pipeline.evaluation.review.mistakes import SUSPECT_PROBABILITY


class Suspect(NamedTuple):
    """A product whose `label` the model doubts. It gives that label this `probability`, and would say `tag`."""

    product: int
    attribute: str
    label: str
    tag: str
    probability: float


class Confusion(NamedTuple):
    """The labelled products on which the model takes `label` for `tag`, with its surest mistakes first."""

    attribute: str
    label: str
    tag: str
    products: list[int]


@dataclass(frozen=True)
class Tagging:
    """Every product's tags. A labelled product has those of a model that did not see its label.

    Each list has an array of (products, real labels) for each attribute: `probabilities`, and `given`, which marks the
    labels that the person gave. `is_encoded`, (products,), marks the encoded products. The others have no tag.
    """

    schema: Schema
    is_encoded: np.ndarray
    probabilities: list[np.ndarray]
    given: list[np.ndarray]

    @cached_property
    def chosen(self) -> list[np.ndarray]:
        """The tags, as a mask of (products, real labels) for each attribute."""
        masks = map(_likeliest, self.schema.attributes, self.probabilities)
        return [mask & self.is_encoded[:, None] for mask in masks]

    @cached_property
    def scores(self) -> np.ndarray:
        """The probability that each attribute's tag is right. (products, attributes)."""
        scores = map(_probability_of, self.schema.attributes, self.probabilities, self.chosen)
        return np.stack(list(scores), axis=1) * self.is_encoded[:, None]

    @cached_property
    def doubt(self) -> np.ndarray:
        """The probability that a tag is wrong, among the attributes that the person has not labelled. (products,)."""
        return 1 - np.where(self.is_given, 1, self.scores).prod(axis=1)

    @cached_property
    def is_given(self) -> np.ndarray:
        """Which attributes the person has labelled. (products, attributes)."""
        return np.stack([given.any(axis=1) for given in self.given], axis=1)

    @cached_property
    def is_wrong(self) -> np.ndarray:
        """Where a tag differs from the person's label. (products, attributes)."""
        differs = [(given != chosen).any(axis=1) for given, chosen in zip(self.given, self.chosen, strict=True)]
        return np.stack(differs, axis=1) & self.is_given & self.is_encoded[:, None]

    def tags(self, product: int) -> dict[str, str]:
        """Return a product's tags as a table's cells, by attribute."""
        attributes = zip(self.schema.attributes, self.chosen, strict=True)
        return {attribute.name: _cell(attribute, chosen[product]) for attribute, chosen in attributes}

    def suspects(self) -> list[Suspect]:
        """Return the labels that are probably wrong, the likeliest first."""
        found = []
        for column, attribute in enumerate(self.schema.attributes):
            products = np.flatnonzero(self.is_wrong[:, column])
            given, chosen = self.given[column][products], self.chosen[column][products]
            probabilities = _probability_of(attribute, self.probabilities[column][products], given)
            limit = min(SUSPECT_PROBABILITY, 1 / max(1, len(attribute.real_labels)))
            for row in np.flatnonzero(probabilities < limit):
                cells = _cell(attribute, given[row]), _cell(attribute, chosen[row])
                found.append(Suspect(int(products[row]), attribute.name, *cells, float(probabilities[row])))
        return sorted(found, key=lambda suspect: suspect.probability)

    def confusions(self) -> list[Confusion]:
        """Return each way in which tags differ from labels, the commonest first."""
        mistakes = np.argwhere(self.is_wrong)[np.argsort(-self.scores[self.is_wrong], kind="stable")]
        products: dict[tuple[str, str, str], list[int]] = {}
        for product, column in mistakes.tolist():
            attribute = self.schema.attributes[column]
            label, tag = (_cell(attribute, masks[column][product]) for masks in (self.given, self.chosen))
            products.setdefault((attribute.name, label, tag), []).append(product)
        return sorted((Confusion(*kind, own) for kind, own in products.items()), key=lambda x: -len(x.products))


def _likeliest(attribute: Attribute, probabilities: np.ndarray) -> np.ndarray:
    """Mark the likeliest label and, where a product may have several, every other that is more likely than not."""
    chosen = probabilities > 0.5 if attribute.several else np.zeros(probabilities.shape, bool)
    if attribute.real_labels:
        chosen[np.arange(len(chosen)), probabilities.argmax(axis=1)] = True
    return chosen


def _probability_of(attribute: Attribute, probabilities: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Return the probability that each product has exactly the marked labels. (products,)."""
    return np.where(marked, probabilities, 1 - probabilities if attribute.several else 1).prod(axis=1)


def _cell(attribute: Attribute, marked: np.ndarray) -> str:
    labels = attribute.real_labels
    return join_values(labels[index] for index in np.flatnonzero(marked))
