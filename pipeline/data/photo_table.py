"""The one table that every layout comes down to: photos, each with a label for every attribute of the schema."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.core.schema import BLANK, Attribute, Schema, split_values
from pipeline.core.storage.digests import derived_seed
from pipeline.data.manifest import ListedPair, Manifest, Row

# The index that stands for a blank label.
NO_LABEL = -1


class Photo(NamedTuple):
    """A labelled photo. `labels` are in the order of the schema's attributes, and the other fields are a `Row`'s."""

    image: str
    labels: tuple[str, ...] = ()
    split: str = ""
    episodic_split: str = ""
    sha256: str = ""
    group: str = ""

    @property
    def state(self) -> str:
        """The label of the first state attribute."""
        return self.labels[0]

    @property
    def object(self) -> str:
        return self.labels[-1]

    def as_row(self, attribute: int = 0) -> Row:
        """Return the photo as a manifest's row, with that attribute as its state."""
        state = self.labels[attribute]
        return Row(self.image, state, self.object, self.split, self.episodic_split, self.sha256, self.group)


@dataclass(frozen=True)
class PhotoTable:
    """Labelled photos with their schema. A relative path to a photo starts at `folder`.

    `imageless` are pairs of a label of the first state attribute and an object, which are listed without a photo.
    """

    schema: Schema
    photos: Sequence[Photo]
    folder: Path
    imageless: Sequence[ListedPair] = ()

    @classmethod
    def of_manifest(cls, manifest: Manifest, state_name: str = "state", object_name: str = "object") -> "PhotoTable":
        schema = Schema([Attribute(state_name, manifest.states), Attribute(object_name, manifest.objects)])
        rows = manifest.rows
        photos = [Photo(row.image, row.pair, row.split, row.episodic_split, row.sha256, row.group) for row in rows]
        return cls(schema, photos, manifest.folder, manifest.imageless)

    @cached_property
    def views(self) -> list[Manifest]:
        """A manifest for each state attribute, which pairs it with the object. A model learns from one of these.

        Of a cell with several values it has one, which is drawn at random for each product.
        """
        views = []
        for place, attribute in enumerate(self.schema.states):
            rows, imageless = [photo.as_row(place) for photo in self.photos], list(self.imageless)
            if attribute.several:
                rows = [row._replace(state=_drawn_value(row)) for row in rows]
            if place:  # only the objects of those pairs are this attribute's concern
                imageless = [ListedPair(attribute.labels[0], pair.object, "") for pair in imageless]
            listed = {row.state for row in rows} | {pair.state for pair in imageless}
            imageless += [ListedPair(label, rows[0].object, "") for label in attribute.labels if label not in listed]
            views.append(Manifest(rows, self.folder, imageless))
        return views

    @cached_property
    def cells(self) -> list[list[str]]:
        """What each attribute's cells may hold: its labels or, if it has several values, the sets that photos have."""
        return [
            sorted({photo.labels[place] for photo in self.photos}) if attribute.several else attribute.labels
            for place, attribute in enumerate(self.schema.attributes)
        ]

    @cached_property
    def labels(self) -> np.ndarray:
        """Each photo's labels as indices into `cells`, or `NO_LABEL`. (photos, attributes)."""
        columns = []
        for place, cells in enumerate(self.cells):
            index_of = {cell: index for index, cell in enumerate(cells)} | {BLANK: NO_LABEL}
            columns.append([index_of[photo.labels[place]] for photo in self.photos])
        return np.array(columns, np.int64).T

    def has_labels(self, place: int, rows: np.ndarray) -> np.ndarray:
        """Return which of an attribute's labels those photos have. A blank cell has none. (rows, labels)."""
        attribute = self.schema.attributes[place]
        if not attribute.several:
            return self.labels[rows, place, None] == np.arange(len(attribute.labels))
        return value_masks(attribute, [self.photos[row].labels[place] for row in rows])

    def set_sizes(self, place: int) -> np.ndarray:
        """Return how many values of that attribute each photo has. (photos,)."""
        return np.array([len(split_values(photo.labels[place])) for photo in self.photos])

    @cached_property
    def has_products(self) -> bool:
        """Whether any product has several photos."""
        return bool((self.first_of_product != np.arange(len(self.photos))).any())

    @cached_property
    def first_of_product(self) -> np.ndarray:
        """For each photo, the place of its product's first photo with the same labels. (photos,)."""
        firsts: dict[tuple[str | int, tuple[str, ...]], int] = {}
        keys = ((photo.group or place, photo.labels) for place, photo in enumerate(self.photos))
        return np.array([firsts.setdefault(key, place) for place, key in enumerate(keys)])

    def path_of(self, photo: Photo) -> Path:
        return Path(os.path.normpath(self.folder / photo.image))

    def all_in_train(self) -> "PhotoTable":
        """Return the same table with every photo in the train split."""
        photos = [photo._replace(split="train") for photo in self.photos]
        return replace(self, photos=photos, imageless=[pair._replace(split="") for pair in self.imageless])


def value_masks(attribute: Attribute, cells: Sequence[str]) -> np.ndarray:
    """Return which of the attribute's values each joined text holds. (cells, labels)."""
    index_of = {label: index for index, label in enumerate(attribute.labels)}
    masks = np.zeros((len(cells), len(index_of)), bool)
    for mask, cell in zip(masks, cells, strict=True):
        mask[[index_of[value] for value in split_values(cell)]] = True
    return masks


def _drawn_value(row: Row) -> str:
    values = split_values(row.state) or [BLANK]
    return values[derived_seed("value", row.group or row.sha256 or row.image) % len(values)]
