"""What the model says of every product after one refit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.core.schema import Attribute, Schema, join_values
from pipeline.evaluation.review.mistakes import SUSPECT_PROBABILITY
from pipeline.labelling.answers import set_answer, single_answer
from pipeline.models.probe.axes import Axes
from pipeline.models.probe.experts import Tables
from pipeline.models.probe.prior import Prior
from pipeline.models.probe.stacking import Probe
from pipeline.runtime.value_sets import ValueEvidence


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


class Fitted(NamedTuple):
    """The model that gave a tagging. In its `schema`, an attribute without labels has `BLANK` alone.

    `sets` turn the probe's probabilities into sets of values, by the place of each attribute that may have several.
    """

    schema: Schema
    axes: Axes
    priors: list[Prior]
    probe: Probe
    sets: dict[int, ValueEvidence]


@dataclass(frozen=True)
class Tagging:
    """Every product's tags. Where the person gave a label, the tag is that of a model that did not see the product's.

    Each list has an array of (products, real labels) for each attribute. `given` marks the person's labels, and
    `chosen` the tags. `scores`, (products, attributes), is the probability that a tag is right, and
    `label_probabilities` that the person's label is. Only the products in `is_encoded`, (products,), have tags.
    """

    schema: Schema
    is_encoded: np.ndarray
    given: list[np.ndarray]
    probabilities: list[np.ndarray]
    chosen: list[np.ndarray]
    scores: np.ndarray
    label_probabilities: np.ndarray
    model: Fitted

    @classmethod
    def of_shares(
        cls, schema: Schema, is_encoded: np.ndarray, shares: Tables, given: Tables, model: Fitted
    ) -> "Tagging":
        """Make tags of the probe's probabilities, (products, labels) for each attribute of the `model`."""
        answers = [
            set_answer(*own, model.sets[column]) if column in model.sets else single_answer(*own)
            for column, own in enumerate(zip(shares, given, strict=True))
        ]
        probabilities, chosen, scores, of_labels = zip(*answers, strict=True)

        def real(tables: Sequence[np.ndarray]) -> Tables:
            return [table[:, : len(own.real_labels)] for table, own in zip(tables, schema.attributes, strict=True)]

        chosen = real([marks & is_encoded[:, None] for marks in chosen])
        scores, of_labels = np.stack(scores, axis=1) * is_encoded[:, None], np.stack(of_labels, axis=1)
        return cls(schema, is_encoded, real(given), real(probabilities), chosen, scores, of_labels, model)

    @cached_property
    def doubt(self) -> np.ndarray:
        """The probability that a tag is wrong, among the attributes that the person has not labelled. (products,)."""
        return 1 - np.where(self.is_given, 1, self.scores).prod(axis=1)

    @cached_property
    def is_given(self) -> np.ndarray:
        """Which attributes the person has labelled. (products, attributes)."""
        return np.stack([given.any(axis=1) for given in self.given], axis=1)

    @cached_property
    def is_open(self) -> np.ndarray:
        """Which encoded products still lack a label. An attribute that has no labels yet asks for none. (products,)."""
        is_asked = [bool(attribute.real_labels) for attribute in self.schema.attributes]
        return self.is_encoded & ~(self.is_given[:, is_asked].all(axis=1) & any(is_asked))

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
        limits = [min(SUSPECT_PROBABILITY, 1 / max(1, len(own.real_labels))) for own in self.schema.attributes]
        found = [
            Suspect(product, *self._mistake(product, column), float(self.label_probabilities[product, column]))
            for product, column in np.argwhere(self.is_wrong & (self.label_probabilities < limits)).tolist()
        ]
        return sorted(found, key=lambda suspect: suspect.probability)

    def confusions(self) -> list[Confusion]:
        """Return each way in which tags differ from labels, the commonest first."""
        mistakes = np.argwhere(self.is_wrong)[np.argsort(-self.scores[self.is_wrong], kind="stable")]
        products: dict[tuple[str, str, str], list[int]] = {}
        for product, column in mistakes.tolist():
            products.setdefault(self._mistake(product, column), []).append(product)
        return sorted((Confusion(*kind, own) for kind, own in products.items()), key=lambda x: -len(x.products))

    def _mistake(self, product: int, column: int) -> tuple[str, str, str]:
        """Return the attribute's name, the person's label and the tag."""
        attribute = self.schema.attributes[column]
        given, chosen = self.given[column][product], self.chosen[column][product]
        return attribute.name, _cell(attribute, given), _cell(attribute, chosen)


def _cell(attribute: Attribute, marked: np.ndarray) -> str:
    labels = attribute.real_labels
    values = [labels[index] for index in np.flatnonzero(marked)]
    return join_values(values) if attribute.several else "".join(values)
