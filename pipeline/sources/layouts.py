"""Tell which layout a user's dataset has, and read it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.datasets.manifest import BLANK
from pipeline.errors import CzslError
from pipeline.settings.data import Columns, TableOptions
from pipeline.sources.cells import Readings, frame_cells, readings
from pipeline.sources.corrections import (
    CORRECTIONS_NAME,
    Correction,
    apply_corrections,
    open_corrections,
    read_corrections,
    state_columns,
)
from pipeline.sources.folder_tables import read_folder
from pipeline.sources.listing import Listing, check_limits, note_odd_labels, unify_spellings
from pipeline.sources.rl_czsl import is_rl_czsl, read_rl_czsl
from pipeline.sources.standard import is_standard, read_standard
from pipeline.sources.table import read_table


def read_layout(
    data: Any,
    columns: Columns,
    unpack_to: Path,
    later: Sequence[Any] = (),
    one_label: bool = False,
    options: TableOptions | None = None,
) -> Listing:
    """`data` is an absolute path, or a DataFrame, whose paths start at the current folder. So is each of `later`.

    Nothing of the user's is written to. Pictures that are packed inside other files go to `unpack_to`. With
    `one_label`, data that plainly has a single label is read without being told so.
    """
    options = options or TableOptions()
    first, *others = (_opened(source, options) for source in (data, *later))
    if isinstance(first, Readings) and (table := open_corrections(first)):
        names = columns.states if len(columns.states) > 1 else list(state_columns(table))
        listing, others = Listing(first.path, "the review page", columns=[*names, "object"]), [first, *others]
    else:
        listing = _read(first, columns, options, unpack_to, one_label)
    for more in others:
        if isinstance(more, Readings) and (table := open_corrections(more)):
            apply_corrections(listing, read_corrections(table, listing, options.images_folder), more.path)
        else:
            _extend(listing, _read(more, columns, options, unpack_to, one_label))
    if not (isinstance(data, Path) and data.is_dir() and (is_standard(data) or is_rl_czsl(data))):
        unify_spellings(listing)
        note_odd_labels(listing)
    check_limits(listing)
    given = {path.name for path in later if isinstance(path, Path)}
    beside = (listing.origin if listing.origin.is_dir() else listing.origin.parent).glob(CORRECTIONS_NAME)
    unread = sorted(path.name for path in beside if path.name not in given and path != listing.origin)
    listing.note("Corrections that lie beside the data, and are not read unless you name them after it", unread)
    return listing


def _opened(data: Any, options: TableOptions) -> Readings | Path:
    """A table, or a folder."""
    if not isinstance(data, Path):
        return Readings(Path("<DataFrame>").absolute(), lambda: [frame_cells(data)])
    if not data.exists():
        raise CzslError(f"{data} does not exist. Check the path, or register the new one with `czsl-stage add`.")
    return data if data.is_dir() else readings(data, options.encoding)


def _read(data: Readings | Path, columns: Columns, options: TableOptions, unpack_to: Path, one_label: bool) -> Listing:
    if isinstance(data, Readings):
        return read_table(data, columns, options.images_folder, one_label)
    if is_standard(data):
        return read_standard(data)
    return read_rl_czsl(data, unpack_to) if is_rl_czsl(data) else read_folder(data, columns, options, one_label)


def _extend(listing: Listing, more: Listing) -> None:
    """A column that the later table lacks stays as it is."""
    if len(more.columns) != len(listing.columns):
        raise CzslError(f"{more.origin} has other state columns than {listing.origin}. Give tables with the same.")
    lacks = [set(more.labels_in(column)) <= {BLANK} for column in range(len(more.columns))]
    labels = ([None if lack else x for x, lack in zip(more.labels_of(row), lacks, strict=True)] for row in more.rows)
    apply_corrections(listing, map(Correction, more.rows, labels), more.origin)
    listing.take_notes_of(more)
