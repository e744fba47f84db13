"""The model behind the labelling app: it encodes products, refits on their labels, and chooses the next cards."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.core.schema import Attribute, Schema
from pipeline.labelling.answers import fit_sets
from pipeline.labelling.backbone import Backbone, Renamed, with_some_label
from pipeline.labelling.pool import Pool
from pipeline.labelling.tagging import Fitted, Tagging
from pipeline.models.probe.experts import Examples
from pipeline.models.probe.stacking import FROM_MODEL, FROM_NAMES, fit_probe
from pipeline.runtime.choosing import most_worth_labelling

# Each labelled product's cells, by attribute. A cell that is empty or missing is not known.
Labels = Mapping[int, Mapping[str, str]]
FIRST_BATCH, LARGEST_BATCH, BATCH_SECONDS = 16, 256, 3.0
# A refit reads every labelled product, and this many of the others.
MOST_UNLABELLED = 3000
RANDOM_EVERY = 5


class Card(NamedTuple):
    """A product to label. One that `is_random` counts towards the estimate."""

    product: int
    is_random: bool


class Learner:
    """Learns the tags of `products`, each of which is a list of photos, and goes by its place in that list.

    One thread may run `encode` while another calls the other methods. `failures` has the cause for each photo that
    could not be read.
    """

    def __init__(self, backbone: Backbone, products: Sequence[Sequence[Path]], seed: int = 0) -> None:
        self.backbone, self._products = backbone, products
        self.failures: dict[Path, str] = {}
        self._shuffled = np.random.default_rng(seed).permutation(len(products))
        earlier = [len(own.labels) for own in backbone.tagger.model.schema.attributes] if backbone.tagger else []
        self._pool = Pool(len(products), backbone.spec.total_width, backbone.embedding, earlier)

    def encode(self, first: Iterable[int] = ()) -> Iterator[int]:
        """Encode the products, those in `first` first, and yield how many are done after every few seconds."""
        order, done, size = list(dict.fromkeys([*first, *self._shuffled.tolist()])), 0, FIRST_BATCH
        while done < len(order):
            batch, start = order[done : done + size], time.monotonic()
            done += len(batch)
            self._encode(batch, is_last=done == len(order))
            size = int(np.clip(size * BATCH_SECONDS / (time.monotonic() - start + 1e-6), FIRST_BATCH, 2 * size))
            size = min(size, LARGEST_BATCH)
            yield done

    def _encode(self, products: list[int], is_last: bool) -> None:
        photos = [(product, photo) for product in products for photo in self._products[product]]
        encoded: dict[Path, np.ndarray] = {}
        for batch in self.backbone.extractor.encode([photo for _, photo in photos]):
            encoded.update(zip(batch.images, batch.features, strict=True))
            self.failures = self.failures | dict(batch.failures)
        owners = np.array([product for product, photo in photos if photo in encoded], int)
        features = np.array([encoded[photo] for _, photo in photos if photo in encoded], np.float32)
        features = features.reshape(len(owners), self.backbone.spec.total_width)
        self._pool.add(owners, features, self.backbone.opinions(features), is_last)

    def fit(self, schema: Schema, labels: Labels, renamed: Renamed | None = None, hurry: bool = False) -> Tagging:
        """Return every encoded product's tags, learnt from these labels. Labels that the schema lacks are ignored.

        In a `hurry`, many new names are read only roughly, until `Backbone.read_names` has read them in full.
        """
        is_encoded, (axes, coordinates) = self._pool.is_encoded.copy(), self._pool.reduced
        learnt = with_some_label(schema)
        priors, origins = self.backbone.priors(schema, renamed or {}, hurry), self.backbone.origins(learnt)
        opinions = [None if origin is None else self._pool.opinions[origin] for origin in origins]
        given = [self._given(attribute, labels) for attribute in learnt.attributes]
        everything = Examples(
            coordinates,
            [prior.logits(self._pool.embeddings, own) for prior, own in zip(priors, opinions, strict=True)],
            [marks / marks.sum(axis=1, keepdims=True, dtype=np.float32).clip(min=1) for marks in given],
        )
        is_given = np.stack([marks.any(axis=1) for marks in given], axis=1)
        order = self._shuffled[is_encoded[self._shuffled]]
        is_labelled = is_given[order].any(axis=1)
        labelled, unlabelled = order[is_labelled], order[~is_labelled][:MOST_UNLABELLED]
        start = [FROM_NAMES if prior.inherited is None else FROM_MODEL for prior in priors]
        probe, held_out = fit_probe(everything.only(np.append(labelled, unlabelled)), axes.variances, start)
        shares = probe.probabilities(everything, known=everything.targets)
        for column, (own, held) in enumerate(zip(shares, held_out, strict=True)):
            own[labelled] = np.where(is_given[labelled, column, None], held[: len(labelled)], own[labelled])
        several = [column for column, attribute in enumerate(schema.attributes) if attribute.several]
        sets = {column: fit_sets(shares[column][labelled], given[column][labelled]) for column in several}
        return Tagging.of_shares(schema, is_encoded, shares, given, Fitted(learnt, axes, priors, probe, sets))

    def queue(self, tagging: Tagging, count: int, skip: Collection[int] = ()) -> list[Card]:
        """Return the next cards: encoded products that lack a label and are not in `skip`, the most useful first.

        Every fifth is drawn at random. Which places those take follows the number of labelled products, so that their
        share holds even if only the first card of each queue is labelled.
        """
        is_open, is_labelled = tagging.is_open.copy(), tagging.is_encoded & tagging.is_given.any(axis=1)
        is_open[list(skip)] = False
        places = is_labelled.sum() + np.arange(min(count, is_open.sum()))
        is_random = (places % RANDOM_EVERY == RANDOM_EVERY - 1).tolist()
        random = self._shuffled[is_open[self._shuffled]][: sum(is_random)].tolist()
        is_open[random] = False
        points, is_done = self._pool.reduced.coordinates, tagging.is_encoded & ~tagging.is_open
        chosen = most_worth_labelling(points, tagging.doubt, len(places) - len(random), is_open, is_done)
        sources = {True: iter(random), False: iter(chosen)}
        return [Card(next(sources[kind]), kind) for kind in is_random]

    def _given(self, attribute: Attribute, labels: Labels) -> np.ndarray:
        """Return which of the attribute's labels the person gave each product. (products, labels)."""
        places = {label: place for place, label in enumerate(attribute.labels)}
        given = np.zeros((len(self._products), len(places)), bool)
        for product, cells in labels.items():
            for value in attribute.values_in(cells.get(attribute.name, "")):
                if value in places:
                    given[product, places[value]] = True
        return given
