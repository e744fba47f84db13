"""Tell which layout a user's dataset has, and read it."""

from pathlib import Path
from typing import Any

from pipeline.datasets.images import is_litter
from pipeline.errors import CzslError, some_of
from pipeline.settings.data import Columns
from pipeline.sources.cells import TABLE_SUFFIXES, frame_cells
from pipeline.sources.folders import read_folders
from pipeline.sources.listing import Listing, check_limits, unify_spellings
from pipeline.sources.rl_czsl import is_rl_czsl, read_rl_czsl
from pipeline.sources.standard import is_standard, read_standard
from pipeline.sources.table import read_table


def read_layout(path: Path, columns: Columns, unpack_to: Path) -> Listing:
    """Nothing under `path` is written to. Pictures that are packed inside other files go to `unpack_to`."""
    if not path.exists():
        raise CzslError(f"{path} does not exist. Check the path, or register the new one with `czsl-stage add`.")
    if path.is_dir() and is_standard(path):
        listing = read_standard(path)
    elif path.is_dir() and is_rl_czsl(path):
        listing = read_rl_czsl(path, unpack_to)
    else:
        listing = _read_folder(path, columns) if path.is_dir() else read_table(path, columns)
        unify_spellings(listing)
    check_limits(listing)
    return listing


def read_frame(frame: Any, columns: Columns) -> Listing:
    """A DataFrame, read like a table that lies in the current folder."""
    listing = read_table(Path("<DataFrame>").absolute(), columns, [frame_cells(frame)])
    unify_spellings(listing)
    check_limits(listing)
    return listing


def _read_folder(folder: Path, columns: Columns) -> Listing:
    """Labelled folders, or else the one table that lies there."""
    tables = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in set(TABLE_SUFFIXES) - {".txt"} and not is_litter(path.name) and path.name[0] != "~"
    )
    try:
        listing = read_folders(folder)
        if listing.rows or not tables:
            listing.note("Tables not read, since the folders give the labels", (table.name for table in tables))
            return listing
    except CzslError:
        if not tables:
            raise
    if len(tables) > 1:
        raise CzslError(f"{folder} holds several tables: {some_of([path.name for path in tables])}. Give one's path.")
    return read_table(tables[0], columns)
