"""A table's cells as text, however the table was saved."""

import codecs
import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from pipeline.errors import CzslError, first_line
from pipeline.sources.listing import MAX_ROWS

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm")
MAX_TABLE_BYTES = 1 << 30
DELIMITERS = ",;\t|"
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
SAVE_AS = "Save it as CSV or .xlsx."

# Rows of cells, each with its line number.
Grid = Iterator[tuple[int, list[str]]]


def readings(path: Path) -> Iterator[Grid]:
    """Each way to read the file: a workbook's sheets, or a text under each delimiter. The header decides."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise CzslError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 20:,} MB. Use a part of it.")
        content = path.read_bytes()
    except OSError as error:
        raise CzslError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from error
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise CzslError(f"{path} is an old .xls workbook, or one with a password. {SAVE_AS}")
    if content.startswith(b"PK\x03\x04"):
        return _sheets(path, content)
    text = _text(path, content)
    if text.count("\n") > MAX_ROWS + 100:  # before the slow parsing; the listing keeps the exact count
        raise CzslError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Use a part of it.")
    return (_delimited(path, text, delimiter) for delimiter in DELIMITERS)


def frame_cells(frame: Any) -> Grid:
    """A DataFrame as a table, whose lines are its rows counted from one. A named index is a column too."""
    frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    return enumerate(list(map(_as_text, row)) for row in itertools.chain([frame.columns], rows))


def _text(path: Path, content: bytes) -> str:
    encodings = [encoding for mark, encoding in BYTE_ORDER_MARKS if content.startswith(mark)][:1]
    head = content[:4096]
    if not encodings and head.count(0) > len(head) / 4:
        encodings = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.removesuffix("\x1a")
    raise CzslError(f"{path} is not a text table in UTF-8, UTF-16 or Windows-1252. {SAVE_AS}")


def _delimited(path: Path, text: str, delimiter: str) -> Grid:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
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
        raise CzslError(damaged) from error
    return (rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible")


def _as_shown(cell: Any) -> str:
    """A whole number keeps the zeros that its format shows: 007."""
    padded = type(cell.value) in (int, float) and re.fullmatch("0+", cell.number_format or "")
    return _as_text(cell.value).zfill(len(cell.number_format) if padded and float(cell.value).is_integer() else 0)


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
