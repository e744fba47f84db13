"""The rows of the labelling app's table, in every format that it has had. docs/review.md describes the columns."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK, SEPARATOR, join_values, split_values
from pipeline.core.storage.digests import file_digest
from pipeline.core.storage.formats import Format
from pipeline.data.label_mark import VERSION_COLUMN
from pipeline.data.listing import tidy
from pipeline.data.reading.columns import column_key, flag_for
from pipeline.data.reading.entries import slashed
from pipeline.data.reading.header import Table
from pipeline.data.reading.values import is_spreadsheet_error

CORRECTIONS = Format("table of corrections", 3, "Mend it in a spreadsheet, or go back to a copy of it.")
LABEL_COLUMN = re.compile(r"(state|object)(?::(.+))?", re.IGNORECASE)
# A photo that is left out of training has this for every label.
LEFT_OUT = "(left out)"


class Entry(NamedTuple):
    """A row: a decision on a photo or, without an `image`, a name that stays a label though no photo has it.

    `labels` go by the keys of their columns. One that is missing says nothing, and `BLANK` says that there is none.
    A name that was `formerly` another takes that one's place in earlier tables. If it is `BLANK`, that was removed.
    """

    labels: Mapping[str, str]
    image: str = ""
    content: str = ""  # what the photo is known by, which format 1 and a row that was typed in lack
    group: str = ""
    rechecked: bool = False  # the photo had its labels already, and has had a second look
    random: bool = False  # its card was drawn at random, so it counts towards the estimate of accuracy
    formerly: str = ""
    decided: str = ""

    @property
    def key(self) -> str:
        """What tells this row from the others, however they are sorted."""
        if self.image:
            return f"{self.image}\n{self.content}"
        return f"\n{sorted(self.labels.items())}\n{self.formerly}"

    def path_from(self, folder: Path) -> str:
        """Return the photo's absolute path, for a table in that folder."""
        return os.path.normpath(os.path.join(folder, slashed(self.image)))  # noqa: PTH118 (pathlib is slower)


def content_of(photo: str) -> str:
    """Return what a file is known by wherever it moves: its size and its SHA-256. It is empty if there is no file."""
    with contextlib.suppress(OSError, ValueError):
        if Path(photo).is_file():
            return f"{size_of(photo)}:{file_digest(Path(photo))}"
    return ""


def size_of(file: str) -> str:
    """Return the first part of a file's `content_of`, which needs no reading."""
    try:
        return str(os.path.getsize(file))  # noqa: PTH202 (pathlib is several times slower)
    except (OSError, ValueError):
        return ""


def attributes_in(header: Sequence[str]) -> list[str]:
    """Return the names of the attributes that have a column, with the object last."""
    return [*_columns_of("state", header), *_columns_of("object", header)]


def label_titles(header: Sequence[str], attributes: Sequence[str], path: Path) -> list[str]:
    """Return the title of each attribute's column. For one that the header lacks, it is the title to add."""
    *states, object_ = attributes
    found = {column_key(name): title for name, title in _columns_of("state", header).items()}
    if "state" in found and len(states) == 1:
        found.setdefault(column_key(states[0]), found["state"])
    if found and found.keys().isdisjoint(map(column_key, states)):
        raise CzslError(
            f"{path} corrects {', '.join(_columns_of('state', header))}, and the state columns here are "
            f"{', '.join(states)}. Name the same with {flag_for('state')}, or head its column 'state:{states[0]}'."
        )
    titles = [found.get(column_key(name), _title("state", name)) for name in states]
    return [*titles, next(iter(_columns_of("object", header).values()), _title("object", object_))]


def entries_in(table: Table) -> Iterator[Entry]:
    """Yield the entry of each of the table's lines."""
    keys = list(map(column_key, table.header))
    label_keys = [column_key(title) for title in table.header if LABEL_COLUMN.fullmatch(title)]
    versions = [version.removesuffix(".0") for version in table.values_under(VERSION_COLUMN)]
    for version in set(versions) - {""}:
        CORRECTIONS.check_version(table.path, version)
    latest = max(map(int, filter(None, versions)), default=CORRECTIONS.version)  # a row that was typed in may lack it
    for line, version in zip(table.lines, versions, strict=True):
        cells = defaultdict(str, zip(keys, line.cells, strict=True))
        image = _as_typed(table.record(line)["image"])
        labels = {key: _label_in(cells[key]) for key in label_keys}
        if image and int(version or latest) < 3:  # an empty cell then meant that there is no label
            labels = {key: label or BLANK for key, label in labels.items()}
        yield Entry(
            labels={key: label for key, label in labels.items() if label},
            image=image,
            content=cells["content"].strip().lower(),
            group=_as_typed(tidy(cells["group"])),
            rechecked=cells["rechecked"].strip().casefold() == "yes",
            random=cells["random"].strip().casefold() == "yes",
            formerly=_as_typed(tidy(cells["formerly"])),
            decided=cells["decided"],
        )


def new_names(entries: Iterable[Entry], key: str) -> dict[str, str]:
    """Return what the former labels of a column are now called, by their case-folded names."""
    return {entry.formerly.casefold(): entry.labels[key] for entry in entries if entry.formerly and key in entry.labels}


def renamed(cell: str, names: Mapping[str, str]) -> str:
    """Return a cell with each of its values under its name in `names`, if it has one there."""
    if cell.casefold() in names or SEPARATOR not in cell or not names:
        return names.get(cell.casefold(), cell)
    return join_values(names.get(value.casefold(), value) for value in split_values(cell)) or BLANK


def guarded(cell: str) -> str:
    """Return a cell with an apostrophe before it if a spreadsheet would run it. Reading takes that off again."""
    return f"'{cell}" if re.match(r"'*[=+\-@]", cell) else cell


def _as_typed(cell: str) -> str:
    return re.sub(r"^'(?='*[=+\-@])", "", cell) if cell.startswith("'") else cell


def _label_in(cell: str) -> str:
    label = _as_typed(tidy(cell))
    if label.casefold() in (BLANK, LEFT_OUT):
        return BLANK
    return "" if is_spreadsheet_error(label) else label


def _columns_of(kind: str, header: Sequence[str]) -> dict[str, str]:
    """Return the titles of the state or the object columns, by the names of their attributes."""
    matches = filter(None, map(LABEL_COLUMN.fullmatch, header))
    return {match[2] or kind: match[0] for match in matches if match[1].casefold() == kind}


def _title(kind: str, name: str) -> str:
    return kind if name == kind else f"{kind}:{name}"
