"""Open a table's file, whatever its kind, and read text under each delimiter."""

import codecs
import csv
import io
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import chardet

from pipeline.core.errors import CzslError
from pipeline.data.reading.entries import names_a_picture
from pipeline.data.reading.grids import SAVE_AS, Grid, Line, Readings, UnreadableTableError, check_size, encoding_remedy
from pipeline.data.reading.json_tables import JSON_SUFFIXES, json_readings
from pipeline.data.reading.values import OpenQuote
from pipeline.data.reading.workbooks import workbook_readings

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", *JSON_SUFFIXES)
MAX_TABLE_BYTES = 1 << 30
# A JSON file is held whole as Python's objects, which take several times its size.
MAX_JSON_BYTES = 1 << 28
DELIMITERS = ",;\t|"
# No other code page is guessed: on short, repetitive tables, detectors take one for another.
GUESSED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252")
OTHER_FILES = {
    b"\xd0\xcf\x11\xe0": f"an old .xls workbook, or one with a password. {SAVE_AS}",
    b"PAR1\x15": "a Parquet file. Save it as CSV, or give czsl.train the DataFrame that pandas.read_parquet returns.",
    b"{\\rtf": f"rich text. {SAVE_AS}",
    b"\x1f\x8b\x08": "compressed with gzip. Unpack it first.",
}

# A product's description can be longer than the csv module allows a cell to be.
csv.field_size_limit(max(csv.field_size_limit(), MAX_TABLE_BYTES))


def readings(path: Path, encoding: str | None = None) -> Readings:
    """Return the ways to read a table's file. `encoding` is for a text that is not Unicode."""
    path = path.expanduser()
    is_json = path.suffix.lower() in JSON_SUFFIXES
    content = _content(path, MAX_JSON_BYTES if is_json else MAX_TABLE_BYTES)
    if content.startswith(b"PK\x03\x04"):
        return workbook_readings(path, content)
    encoding = _encoding(content, encoding)
    code_page = "" if encoding.startswith("utf") or (encoding == "cp1252" and content.isascii()) else encoding
    line_count = _count_lines(path, content, encoding)
    if is_json:
        return replace(json_readings(path, "".join(_text_lines(content, encoding))), code_page=code_page)
    check_size(path, line_count, max(map(content.count, DELIMITERS.encode())))
    return Readings(path, [Grid(DelimitedRows(content, encoding, delimiter)) for delimiter in DELIMITERS], code_page)


def _content(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise CzslError(f"{path} is larger than the limit of {limit >> 20:,} MB. Use a part of it.")
        content = path.read_bytes()
    except OSError as error:
        raise CzslError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from error
    for start, kind_and_remedy in OTHER_FILES.items():
        if content.startswith(start):
            raise UnreadableTableError(f"{path} is {kind_and_remedy}")
    return content


def _encoding(content: bytes, named: str | None) -> str:
    """Return the encoding to use. A table that is plainly Unicode stays so, since one flag serves all the tables."""
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=GUESSED, compat_names=False)
    is_plainly_unicode = found["encoding"] not in (None, "cp1252") and not content.isascii()
    if named and not is_plainly_unicode:
        return codecs.lookup(named).name
    return found["encoding"] or "utf-8"


def _count_lines(path: Path, content: bytes, encoding: str) -> int:
    """Count the lines, and make sure that all of the file is text, before the slow parsing."""
    text = io.TextIOWrapper(io.BytesIO(content), encoding)
    count = 0
    try:
        while block := text.read(1 << 20):
            if "\0" in block or "\x1b" in block:
                raise UnicodeError
            count += block.count("\n")
    except UnicodeError as error:
        raise UnreadableTableError(
            f"{path} is not a text table in {encoding}. Save it as CSV in UTF-8 or as .xlsx, or {encoding_remedy()}."
        ) from error
    return count


def _text_lines(content: bytes, encoding: str) -> Iterator[str]:
    """Yield the lines with their line ends, but without the mark by which DOS ends a file."""
    return (line.removesuffix("\x1a") for line in io.TextIOWrapper(io.BytesIO(content), encoding, newline=""))


@dataclass(frozen=True)
class DelimitedRows:
    """The rows of a text under one delimiter, which are parsed only as far as they are read."""

    content: bytes
    encoding: str
    delimiter: str

    def __iter__(self) -> Iterator[Line]:
        lines, same_lines = itertools.tee(_text_lines(self.content, self.encoding))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        lines_done = 0
        for row in reader:
            cells = list(map(sys.intern, row))  # equal cells share one string, which saves much memory
            lines_of_row = list(itertools.islice(same_lines, reader.line_num - lines_done))
            if len(lines_of_row) > 1 and _has_open_quote(lines_of_row, cells, self.delimiter):
                cells[0] = OpenQuote(cells[0])
            yield Line(lines_done + 1, cells)
            lines_done = reader.line_num


def _has_open_quote(lines: list[str], cells: list[str], delimiter: str) -> bool:
    """Tell whether a row of several lines is really several rows, and not a row with a line break in a cell."""
    try:
        unpadded = (re.sub(f'" +(?=[{delimiter}\r\n]|$)', '"', line) for line in lines)
        next(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    # Two stray quotes in one column close each other. The cell between them then ends one row and starts another.
    for column, cell in enumerate(cells):
        parts = [line.split(delimiter) for line in cell.split("\n")]
        if len(parts) > 1 and (len(parts[0]), len(parts[-1])) == (len(cells) - column, column + 1) and "<" not in cell:
            is_picture = {names_a_picture(part.strip()) for line in parts for part in line if part.strip()}
            if is_picture == {True, False}:
                return True
    return False
