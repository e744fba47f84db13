"""The label file's rows in memory. What a spreadsheet did to it is kept: its delimiter, its order and its columns."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK
from pipeline.data.label_entries import (
    CORRECTIONS,
    LABEL_COLUMN,
    LEFT_OUT,
    Entry,
    entries_in,
    guarded,
)
from pipeline.data.label_mark import VERSION_COLUMN
from pipeline.data.reading.cells import DELIMITERS, readings
from pipeline.data.reading.columns import column_key
from pipeline.data.reading.corrections import is_header, open_corrections

# The columns that follow the photo and its labels.
OWN_COLUMNS = ("group", "rechecked", "random", "formerly", "decided", "content", VERSION_COLUMN)


class NotALabelFileError(CzslError):
    """The file is a table that the app did not write."""


class Change(NamedTuple):
    """An entry that is added, replaced or taken out."""

    before: Entry | None
    after: Entry | None

    def reversed(self) -> "Change":
        return Change(self.after, self.before)


class _Row(NamedTuple):
    entry: Entry
    cells: list[str]
    line: bytes  # kept, so that a decision does not have to format every row again


@dataclass(frozen=True)
class LabelTable:
    """A header and its rows. `above` are any lines over the header, such as a title."""

    header: list[str] = field(default_factory=list)
    delimiter: str = ","
    above: Sequence[list[str]] = ()
    caution: str = ""  # about an encoding that had to be guessed
    _rows: dict[int, _Row] = field(default_factory=dict)
    _numbers: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the rows that have each key

    @classmethod
    def read(cls, path: Path, encoding: str | None) -> "LabelTable":
        source = readings(path, encoding)
        table = open_corrections(source)
        if table is None:
            raise NotALabelFileError(f"{path} has no column '{VERSION_COLUMN}'.")
        if source.grids[0].tab:
            raise CzslError(f"{path} is a workbook. Save it as CSV.")
        tops = ([line.cells for line in grid.top()] for grid in source.grids)
        delimiter, top = next(pair for pair in zip(DELIMITERS, tops, strict=True) if any(map(is_header, pair[1])))
        above = list(itertools.takewhile(lambda cells: not is_header(cells), top))
        is_whole = path.read_bytes().rstrip(b"\0").endswith((b"\n", b"\r")) or not table.lines
        if not is_whole and not table.values_under(VERSION_COLUMN)[-1]:
            raise CzslError(f"{path} ends in the middle of a row. If you typed that row, end it with a line break.")
        result = cls(table.header, delimiter, above, source.caution)
        for number, (line, entry) in enumerate(zip(table.lines, entries_in(table), strict=True)):
            result._put(number, entry, line.cells)
        return result

    def entries(self) -> Iterator[Entry]:
        """Yield the entries that say something, in order. Of two with one key, the last counts."""
        for number, (entry, _, _) in self._rows.items():
            if entry.labels and self._numbers[entry.key][-1] == number:
                yield entry

    def get(self, key: str) -> Entry | None:
        entry = self._rows[self._numbers[key][-1]].entry if key in self._numbers else None
        return entry if entry and entry.labels else None

    def with_columns(self, titles: Sequence[str]) -> "LabelTable":
        """Return the table in the present format, with a column for each of these labels' titles."""
        has = set(map(column_key, self.header))
        added = [title for title in ("image", *titles, *OWN_COLUMNS) if column_key(title) not in has]
        if not added:
            return self
        result = LabelTable([*self.header, *added], self.delimiter, self.above, self.caution)
        for number, (entry, cells, _) in self._rows.items():
            result._put(number, entry, result._cells(entry, cells + [""] * len(added)))
        return result

    def changed(self, changes: Iterable[Change]) -> "LabelTable":
        """Return the table after the changes. A row keeps its place, and the cells in the user's own columns."""
        result = replace(self, _rows=dict(self._rows), _numbers=dict(self._numbers))
        free_numbers = itertools.count(next(reversed(self._rows), 0) + 1)
        blank = [""] * len(self.header)
        for before, after in changes:
            numbers = result._numbers.pop(before.key, ()) if before else ()
            if after:
                for number in numbers + result._numbers.pop(after.key, ()) or [next(free_numbers)]:
                    old_cells = result._rows[number].cells if number in result._rows else blank
                    result._put(number, after, self._cells(after, old_cells))
            else:
                result._take_out(numbers)
        return result

    def as_bytes(self) -> bytes:
        """Return the file's content. It starts with the mark by which Excel knows UTF-8."""
        top = b"".join(map(self._line, [*self.above, self.header]))
        return b"".join(["\ufeff".encode(), top, *[row.line for row in self._rows.values()]])

    def _put(self, number: int, entry: Entry, cells: list[str]) -> None:
        self._rows[number] = _Row(entry, cells, self._line(cells))
        self._numbers[entry.key] = (*self._numbers.get(entry.key, ()), number)

    def _take_out(self, numbers: Iterable[int]) -> None:
        """Delete the rows. One in which the user has written a note stays, and says nothing of its labels."""
        for number in numbers:
            entry, cells, _ = self._rows[number]
            nothing = Entry({})
            if self._cells(nothing, cells) == self._cells(nothing, [""] * len(cells)):
                del self._rows[number]
            else:
                silent = Entry({}, entry.image, entry.content, entry.group)
                self._put(number, silent, self._cells(silent, cells))

    def _cells(self, entry: Entry, old_cells: list[str]) -> list[str]:
        """Return a row's cells with the entry written into them."""
        labels = {column_key(title): "" for title in self.header if LABEL_COLUMN.fullmatch(title)}
        if entry.image and all(entry.labels.get(key) == BLANK for key in labels):
            labels = dict.fromkeys(labels, LEFT_OUT)
        else:
            labels |= entry.labels
        own = entry._asdict() | labels | {column_key(VERSION_COLUMN): str(CORRECTIONS.version)}
        own |= {"rechecked": "yes" if entry.rechecked else "", "random": "yes" if entry.random else ""}
        del own["labels"]
        pairs = zip(map(column_key, self.header), old_cells, strict=True)
        return [guarded(own[key]) if key in own else cell for key, cell in pairs]

    def _line(self, cells: list[str]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter).writerow(cells)
        return text.getvalue().encode()
