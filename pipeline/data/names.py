"""Read the states, the objects and the allowed pairs that are given by name, without photos."""

import csv
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from pipeline.core.errors import CzslError
from pipeline.core.settings.data import Columns
from pipeline.data.listing import MAX_LABEL_LENGTH, MAX_PRIMITIVES, Listing, check_pairs, tidy, warn_of
from pipeline.data.manifest import ListedPair
from pipeline.data.reading.cells import TABLE_SUFFIXES, readings
from pipeline.data.reading.columns import USUAL_NAMES, column_key
from pipeline.data.reading.header import open_table

log = logging.getLogger(__name__)

Names = str | Path | Iterable[str]
# On the first line of a file of names, these words are a heading, as are the usual names of a column.
HEADINGS = "name names label labels colours colors materials categories classes types"


def read_names(given: Names, kind: str, encoding: str | None = None) -> list[str]:
    """Return the names in a list, in a text with commas between them, or in a file. `kind` is "state" or "object".

    Of names that differ in letter case alone, the first is kept.
    """
    if isinstance(given, Path) or (isinstance(given, str) and _is_file(given)):
        given = _names_in_file(Path(given).expanduser(), kind, encoding)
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


def read_allowed(path: Path, encoding: str | None = None) -> list[tuple[str, str]]:
    """Return the pairs in a table with a state and an object column, saved in any way that `add` reads."""
    table = open_table(readings(path, encoding), Columns(), ("state", "object"))
    pairs = []
    for line in table.lines:
        record = table.record(line)
        if not (record["state"] and record["object"]):
            raise CzslError(
                f"{path}, {line.place}: an allowed pair needs a state and an object. Fill it in or remove it."
            )
        pairs.append((record["state"], record["object"]))
    warn_of([*table.findings, *table.source.as_read(label for pair in pairs for label in pair)])
    return pairs


def add_names(listing: Listing, states: list[str], objects: list[str]) -> None:
    """Make labels of the names that no photo has. Each is listed as a pair in no split, with any known partner."""
    if states or objects:
        known_states, *_, known_objects = listing.value_counts()
        listing.imageless += [ListedPair(name, min(known_objects), "") for name in _new_names(states, known_states)]
        listing.imageless += [ListedPair(min(known_states), name, "") for name in _new_names(objects, known_objects)]


def check_names(listing: Listing, states: list[str], objects: list[str]) -> None:
    """Raise if there will be too many pairs once `add_names` has added these names."""
    if states or objects or listing.names:
        labels = (own.union(listing.names.get(place, [])) for place, own in enumerate(listing.real_labels()))
        known_states, *other_states, known_objects = labels
        state_count = sum(map(len, [known_states.union(states), *other_states]))
        check_pairs(listing.origin, state_count, len(known_objects.union(objects)))


def _new_names(names: list[str], known: Iterable[str]) -> list[str]:
    folded = {label.casefold() for label in known}
    return [name for name in map(tidy, names) if name.casefold() not in folded]


def _is_file(text: str) -> bool:
    """Tell whether a text names a file. A table's suffix is enough, so that a mistyped path is not taken for a name."""
    exists = os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113 (pathlib raises for a long list of names)
    return exists or text.lower().endswith(TABLE_SUFFIXES) or text.startswith("/dev/")


def _names_in_file(path: Path, kind: str, encoding: str | None) -> list[str]:
    """Return the names in a file with one column, one row, or a JSON list. Empty cells are passed over."""
    source = readings(path, encoding)
    rows: list[list[str]] = []
    for grid in source.grids:  # the delimiter is one that cuts every line, and else the comma
        cells = [line.cells for line in grid.lines() if not line.cells[0].startswith("sep=")]
        if grid.tab or all(len(row) > 1 for row in cells):
            rows = cells
            break
        rows = rows or cells
    rows = [[cell for cell in row if cell.strip()] for row in rows]
    if len(rows) > 1 and max(map(len, rows)) > 1:
        raise CzslError(f"{path} has several columns. Put one {kind} on each line, in quotes if it holds a comma.")
    names = [cell for row in rows for cell in row]
    if names and column_key(names[0]) in (kind, f"{kind}s"):
        del names[0]
    elif len(rows) > 1 and column_key(names[0]) in f"{USUAL_NAMES[kind]} {HEADINGS}".split():
        log.warning("%s: '%s' is taken for a heading. If it is a %s, put it on a later line.", path, names[0], kind)
        del names[0]
    warn_of(source.as_read(names))
    return names
