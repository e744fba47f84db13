"""Where a plain table has each attribute, which of its rows are one product, and how a label is written into it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from pipeline.core.errors import CzslError, suggestion
from pipeline.core.schema import SEPARATOR, Attribute, Schema
from pipeline.core.settings.data import Columns
from pipeline.data.listing import tidy
from pipeline.data.reading.columns import ABSENT, column_key, flag_for, wanted_by
from pipeline.data.reading.grids import Line
from pipeline.data.reading.header import Table
from pipeline.data.reading.values import is_spreadsheet_error, listed_in


class LeftBlankError(Exception):
    """A cell cannot be filled. The text ends the sentence "It stays blank, since …"."""


class Row(NamedTuple):
    """A line with its photos, and its values by the place of each attribute that the sheet has."""

    line: Line
    photos: Sequence[str]
    values: dict[int, list[str]]


@dataclass(frozen=True)
class Item:
    """Photos that get one answer, and the values that are `known` of them, by the attribute's place.

    `given` has the line of each known cell that is to be checked, and `blanks` the lines that lack each attribute.
    """

    photos: list[str]
    known: dict[int, list[str]]
    given: dict[int, Line] = field(default_factory=dict)
    blanks: dict[int, list[Line]] = field(default_factory=dict)


class Layout:
    """A plain table. `table` is the sheet as it stands, and `view` is where its photos and labels are read.

    `columns` has the name of each attribute's column, by the attribute's place. Those in `added` are new.
    """

    def __init__(self, table: Table, view: Table, schema: Schema, flags: Columns) -> None:
        self.table, self.view, self.schema = table, view, schema
        self._spellings = cache(self._spellings_in)
        self._separator = cache(self._separator_in)
        self.columns = self._find_columns(flags)
        self.added = [name for name in self.columns.values() if name not in table.header]
        positions = {name: view.header.index(name) for name in self.columns.values() if name in view.header}
        self._labelled = replace(view, positions=positions)

    def row(self, line: Line, photos: Sequence[str]) -> Row:
        """Return one of the view's lines with its values."""
        cells = self._labelled.record(line)
        values = {x: _values(self.schema.attributes[x], cells.get(name, "")) for x, name in self.columns.items()}
        return Row(line, photos, values)

    def product_of(self, line: Line, photos: Sequence[str]) -> object:
        """Return what the rows of one product have in common: their group, or else their very photos."""
        return tidy(self.view.record(line).get("group", "")) or tuple(photos) or line.place

    def items(self, rows: Sequence[Row]) -> Iterator[Item]:
        """Yield the items of one product's rows. A blank cell takes the value on which the other rows agree.

        Where they disagree, they are variants, and a row that does not say which it is goes by its own photos.
        """
        rivals = {x: {folded(row.values[x]): row.values[x] for row in rows if row.values[x]} for x in self.columns}
        agreed = {place: next(iter(values.values())) for place, values in rivals.items() if len(values) == 1}
        disputed = [place for place, values in rivals.items() if len(values) > 1]
        variants = defaultdict(list)
        for row in rows:
            own = tuple(folded(row.values[place]) for place in disputed)
            variants[own, () if all(own) else tuple(row.photos)].append(row)
        for own_rows in variants.values():
            item = Item(photos_of(own_rows), agreed | known_in(own_rows[0]))
            for row in own_rows:
                for place, values in row.values.items():
                    if values:
                        item.given.setdefault(place, row.line)
                    else:
                        item.blanks.setdefault(place, []).append(row.line)
            yield item

    def cells(self, line: Line, place: int, values: Sequence[str]) -> dict[str, str]:
        """Return the texts, by their columns' names, that give the line these values of an attribute."""
        column = self.columns[place]
        spelt = (self._spellings(place).get(value.casefold(), value) for value in values)
        return {column: self._separator(column).join(spelt)}

    def _values_under(self, attribute: Attribute, column: str) -> Iterator[str]:
        return (value for cell in set(self.view.values_under(column)) for value in _values(attribute, cell))

    def _spellings_in(self, place: int) -> dict[str, str]:
        """Return the sheet's own commonest spelling of each label that it has."""
        attribute, cells = self.schema.attributes[place], self.view.values_under(self.columns[place])
        counts = Counter(value for cell in cells for value in _values(attribute, cell))
        return {value.casefold(): value for value, _ in reversed(counts.most_common())}

    def _separator_in(self, column: str) -> str:
        """Return what most often stands between the values in the column's own cells."""
        counts = Counter(mark for cell in self.table.values_under(column) for mark in re.findall(r" ?[;,|] ?", cell))
        return counts.most_common(1)[0][0] if counts else self._usual_separator(column)

    def _usual_separator(self, column: str) -> str:
        return f"{SEPARATOR} "

    def _find_columns(self, flags: Columns) -> dict[int, str]:
        """Give each attribute the column that a flag names, or that has its name or its labels, or else a new one."""
        states = [place for place, attribute in enumerate(self.schema.states) if attribute.real_labels]
        if flags.states and len(flags.states) != len(states):
            names = ", ".join(f"'{self.schema.names[place]}'" for place in states) or "none"
            raise CzslError(f"Give {flag_for('state')} once for each state that the model tags, in order: {names}.")
        named = dict(zip(states, flags.states, strict=False)) | {len(self.schema.states): flags.object or ""}
        columns = {}
        for place, attribute in enumerate(self.schema.attributes):
            if attribute.real_labels and named.get(place) != ABSENT:
                columns[place] = self._flagged(named[place]) if named.get(place) else self._named(attribute.name)
        for place in [place for place, name in columns.items() if not name]:
            columns[place] = self._guessed(place, set(columns.values())) or self.schema.names[place]
        for name, count in Counter(columns.values()).items():
            if count > 1 or name in map(self.view.title, self.view.positions):
                raise CzslError(f"{self.table.path}: the column '{name}' would have two roles. Give each its own.")
            if self.table.header.count(name) > 1:
                raise CzslError(f"{self.table.path} has several columns named '{name}'. Rename all but one.")
        return columns

    def _flagged(self, name: str) -> str:
        if not self._named(name):
            raise CzslError(f"{self.table.path} has no column '{name}'. {suggestion(name, self.view.header)}")
        return self._named(name)

    def _named(self, name: str) -> str:
        return next((title for title in self.view.header if same_name(title, name)), "")

    def _guessed(self, place: int, taken: set[str]) -> str:
        """Return the column of a usual name for this kind of attribute that has most of its labels, if any has one."""
        attribute, role = self.schema.attributes[place], "state" if place < len(self.schema.states) else "object"
        labels = set(map(str.casefold, attribute.real_labels))
        usual = (self.view.header[column] for column in self.view.candidates(wanted_by(Columns()))[role])
        shared = {
            name: len(labels & folded(self._values_under(attribute, name))) for name in usual if name not in taken
        }
        return max(shared, key=shared.__getitem__) if any(shared.values()) else ""


def same_name(one: str, other: str) -> bool:
    """Tell whether two columns' names differ only in case, in punctuation, or as `Colour` and `color` do."""
    return column_key(one).replace("colour", "color") == column_key(other).replace("colour", "color")


def folded(values: Iterator[str] | Sequence[str]) -> frozenset[str]:
    return frozenset(map(str.casefold, values))


def photos_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(photo for row in rows for photo in row.photos))


def known_in(row: Row) -> dict[int, list[str]]:
    return {place: values for place, values in row.values.items() if values}


def _values(attribute: Attribute, cell: str) -> list[str]:
    text = tidy(cell)
    listed = listed_in(text)
    if listed is not None:
        return [tidy(value) for value in listed if tidy(value)]
    return [] if is_spreadsheet_error(text) else attribute.values_in(text)
