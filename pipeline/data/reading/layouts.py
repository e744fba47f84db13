"""Tell which layout a user's dataset has, and read it.

Every file becomes rows of cells (cells.py, workbooks.py, json_tables.py, frames.py), and those become one table
(header.py). Folders' names and other tools' exports are rewritten as such a table (folders.py, shops.py, classes.py).
One set of rules then turns it into a listing of labelled photos (table.py), which later tables correct.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.core.errors import CzslError
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.data.benchmarks.rl_czsl import is_rl_czsl, read_rl_czsl
from pipeline.data.benchmarks.standard import is_standard, read_standard
from pipeline.data.label_mark import is_label_file
from pipeline.data.listing import Listing, check_limits, note_odd_labels, unify_spellings
from pipeline.data.reading.cells import readings
from pipeline.data.reading.classes import CLASS_PREFIX, part_classes
from pipeline.data.reading.columns import ABSENT, flag_for
from pipeline.data.reading.corrections import CORRECTIONS_NAME, apply_review, empty_listing, open_corrections
from pipeline.data.reading.folder_tables import read_folder
from pipeline.data.reading.frames import frame_readings
from pipeline.data.reading.grids import Readings
from pipeline.data.reading.later_tables import extend, read_later_table
from pipeline.data.reading.several_values import make_lone_tags_a_state, part_values
from pipeline.data.reading.summary import what_was_read
from pipeline.data.reading.table import read_table
from pipeline.data.reading.web import fetch_listed
from pipeline.data.reading.zips import unpacked


def read_layout(
    data: Any,
    columns: Columns,
    unpack_to: Path,
    later: Sequence[Any] = (),
    one_label: bool = False,
    options: TableOptions | None = None,
    cache: Path | None = None,
    announce: bool = False,
) -> Listing:
    """Return the labelled photos of `data`, as the `later` tables correct them. Nothing of the user's is written to.

    Each is an absolute path, or a DataFrame, whose paths start at the current folder. Photos from the web, a zip file
    or a DataFrame are kept in `cache`, or else in `unpack_to`, where those of the RL-CZSL layout go. With `one_label`,
    data that plainly has a single label is read without being told so. With `announce`, what was read goes to stderr.
    """
    options = options or TableOptions()
    cache = cache or unpack_to

    def read(source: Readings | Path, earlier: Listing | None = None) -> Listing:
        if isinstance(source, Path) and _is_benchmark(source):
            return read_standard(source) if is_standard(source) else read_rl_czsl(source, unpack_to)
        return _read_users_layout(source, columns, options, one_label, earlier)

    sources = [_opened(source, cache, options.encoding) for source in (data, *later)]
    reviews = [open_corrections(source) if isinstance(source, Readings) else None for source in sources]
    if reviews[0]:
        listing = empty_listing(reviews[0], columns.states)
    else:
        listing = read(sources[0])
        if listing.has_lone_label:
            make_lone_tags_a_state(listing)
    for place, (source, review) in enumerate(zip(sources, reviews, strict=True)):
        if review:
            fetch_listed(listing, cache)  # the page knows a photo by its content
            apply_review(listing, review, options.images_folder)
        elif place > 0:
            more = read(source, listing)
            if any(reviews[:place]):  # the listing's photos are files by now, so these must be too
                fetch_listed(more, cache)
            extend(listing, more)
    if not _is_benchmark(sources[0]):
        part_values(listing)
        unify_spellings(listing)
        note_odd_labels(listing)
    if _is_zip(data):
        listing.origin = data
    given = {path.name for path in later if isinstance(path, Path)}
    others = (path for path in listing.folder.glob("*.[ct]sv") if path != listing.origin)
    beside = {path.name for path in others if path.match(CORRECTIONS_NAME) or is_label_file(path)}
    title = "Corrections that lie beside the data, and are not read unless you name them after it"
    listing.note(title, sorted(beside - given))
    check_limits(listing)
    if announce:
        print(what_was_read(listing), file=sys.stderr)
    fetch_listed(listing, cache)
    return listing


def _opened(data: Any, cache: Path, encoding: str | None) -> Readings | Path:
    """Return a table's readings, or a folder."""
    if not isinstance(data, Path):
        return frame_readings(data, cache / "frames")
    if not data.exists():
        raise CzslError(f"{data} does not exist. Check the path, or register the new one with `czsl-stage add`.")
    if _is_zip(data):
        return unpacked(data, cache / "unzipped", encoding)
    return data if data.is_dir() else readings(data, encoding)


def _read_users_layout(
    source: Readings | Path, columns: Columns, options: TableOptions, one_label: bool, earlier: Listing | None
) -> Listing:
    """Return the photos of a table or a folder. `earlier` is the listing that it corrects, if it is a later one."""
    states = [name for name in columns.states if name.startswith(CLASS_PREFIX)]
    object_class = columns.object if (columns.object or "").startswith(CLASS_PREFIX) else None
    if states or object_class:  # these flags name classes, and no columns
        columns = columns.model_copy(update={"state": None, "object": None})
    if isinstance(source, Path):
        listing = read_folder(source, columns, options, one_label)
    elif earlier:
        listing = read_later_table(source, earlier, columns, options.images_folder)
    else:
        listing = read_table(source, columns, options.images_folder, one_label)
    if listing.has_lone_label and listing.photos and part_classes(listing, states, object_class, earlier, one_label):
        listing.has_lone_label = False
    if listing.has_lone_label and not one_label and not earlier:
        raise CzslError(
            f"{listing.origin} gives a photo one label, and not a state and an object. To learn that label alone, "
            f"give `{flag_for('state', ABSENT)}`."
        )
    return listing


def _is_benchmark(source: Readings | Path) -> bool:
    return isinstance(source, Path) and (is_standard(source) or is_rl_czsl(source))


def _is_zip(data: Any) -> bool:
    return isinstance(data, Path) and data.suffix.lower() == ".zip" and data.is_file()
