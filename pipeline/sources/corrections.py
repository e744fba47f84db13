"""Later tables, which correct and add to the first. The review page saves one, and docs/review.md has its format."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pipeline.datasets.manifest import BLANK, Row
from pipeline.errors import CzslError
from pipeline.settings.data import Columns
from pipeline.sources.cells import Readings
from pipeline.sources.header import Table, column_key, open_table
from pipeline.sources.listing import Listing, tidy
from pipeline.sources.table import locator_for
from pipeline.storage.formats import Format

CORRECTIONS = Format("table of corrections", 1, "Save it again from the review page.")
# The column that marks the page's table, and holds its format version.
VERSION_COLUMN = "czsl_corrections"
STATE_PREFIX = "state:"
# How the review page names its tables.
CORRECTIONS_NAME = "corrections*.csv"


class Correction(NamedTuple):
    """`labels` follow the listing's columns, and None leaves one as it is.

    It is `rechecked` if the user was told that the label is doubtful, and has looked at it again.
    """

    row: Row
    labels: list[str | None]
    rechecked: bool = False


def corrections_header(columns: list[str], by_name: bool) -> list[str]:
    """State columns go by name if a sheet has several. `columns` are those of the page, with the object's last."""
    states = [STATE_PREFIX + name for name in columns[:-1]] if by_name else ["state"]
    return ["image", *states, "object", "group", "rechecked", VERSION_COLUMN]


def open_corrections(source: Readings) -> Table | None:
    """None for any other table."""
    with contextlib.suppress(CzslError):
        table = open_table(source, Columns(image="image", object="object", group="group"), ("image", "object", "group"))
        return table if column_key(VERSION_COLUMN) in map(column_key, table.header) else None
    return None


def state_columns(table: Table) -> dict[str, int]:
    """Where each is, by its name. A sheet's only state column is "state"."""
    names = ((re.fullmatch(f"state|{STATE_PREFIX}(.+)", name, re.IGNORECASE), x) for x, name in enumerate(table.header))
    return {name[1] or "state": place for name, place in names if name}


def read_corrections(table: Table, listing: Listing, images: Path | None) -> list[Correction]:
    """If the photos have moved since it was saved, they are looked for beside the listing's own table too."""
    written, beside = list(_corrections(table, listing.columns)), listing.origin
    locator = locator_for(table, images, [beside if beside.is_dir() else beside.parent])
    matches = locator.match(x.row.image for x in written)
    listing.unmatched |= matches.problems
    listing.findings += table.source.as_read(label or "" for x in written for label in x.labels)
    return [x._replace(row=x.row._replace(image=matches.paths[x.row.image])) for x in written]


def _corrections(table: Table, columns: list[str]) -> Iterator[Correction]:
    states = {column_key(name): x for name, x in state_columns(table).items()}
    if "state" in map(str.casefold, table.header) and len(columns) == 2:
        states = {column_key(columns[0]): states["state"]}
    if not states.keys() & set(map(column_key, columns[:-1])):
        raise CzslError(
            f"{table.path} corrects {', '.join(state_columns(table)) or 'no state column'}, and the state columns here "
            f"are {', '.join(columns[:-1])}. Name the same with --state-column, or head its column "
            f"'{STATE_PREFIX}{columns[0]}'."
        )
    places = [*(states.get(column_key(name)) for name in columns[:-1]), table.positions["object"]]
    for _, cells, record in table.rows():
        cells = cells + [""] * len(table.header)
        named = dict(zip(map(column_key, table.header), map(tidy, cells), strict=False))
        version = named[column_key(VERSION_COLUMN)].removesuffix(".0")
        CORRECTIONS.check_version(table.path, version or CORRECTIONS.version)  # a row that was typed in may lack it
        labels = [None if place is None else _as_typed(tidy(cells[place])) or BLANK for place in places]
        if record["image"]:
            row = Row(_as_typed(record["image"]), "", "", group=_as_typed(record["group"]))
            yield Correction(row, labels, named.get("rechecked", "").casefold() == "yes")


def apply_corrections(listing: Listing, corrections: Iterable[Correction], origin: Path) -> None:
    """A photo that is listed gets the new labels and keeps its split, and one without any label is taken out."""
    later = {os.path.realpath(correction.row.image): correction for correction in corrections}
    names = {Path(path).name for real, correction in later.items() for path in (real, correction.row.image)}
    rows, listing.rows = [(row, listing.labels_of(row)) for row in listing.rows], []
    split, met, changed = "train" * any(row.split for row, _ in rows), set[str](), 0

    def add(row: Row, old: list[str], new: list[str | None]) -> bool:
        labels = [before if after is None else after for before, after in zip(old, new, strict=True)]
        if set(labels) != {BLANK}:
            listing.add(row._replace(state=labels[0], object=labels[-1]), labels[1:-1])
        return labels != old

    for row, old in rows:
        if row.image.rpartition("/")[2] in names and (real := os.path.realpath(row.image)) in later:
            changed += add(row._replace(group=row.group or later[real].row.group), old, later[real].labels)
            listing.checked |= {row.image} if later[real].rechecked else set()
            met.add(real)
        else:
            listing.add(row, old[1:-1])
    new = [correction for real, correction in later.items() if real not in met]
    added = sum(add(x.row._replace(split=x.row.split or split), [BLANK] * len(listing.columns), x.labels) for x in new)
    listing.layout += f"; {origin.name} adds {added:,} photos and changes {changed:,}"


def _as_typed(cell: str) -> str:
    """Without the apostrophe by which the page keeps a spreadsheet from running the cell."""
    return re.sub(r"^'(?='*[=+\-@])", "", cell)
