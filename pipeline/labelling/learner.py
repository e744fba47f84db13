"""The model behind the labelling app: it encodes products, refits on their labels, and chooses the next cards."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pipeline.core.schema import Attribute, Schema
from pipeline.labelling.backbone import Backbone
from pipeline.labelling.tagging import Tagging
from pipeline.runtime.familiarity import unit_rows
from pipeline.runtime.spec import LAST_STAGE

# Each labelled product's cells, by attribute. A cell that is empty or missing is not known.
Labels = Mapping[int, Mapping[str, str]]
# For each attribute, what the saved model's labels are now called.
Renamed = Mapping[str, Mapping[str, str]]
FIRST_BATCH, LARGEST_BATCH, BATCH_SECONDS = 16, 256, 3.0
RANDOM_EVERY = 5


class Card(NamedTuple):
    """A product to label. One that `is_random` counts towards the estimate."""

    product: int
    is_random: bool


class Learner:
    """Learns the tags of `products`, each of which is a list of photos, and goes by its place in that list.

    One thread may run `encode` while another calls the other methods. `failures` has the cause for each photo that
    could not be read, and `is_encoded` marks the products that can be tagged so far.
    """

    def __init__(self, backbone: Backbone, products: Sequence[Sequence[Path]], seed: int = 0) -> None:
        self.backbone, self._products = backbone, products
        self.failures: dict[Path, str] = {}
        self.is_encoded = np.zeros(len(products), bool)
        self._shuffled = np.random.default_rng(seed).permutation(len(products))
        self._columns = backbone.spec.columns([LAST_STAGE])
        self._embeddings = np.zeros((len(products), len(self._columns)), np.float32)
        attributes = backbone.tagger.model.schema.attributes if backbone.tagger else []
        self._opinions = {x.name: np.zeros((len(products), len(x.labels)), np.float32) for x in attributes}

    def encode(self, first: Iterable[int] = ()) -> Iterator[int]:
        """Encode the products, those in `first` first, and yield how many are done after every few seconds."""
        order, done, size = list(dict.fromkeys([*first, *self._shuffled.tolist()])), 0, FIRST_BATCH
        while done < len(order):
            batch, start = order[done : done + size], time.monotonic()
            self._encode(batch)
            done += len(batch)
            if time.monotonic() - start < BATCH_SECONDS / 2:
                size = min(2 * size, LARGEST_BATCH)
            yield done

    def _encode(self, products: list[int]) -> None:
        features = {}
        for batch in self.backbone.extractor.encode([x for product in products for x in self._products[product]]):
            features.update(zip(batch.images, batch.features, strict=True))
            self.failures = self.failures | dict(batch.failures)
        for product in products:
            rows = np.array([features[photo] for photo in self._products[product] if photo in features])
            if len(rows):
                self._embeddings[product] = unit_rows(rows[:, self._columns]).mean(axis=0)
                for table, own in zip(self._opinions.values(), self.backbone.opinions(rows), strict=True):
                    table[product] = own.mean(axis=0)
                self.is_encoded[product] = True

    def fit(self, schema: Schema, labels: Labels, renamed: Renamed | None = None) -> Tagging:
        """Return every encoded product's tags, learnt from these labels. Labels that the schema lacks are ignored."""
        is_encoded = self.is_encoded.copy()
        given = [self._given(attribute, labels) for attribute in schema.attributes]
        probabilities = []
        for prior, marks in zip(self._priors(schema, renamed or {}), given, strict=True):
            rows = np.flatnonzero(marks.any(axis=1) & is_encoded)
            if len(rows):
                values = self._embeddings - self._embeddings[is_encoded].mean(axis=0)
                inverse = np.linalg.inv(values[rows] @ values[rows].T + 0.1 * np.eye(len(rows)))
                residuals = marks[rows] - softmax(prior[rows], axis=1)
                change = values @ (values[rows].T @ inverse @ residuals)
                change[rows] = residuals - inverse @ residuals / inverse.diagonal()[:, None]
                prior = prior + 6 * change
            probabilities.append(softmax(prior, axis=1).astype(np.float32) if prior.size else prior)
        return Tagging(schema, is_encoded, probabilities, given)

    def queue(self, tagging: Tagging, count: int, skip: Collection[int] = ()) -> list[Card]:
        """Return the next cards: encoded products that lack a label and are not in `skip`, the most useful first."""
        learnt = [bool(attribute.real_labels) for attribute in tagging.schema.attributes]
        is_open = tagging.is_encoded & ~(tagging.is_given[:, learnt].all(axis=1) & any(learnt))
        is_open[list(skip)] = False
        products = self._shuffled[is_open[self._shuffled]][:count].tolist()
        return [Card(product, place % RANDOM_EVERY == 0) for place, product in enumerate(products)]

    def _given(self, attribute: Attribute, labels: Labels) -> np.ndarray:
        index_of = {label: index for index, label in enumerate(attribute.real_labels)}
        given = np.zeros((len(self._products), len(index_of)), bool)
        for product, cells in labels.items():
            values = attribute.values_in(cells.get(attribute.name, ""))
            given[product, [index_of[value] for value in values if value in index_of]] = True
        return given

    def _priors(self, schema: Schema, renamed: Renamed) -> list[np.ndarray]:
        priors = [np.zeros((len(self._products), len(x.real_labels)), np.float32) for x in schema.attributes]
        if self.backbone.reads_names:
            vectors = [self.backbone.name_vectors(x.real_labels, schema.object.real_labels) for x in schema.states]
            priors = [100 * self._embeddings @ own.T for own in (*(states for states, _ in vectors), vectors[0][1])]
        tagger = self.backbone.tagger
        known = {x.name: x.labels for x in tagger.model.schema.attributes} if tagger else {}
        for column, attribute in enumerate(schema.attributes):
            if attribute.name in known:
                now = [renamed.get(attribute.name, {}).get(label, label) for label in known[attribute.name]]
                is_same = np.array(now, object)[:, None] == np.array(attribute.real_labels, object)
                priors[column] = np.log(self._opinions[attribute.name] @ is_same + 1e-3)
        return priors
