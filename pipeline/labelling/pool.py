"""The features of all products, in a few kilobytes for each, filled in while they are being encoded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.models.probe.axes import Axes
from pipeline.runtime.familiarity import unit_rows

# The axes are found again whenever the encoded products have doubled, and for the last time from about this many.
SAMPLE = 2048


class Reduced(NamedTuple):
    """The `coordinates` of all products, (products, axes), along these `axes`."""

    axes: Axes
    coordinates: np.ndarray


class Pool:
    """Holds each product's mean features, `reduced`, and its mean unit embedding and `opinions` in full.

    One thread may `add` while others read. A reader copies `is_encoded` first, since a product is marked there last.
    """

    def __init__(self, products: int, width: int, embedding: np.ndarray, opinion_widths: Sequence[int]) -> None:
        self.is_encoded = np.zeros(products, bool)
        self.embeddings = np.zeros((products, len(embedding)), np.float32)
        self.opinions = [np.zeros((products, labels), np.float32) for labels in opinion_widths]
        self.reduced = Reduced(
            Axes.of(np.zeros((1, width), np.float32), embedding), np.zeros((products, 1), np.float32)
        )
        self._embedding, self._sampled = embedding, 0
        self._sample: dict[int, np.ndarray] = {}

    def add(self, owners: np.ndarray, features: np.ndarray, opinions: Sequence[np.ndarray], is_last: bool) -> None:
        """Add all the photos of some products. `owners`, (photos,), is each photo's product."""
        products, places, sizes = np.unique(owners, return_inverse=True, return_counts=True)
        means = ((places == np.arange(len(products))[:, None]) / sizes[:, None]).astype(np.float32)
        self.embeddings[products] = means @ unit_rows(features[:, self._embedding])
        for table, own in zip(self.opinions, opinions, strict=False):
            table[products] = means @ own
        features = means @ features
        self.reduced.coordinates[products] = self.reduced.axes.coordinates(features)
        if self._sampled < SAMPLE:
            self._sample.update(zip(products.tolist(), features, strict=True))
            if self._sample and (is_last or len(self._sample) >= min(2 * self._sampled, SAMPLE)):
                self._find_axes()
        self.is_encoded[products] = True

    def _find_axes(self) -> None:
        features = np.array(list(self._sample.values()))
        axes = Axes.of(features, self._embedding)
        coordinates = np.zeros((len(self.is_encoded), len(axes.variances)), np.float32)
        coordinates[list(self._sample)] = axes.coordinates(features)
        self.reduced, self._sampled = Reduced(axes, coordinates), len(features)
        if self._sampled >= SAMPLE:
            self._sample = {}
