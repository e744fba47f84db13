"""What the model says of every product after one refit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from pipeline.core.schema import Attribute, Schema, join_values
from pipeline.evaluation.review.mistakes import SUSPECT_PROBABILITY
from pipeline.models.probe.axes import Axes
from pipeline.models.probe.experts import Tables
from pipeline.models.probe.prior import Prior
from pipeline.models.probe.stacking import Probe
from pipeline.runtime.value_sets import LARGEST_SET, ValueEvidence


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
    """The model that gave a tagging. In its `schema`, an attribute without labels has `BLANK` alone."""

    schema: Schema
    axes: Axes
    priors: list[Prior]
    probe: Probe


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
            (_set_answer if attribute.several else _single_answer)(own, marks)
            for attribute, own, marks in zip(schema.attributes, shares, given, strict=True)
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


class _Answer(NamedTuple):
    """One attribute's part of a `Tagging`."""

    probabilities: np.ndarray
    chosen: np.ndarray
    scores: np.ndarray
    label_probabilities: np.ndarray


def _single_answer(shares: np.ndarray, given: np.ndarray) -> _Answer:
    chosen = np.arange(shares.shape[1]) == shares.argmax(axis=1, keepdims=True)
    return _Answer(shares, chosen, shares.max(axis=1), (shares * given).sum(axis=1))


def _set_answer(shares: np.ndarray, given: np.ndarray) -> _Answer:
    """Read `shares` as the chance of drawing each value from a product's set, as a saved model does."""
    sizes = size_logits(given)
    sets = ValueEvidence(np.zeros(1), 1.0, sizes).sets(shares.astype(np.float64), np.ones(1, bool))
    chosen, scores = sets.best()
    # With no label and no text all values tie, and the likeliest set would hold them all.
    chosen &= chosen.cumsum(axis=1) <= np.where(np.ptp(shares, axis=1, keepdims=True) > 0, len(sizes), 1)
    of_labels = np.exp((sets.logits * given).sum(axis=1) + sizes[given.sum(axis=1).clip(1, len(sizes)) - 1])
    return _Answer(sets.value_probabilities().astype(np.float32), chosen, scores, of_labels / sets.total)


def size_logits(given: np.ndarray) -> np.ndarray:
    """Return the logits of a set's sizes, from 1 on, at which sets are about as large as those `given`."""
    counts = np.bincount(given.sum(axis=1).clip(max=LARGEST_SET), minlength=3)[1 : 1 + given.shape[1]] + 0.1
    counts[0] += 1
    return np.log(counts / counts.sum()) + gammaln(np.arange(len(counts)) + 2)


def _cell(attribute: Attribute, marked: np.ndarray) -> str:
    labels = attribute.real_labels
    values = [labels[index] for index in np.flatnonzero(marked)]
    return join_values(values) if attribute.several else "".join(values)
