"""Write a sheet back with its new cells. A CSV file keeps every other character, and a workbook every other part."""

import io
import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, Protocol

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from pipeline.core.errors import CzslError, counted
from pipeline.core.text import spreadsheet
from pipeline.data.listing import tidy
from pipeline.data.reading.cells import DelimitedRows
from pipeline.data.reading.grids import Line
from pipeline.data.reading.header import Table
from pipeline.runtime.sheet import NUMBER

log = logging.getLogger(__name__)

EXCEL_CELL_LENGTH, EXCEL_ROWS = 32_767, 1_048_576


class Filling(NamedTuple):
    """The new texts, by their columns' names, that give a line the attribute at that `place`."""

    line: Line
    place: int
    cells: dict[str, str]


class Output(Protocol):
    def obstacles(self, fillings: Sequence[Filling]) -> list[str]:
        """Return why each filling cannot be written, or the empty text if it can."""

    def content(self, fillings: Sequence[Filling], added: Sequence[str]) -> bytes:
        """Return the file with these fillings, and with the `added` columns after its own."""


class _Text:
    """What all CSV has in common: a cell has no type, so nothing but an apostrophe stops a formula."""

    def __init__(self, table: Table, delimiter: str, encoding: str) -> None:
        self._table, self._delimiter, self._encoding = table, delimiter, encoding
        self._texts_under = cache(lambda column: set(table.values_under(column)))

    def obstacles(self, fillings: Sequence[Filling]) -> list[str]:
        reasons = (itertools.starmap(self._obstacle, filling.cells.items()) for filling in fillings)
        return [next(filter(None, own), "") for own in reasons]

    def _obstacle(self, column: str, text: str) -> str:
        """An apostrophe would be imported with the label. A text that the column already has brings no new risk."""
        for new in (text, column) if column not in self._table.header else (text,):
            if could_run(new) and new not in self._texts_under(column):
                return f"a spreadsheet would run '{new}' in a CSV file as a formula. Write .xlsx, where it stays text"
            if new.encode(self._encoding, "replace").decode(self._encoding) != new:
                return f"'{new}' cannot be written in the table's encoding, {self._encoding}. Save the table in UTF-8"
        return ""

    def _field(self, text: str, in_quotes: bool = False) -> str:
        needs_quotes = in_quotes or re.search(f'["\r\n{self._delimiter}]|^ ', text)
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text


class EditedText(_Text):
    """The user's own CSV file, with its delimiter, encoding, quotes, line ends and any titles."""

    def __init__(self, table: Table) -> None:
        headers = ((grid.rows, line) for grid in table.source.grids for line in grid.top())
        rows, self._header = next((rows, line) for rows, line in headers if list(map(tidy, line.cells)) == table.header)
        assert isinstance(rows, DelimitedRows)
        is_plain_ascii = rows.encoding == "cp1252" and not table.source.code_page
        super().__init__(table, rows.delimiter, "utf-8" if is_plain_ascii else rows.encoding)
        self._text = rows.content.decode(self._encoding)
        # A field as the csv module reads it: text may follow the closing quote, and a quote within a field is text.
        self._next_field = re.compile(rf'(?: *"(?:[^"]++|"")*+")?[^{rows.delimiter}\r\n\x1a]*')

    def content(self, fillings: Sequence[Filling], added: Sequence[str]) -> bytes:
        own_width = len(self._table.header)
        column_of = {name: column for column, name in enumerate([*self._table.header, *added])}
        edits: dict[int, dict[int, str]] = defaultdict(dict)
        if added:
            edits[self._header.number] = dict(enumerate(added, own_width))
            for line in self._table.lines:
                edits[line.number] = dict.fromkeys(range(own_width, own_width + len(added)), "")
        for line, _, cells in fillings:
            edits[line.number] |= {column_of[name]: text for name, text in cells.items()}
        starts = [0, *(match.end() for match in re.finditer("\r\n?|\n", self._text))]
        pieces, done = [], 0
        for number in sorted(edits):
            start = starts[number - 1]
            fields = list(self._fields_from(start))
            pieces += [self._text[done:start], self._edited(fields, edits[number])]
            done = start + len(self._delimiter.join(fields))
        return "".join([*pieces, self._text[done:]]).encode(self._encoding, "replace")

    def _fields_from(self, start: int) -> Iterator[str]:
        """Yield the fields, just as they are written, of the row that starts at that character."""
        while match := self._next_field.match(self._text, start):
            yield match[0]
            if not self._text.startswith(self._delimiter, match.end()):
                return
            start = match.end() + 1

    def _edited(self, fields: list[str], texts: dict[int, str]) -> str:
        are_all_quoted = all(field.startswith('"') for field in fields)
        fields = fields + [""] * (max(texts) + 1 - len(fields))
        for column, text in texts.items():
            fields[column] = self._field(text, are_all_quoted or fields[column].startswith('"'))
        return self._delimiter.join(fields)


