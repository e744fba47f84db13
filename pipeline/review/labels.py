"""Every product's labels as they stand: the sheet's, with the label file's laid over them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

import numpy as np

from pipeline.core.schema import BLANK, SEPARATOR, Attribute, Schema, join_values, split_values
from pipeline.data.label_entries import Entry, new_names, renamed
from pipeline.review.catalogue import Catalogue
from pipeline.review.label_table import Change
from pipeline.review.placing import Places

# The codes of a cell that says nothing, and of one that says that there is no label.
UNKNOWN, NO_LABEL = 0, 1


class Status(IntEnum):
    TO_DO = 0
    LABELLED = 1
    LEFT_OUT = 2


class Column:
    """One attribute's cells, each kept once under a code. `key` is that of its column in the label file."""

    def __init__(self, name: str, key: str, is_state: bool, names: Sequence[Entry]) -> None:
        self.name, self.key, self.is_state = name, key, is_state
        self.cells = ["", BLANK]
        self._codes = {"": UNKNOWN, BLANK: NO_LABEL}
        self._spellings: dict[str, str] = {}
        self.new_names = new_names(names, key)
        given = (entry.labels[key] for entry in names if entry.labels.get(key, BLANK) != BLANK)
        self.names = {self._spelt(value) for cell in given for value in self.values_in(cell)}

    def values_in(self, cell: str) -> list[str]:
        if self.is_state and SEPARATOR in cell:
            return split_values(cell)
        return [] if cell in ("", BLANK) else [cell]

    def cell_of(self, values: Sequence[str]) -> str:
        return join_values(values) if len(values) > 1 else "".join(values) or BLANK

    def code_of(self, cell: str) -> int:
        """Return a cell's code. Cells that differ in letter case or in the order of their values have the same."""
        if cell not in self._codes:
            usual = self.cell_of([self._spelt(value) for value in self.values_in(cell)])
            if usual not in self._codes:
                self._codes[usual] = len(self.cells)
                self.cells.append(usual)
            self._codes[cell] = self._codes[usual]
        return self._codes[cell]

    def _spelt(self, label: str) -> str:
        return self._spellings.setdefault(label.casefold(), label)


