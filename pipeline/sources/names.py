"""States and objects that are given by name alone."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path

from pipeline.datasets.manifest import ListedPair
from pipeline.errors import CzslError
from pipeline.sources.cells import TABLE_SUFFIXES, readings
from pipeline.sources.listing import MAX_LABEL_LENGTH, MAX_PRIMITIVES, Listing, tidy

Names = str | Path | Iterable[str]


def read_names(given: Names, kind: str) -> list[str]:
    """`given` is the names, one text with commas between them, or a file of them. `kind` is "state" or "object".

    Names that differ in letter case alone are one, spelt as it first is.
    """
    if isinstance(given, Path) or (isinstance(given, str) and _is_file(given)):
        given = _listed_in(Path(given).expanduser(), kind)
    elif isinstance(given, str):
        given = [name for line in csv.reader(given.splitlines(), skipinitialspace=True) for name in line]
    names: dict[str, str] = {}
    for name in filter(None, (tidy(str(name)) for name in given)):
        names.setdefault(name.casefold(), name)
        if len(names) > MAX_PRIMITIVES or len(name) > MAX_LABEL_LENGTH:
            raise CzslError(
                f"The {kind}s, up to '{name[:40]}', are past the limit of {MAX_PRIMITIVES:,} names of "
                f"{MAX_LABEL_LENGTH} characters each. Give fewer or shorter names."
            )
    if not names:
        raise CzslError(f"No {kind} is named. Give their names with commas between them, or a file with one on a line.")
    return list(names.values())


def add_names(listing: Listing, states: list[str], objects: list[str]) -> None:
    """Make labels of the names that no photo has. Each is listed as a pair in no split, with any known partner."""
    if not (states or objects):
        return
    state, name = min(row.state for row in listing.rows), min(row.object for row in listing.rows)
    known_states, known_objects = ({row[column].casefold() for row in listing.rows} for column in (1, 2))
    listing.imageless += [ListedPair(x, name, "") for x in map(tidy, states) if x.casefold() not in known_states]
    listing.imageless += [ListedPair(state, x, "") for x in map(tidy, objects) if x.casefold() not in known_objects]


def _is_file(text: str) -> bool:
    """A table's suffix makes it one even if it is missing, so that a mistyped path is not taken for a name."""
    return text.lower().endswith(TABLE_SUFFIXES) or os.path.isfile(text) or text.startswith("/dev/")  # noqa: PTH113


def _listed_in(path: Path, kind: str) -> list[str]:
    rows = [cells for _, row in next(readings(path), ()) if (cells := [cell for cell in row if cell.strip()])]
    if len(rows) > 1 and max(map(len, rows)) > 1:
        raise CzslError(f"{path} has several columns. Put one {kind} on each line, in quotes if it holds a comma.")
    names = [cell for row in rows for cell in row]
    return names[1:] if names and tidy(names[0]).casefold() in (kind, f"{kind}s") else names