class NewText(_Text):
    """A workbook's or a JSON file's table as CSV in UTF-8, with its cells as they are shown."""

    def __init__(self, table: Table, delimiter: str) -> None:
        super().__init__(table, delimiter, "utf-8")

    def content(self, fillings: Sequence[Filling], added: Sequence[str]) -> bytes:
        if risky := sum(could_run(cell) for line in self._table.lines for cell in line.cells):
            cells = counted(risky, "cell")
            log.warning(
                "In CSV, a spreadsheet would take %s of your own for a formula. Write .xlsx to keep types.", cells
            )
        rows = _filled_rows(self._table, fillings, added)
        return "".join(self._delimiter.join(map(self._field, row)) + "\n" for row in rows).encode()


class NewWorkbook:
    """A CSV or JSON file's table as a workbook. Every cell is text, so that `007` and long ids stay as they are."""

    def __init__(self, table: Table) -> None:
        self._table = table
        if len(table.lines) >= EXCEL_ROWS:
            raise CzslError(f"{table.path} has more rows than a workbook can hold. Write CSV.")
        for line in [Line(1, table.header), *table.lines]:
            if any(len(cell) > EXCEL_CELL_LENGTH or ILLEGAL_CHARACTERS_RE.search(cell) for cell in line.cells):
                raise CzslError(f"{table.path}, {line.place}: a cell is too long or too odd for a workbook. Write CSV.")

    def obstacles(self, fillings: Sequence[Filling]) -> list[str]:
        return list(map(workbook_obstacle, fillings))

    def content(self, fillings: Sequence[Filling], added: Sequence[str]) -> bytes:
        book, content = Workbook(write_only=True), io.BytesIO()
        tab = book.create_sheet("Products")
        for row in _filled_rows(self._table, fillings, added):
            cells = [WriteOnlyCell(tab, text or None) for text in row]
            for cell in cells:
                cell.data_type, cell.number_format = "s", "@"
            tab.append(cells)
        book.save(content)
        return content.getvalue()


def could_run(text: str) -> bool:
    """Tell whether a spreadsheet program would take this cell of a CSV file for a formula."""
    return spreadsheet(text) != text and not NUMBER.fullmatch(text)


def workbook_obstacle(filling: Filling) -> str:
    has_control_character = any(map(ILLEGAL_CHARACTERS_RE.search, [*filling.cells, *filling.cells.values()]))
    return "a workbook cannot hold a character of the label" if has_control_character else ""


def _filled_rows(table: Table, fillings: Sequence[Filling], added: Sequence[str]) -> Iterator[list[str]]:
    header, texts = [*table.header, *added], defaultdict[str, dict[str, str]](dict)
    for line, _, cells in fillings:
        texts[line.place] |= cells
    yield header
    for line in table.lines:
        own = zip(header, [*line.cells, *[""] * len(added)], strict=True)
        yield [texts[line.place].get(name, cell) for name, cell in own]
