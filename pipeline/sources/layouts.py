"""Tell which layout a user's dataset has, and read it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.datasets.images import is_litter
from pipeline.datasets.manifest import BLANK
from pipeline.errors import CzslError, some_of
from pipeline.settings.data import Columns
from pipeline.sources.cells import TABLE_SUFFIXES, frame_cells
from pipeline.sources.corrections import (
    Correction,
    apply_corrections,
    open_corrections,
    read_corrections,
    state_columns,
)
from pipeline.sources.folders import read_folders
from pipeline.sources.header import ABSENT
from pipeline.sources.listing import Listing, check_limits, note_odd_labels, unify_spellings
from pipeline.sources.rl_czsl import is_rl_czsl, read_rl_czsl
from pipeline.sources.standard import is_standard, read_standard
from pipeline.sources.table import read_table

# How the review page names its tables.
CORRECTIONS_NAME = "corrections*.csv"


def read_layout(
    data: Any, columns: Columns, unpack_to: Path, later: Sequence[Any] = (), one_label: bool = False
) -> Listing:
    """`data` is an absolute path, or a DataFrame, whose paths start at the current folder. So is each of `later`.

    Nothing of the user's is written to. Pictures that are packed inside other files go to `unpack_to`. With
    `one_label`, data that plainly has a single label is read without being told so.
    """
    if table := _corrections_at(data):
        names = columns.states if len(columns.states) > 1 else list(state_columns(table))
        listing, later = Listing(data, "the review page", columns=[*names, "object"]), [data, *later]
    else:
        listing = _read(data, columns, unpack_to, one_label)
    for more in later:
        if table := _corrections_at(more):
            apply_corrections(listing, read_corrections(table, listing.columns), more)
        else:
            _extend(listing, _read(more, columns, unpack_to, one_label))
    if not (isinstance(data, Path) and data.is_dir() and (is_standard(data) or is_rl_czsl(data))):
        unify_spellings(listing)
        note_odd_labels(listing)
    check_limits(listing)
    given = {path.name for path in later if isinstance(path, Path)}
    beside = (listing.origin if listing.origin.is_dir() else listing.origin.parent).glob(CORRECTIONS_NAME)
    unread = sorted(path.name for path in beside if path.name not in given and path != listing.origin)
    listing.note("Corrections that lie beside the data, and are not read unless you name them after it", unread)
    return listing


def _corrections_at(data: Any) -> Any:
    return isinstance(data, Path) and data.is_file() and open_corrections(data)


def _read(data: Any, columns: Columns, unpack_to: Path, one_label: bool) -> Listing:
    if not isinstance(data, Path):
        return read_table(Path("<DataFrame>").absolute(), columns, lambda: [frame_cells(data)], one_label)
    if not data.exists():
        raise CzslError(f"{data} does not exist. Check the path, or register the new one with `czsl-stage add`.")
    if not data.is_dir():
        return read_table(data, columns, one_label=one_label)
    if is_standard(data):
        return read_standard(data)
    return read_rl_czsl(data, unpack_to) if is_rl_czsl(data) else _read_folder(data, columns, one_label)


def _extend(listing: Listing, more: Listing) -> None:
    """A column that the later table lacks stays as it is."""
    if len(more.columns) != len(listing.columns):
        raise CzslError(f"{more.origin} has other state columns than {listing.origin}. Give tables with the same.")
    lacks = [set(more.labels_in(column)) <= {BLANK} for column in range(len(more.columns))]
    labels = ([None if lack else x for x, lack in zip(more.labels_of(row), lacks, strict=True)] for row in more.rows)
    apply_corrections(listing, map(Correction, more.rows, labels), more.origin)
    listing.findings += more.findings


def _read_folder(folder: Path, columns: Columns, one_label: bool) -> Listing:
    """Labelled folders, or else the one table that lies there."""
    tables = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in set(TABLE_SUFFIXES) - {".txt"} and not is_litter(path.name) and path.name[0] != "~"
    )
    tables = [table for table in tables if not table.match(CORRECTIONS_NAME)]
    absent = "state" if columns.states == [ABSENT] else "object" if columns.object == ABSENT else None
    if tables and (columns.group not in (None, ABSENT) or len(columns.states) > 1 or absent):
        return _read_only_table(folder, tables, columns, one_label)
    if columns.group not in (None, ABSENT) or len(columns.states) > 1:
        raise CzslError(f"{folder} holds no table, and the --…-column flags name a table's columns. Leave them out.")
    try:
        listing = read_folders(folder, absent, one_label and not tables)
        if listing.rows or not tables:
            listing.note("Tables not read, since the folders give the labels", (table.name for table in tables))
            return listing
    except CzslError:
        if not tables:
            raise
    return _read_only_table(folder, tables, columns, one_label)


def _read_only_table(folder: Path, tables: list[Path], columns: Columns, one_label: bool) -> Listing:
    if len(tables) > 1:
        raise CzslError(f"{folder} holds several tables: {some_of([path.name for path in tables])}. Give one's path.")
    return read_table(tables[0], columns, one_label=one_label)