class Labels:
    """`codes`, (products, attributes), index each column's cells. `given` has them as text, for the model.

    `has_several` names the attributes that a saved model gives several values. `strays` are the entries whose photos
    the app does not show.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        places: Places,
        keys: Mapping[str, str],
        entries: Sequence[Entry],
        has_several: Iterable[str] = (),
    ) -> None:
        self._catalogue, self._places, self._has_several = catalogue, places, set(has_several)
        self.name_entries = [entry for entry in entries if not entry.image]
        self.columns = [
            Column(name, key, place < len(keys) - 1, self.name_entries)
            for place, (name, key) in enumerate(keys.items())
        ]
        self.codes = np.zeros((len(catalogue.products), len(keys)), np.int32)
        self.is_decided = np.zeros(len(catalogue.products), bool)
        self.decided_at = np.zeros(len(catalogue.products), "S20")
        self.given: dict[int, dict[str, str]] = {}
        self.random: set[int] = set()
        self.rechecked: set[int] = set()
        self._entries_of: dict[str, dict[str, Entry]] = defaultdict(dict)
        self.strays = [x for x in entries if x.image and places.file_of(x) not in catalogue.products_of]
        in_sheet = (number for number, product in enumerate(catalogue.products) if product.labels)
        self.update([Change(None, entry) for entry in entries if entry.image], in_sheet)

    def update(self, changes: Iterable[Change], others: Iterable[int] = ()) -> list[int]:
        """Take in changes to the entries of photos, and return the products that they and `others` concern."""
        files = []
        for before, after in changes:
            if before:
                files.append(self._places.file_of(before))
                self._entries_of[files[-1]].pop(before.key, None)
            if after:
                files.append(self._places.file_of(after))
                self._entries_of[files[-1]][after.key] = after
        products = sorted({*others, *(x for file in files for x in self._catalogue.products_of.get(file, ()))})
        for product in products:
            self._settle(product)
        self.counts = list(map(self._counts, range(len(self.columns))))
        self.schema = Schema(list(map(self._attribute, range(len(self.columns)))))
        self.statuses = self._statuses()
        return products

    @property
    def new_names(self) -> dict[str, dict[str, str]]:
        """For each attribute, what its former labels are now called."""
        return {column.name: column.new_names for column in self.columns}

    def cells(self, product: int) -> list[str]:
        """Return a product's labels. One that is not known is the empty text."""
        return [column.cells[code] for column, code in zip(self.columns, self.codes[product].tolist(), strict=True)]

    def entries_at(self, file: str) -> list[Entry]:
        return list(self._entries_of.get(file, {}).values())

    def entries_of(self, product: int) -> list[Entry]:
        return [entry for file in self._catalogue.own_photos(product) for entry in self.entries_at(file)]

    def decided(self, product: int) -> dict[str, str]:
        """Return what the label file says of a product, by its columns' keys.

        If its photos' rows disagree, the odd one out counts, since that is the one that was edited.
        """
        entries, decided = self.entries_of(product), {}
        if len(entries) == 1:
            return dict(entries[0].labels)
        for column in self.columns:
            if cells := Counter(entry.labels[column.key] for entry in entries if column.key in entry.labels):
                decided[column.key] = cells.most_common()[-1][0]
        return decided

    def having(self, attribute: int, label: str) -> np.ndarray:
        """Return which products have been given this label. (products,)."""
        column = self.columns[attribute]
        return np.array([label in column.values_in(cell) for cell in column.cells])[self.codes[:, attribute]]

    def _settle(self, product: int) -> None:
        entries, decided = self.entries_of(product), self.decided(product)
        in_sheet = self._catalogue.products[product].labels
        given = {}
        for place, column in enumerate(self.columns):
            earlier = renamed(in_sheet.get(column.name, ""), column.new_names)
            code = column.code_of(decided.get(column.key) or ("" if earlier == BLANK else earlier))
            self.codes[product, place] = code
            if code > NO_LABEL:
                given[column.name] = column.cells[code]
        self.is_decided[product] = bool(entries)
        self.decided_at[product] = max((entry.decided for entry in entries), default="").encode()
        self.given.pop(product, None)
        self.random.discard(product)
        self.rechecked.discard(product)
        if given:
            self.given[product] = given
        if any(entry.random for entry in entries):
            self.random.add(product)
        if any(entry.rechecked for entry in entries):
            self.rechecked.add(product)

    def _cells_in_use(self, attribute: int) -> dict[str, int]:
        counts, cells = np.bincount(self.codes[:, attribute]), self.columns[attribute].cells
        return {cells[code]: int(counts[code]) for code in np.flatnonzero(counts)}

    def _counts(self, attribute: int) -> dict[str, int]:
        """Return each label of an attribute, in alphabetical order, with the number of products that have it."""
        column = self.columns[attribute]
        counts = dict.fromkeys(column.names, 0)
        for cell, count in self._cells_in_use(attribute).items():
            for label in column.values_in(cell):
                counts[label] = counts.get(label, 0) + count
        return {label: counts[label] for label in sorted(counts, key=str.casefold)}

    def _attribute(self, attribute: int) -> Attribute:
        column = self.columns[attribute]
        several = any(len(column.values_in(cell)) > 1 for cell in self._cells_in_use(attribute))
        return Attribute(column.name, list(self.counts[attribute]), several or column.name in self._has_several)

    def _statuses(self) -> np.ndarray:
        """Return each product's `Status`. An attribute that has no labels at all is not asked for. (products,)."""
        is_asked = np.array([bool(counts) for counts in self.counts])
        codes = self.codes[:, is_asked] if is_asked.any() else self.codes
        conditions = [(codes == NO_LABEL).all(axis=1), (codes == UNKNOWN).any(axis=1)]
        return np.select(conditions, [Status.LEFT_OUT, Status.TO_DO], Status.LABELLED)
