"""A table's cells as text, however the table was saved."""

import codecs
import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from pipeline.errors import CzslError, first_line
from pipeline.settings.data import SOME_ENCODINGS
from pipeline.sources.json_tables import JSON_SUFFIXES, json_rows
from pipeline.sources.listing import MAX_ROWS, SHOWN_LABELS, AsRead, Finding

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", *JSON_SUFFIXES)
# A JSON file is held whole as Python's objects, which take several times its size.
MAX_TABLE_BYTES, MAX_JSON_BYTES = 1 << 30, 1 << 28
DELIMITERS = ",;\t|"
# No other code page is guessed: on short, repetitive tables, detectors take one for another.
GUESSED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252")
OTHER_FILES = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"PAR1\x15": "a Parquet file",
    b"{\\rtf": "rich text",
}
SAVE_AS = "Save it as CSV or .xlsx."
NAME_IT = f"name its encoding with --encoding, such as {SOME_ENCODINGS}"

# Rows of cells, each with its line number.
Grid = Iterator[tuple[int, list[str]]]


class UnreadableTableError(CzslError):
    """The file is of a kind, or in an encoding, that gives no cells."""


@dataclass(frozen=True)
class Readings:
    """Each way to read a table, as often as wanted: a workbook's sheets, or a text under each delimiter.

    `code_page` is its encoding, if that is not Unicode.
    """

    path: Path
    grids: Callable[[], Iterable[Grid]]
    code_page: str = ""

    def __iter__(self) -> Iterator[Grid]:
        return iter(self.grids())

    @property
    def caution(self) -> str:
        """For a table that is not Unicode, two sentences to follow any message that quotes it."""
        name = re.sub(r"^cp(?=125)", "Windows-", self.code_page)
        return name and f"{self.path.name} is not Unicode, and was read as {name}. If it looks wrong, {NAME_IT}."

    def as_read(self, labels: Iterable[str]) -> list[Finding]:
        """For a table that is not Unicode, some of its labels: those that another code page would change, if any."""
        every = list(dict.fromkeys(filter(None, labels))) if self.code_page else []
        shown = [label for label in every if not label.isascii()][:SHOWN_LABELS] or every[:3]
        return [AsRead(f"{self.caution} Some labels as read", shown)] if shown else []


def readings(path: Path, encoding: str | None = None) -> Readings:
    """`encoding` is for a text that is not Unicode."""
    is_json = path.suffix.lower() in JSON_SUFFIXES
    try:
        if path.stat().st_size > (limit := MAX_JSON_BYTES if is_json else MAX_TABLE_BYTES):
            raise CzslError(f"{path} is larger than the limit of {limit >> 20:,} MB. Use a part of it.")
        content = path.read_bytes()
    except OSError as error:
        raise CzslError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from error
    for kind in (kind for start, kind in OTHER_FILES.items() if content.startswith(start)):
        raise UnreadableTableError(f"{path} is {kind}. {SAVE_AS}")
    if content.startswith(b"PK\x03\x04"):
        return Readings(path, lambda: _sheets(path, content))
    encoding = _encoding(content, encoding)
    code_page = "" if encoding.startswith("utf") or (encoding == "cp1252" and content.isascii()) else encoding

    def lines() -> Iterator[str]:
        return (line.removesuffix("\x1a") for line in io.TextIOWrapper(io.BytesIO(content), encoding, newline=""))

    if _count_lines(path, content, encoding) > MAX_ROWS + 100 and not is_json:  # the listing keeps the exact count
        raise CzslError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Use a part of it.")
    if is_json:
        rows = json_rows(path, "".join(lines()))
        return Readings(path, lambda: [((line, list(map(_as_text, row))) for line, row in rows)], code_page)
    return Readings(path, lambda: (_delimited(path, lines(), delimiter) for delimiter in DELIMITERS), code_page)


def frame_cells(frame: Any) -> Grid:
    """A DataFrame as a table, whose lines are its rows counted from one. A named index is a column too."""
    frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    return enumerate(list(map(_as_text, row)) for row in itertools.chain([frame.columns], rows))


def _encoding(content: bytes, named: str | None) -> str:
    """A table that is plainly Unicode stays so, since one flag serves all of a command's tables."""
    import chardet

    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=GUESSED, compat_names=False)
    guess = found["encoding"] or "utf-8"
    is_plain = found["encoding"] not in (None, "cp1252") and not content.isascii()
    return guess if is_plain or not named else codecs.lookup(named).name


def _count_lines(path: Path, content: bytes, encoding: str) -> int:
    """It also makes sure that all of it is text, before the slow parsing."""
    text, count = io.TextIOWrapper(io.BytesIO(content), encoding), 0
    try:
        while block := text.read(1 << 20):
            if "\0" in block or "\x1b" in block:
                raise UnicodeError
            count += block.count("\n")
    except UnicodeError as error:
        raise UnreadableTableError(
            f"{path} is not a text table in {encoding}. Save it as CSV in UTF-8 or as .xlsx, or {NAME_IT}."
        ) from error
    return count


def _delimited(path: Path, lines: Iterable[str], delimiter: str) -> Grid:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise CzslError(f"{path}, line {line}: {first_line(error)}. Look there for a quote left open.") from error


def _sheets(path: Path, content: bytes) -> Iterator[Grid]:
    import openpyxl

    damage = (zipfile.BadZipFile, KeyError, ValueError, OSError, EOFError, ParseError)
    damaged = f"{path} is not a whole .xlsx workbook. Open it in a spreadsheet program. {SAVE_AS}"

    def rows(sheet: Any) -> Grid:
        sheet.reset_dimensions()  # some programs state a wrong size
        try:
            yield from zip(itertools.count(1), ([_as_shown(cell) for cell in row] for row in sheet.iter_rows()))
        except damage as error:
            raise CzslError(damaged) from error

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * MAX_TABLE_BYTES:
                raise CzslError(f"{path} unpacks to more than {MAX_TABLE_BYTES >> 19:,} MB. Use a part of it.")
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except damage as error:
        raise UnreadableTableError(damaged) from error
    return (rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible")


def _as_shown(cell: Any) -> str:
    """A whole number keeps the zeros that its format shows: 007."""
    padded = type(cell.value) in (int, float) and re.fullmatch("0+", cell.number_format or "")
    return _as_text(cell.value).zfill(len(cell.number_format) if padded and float(cell.value).is_integer() else 0)


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
