"""Read a folder by the label tables that it holds, and without any by its folders' names."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from pipeline.core.errors import CzslError, some_of
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.core.wording import option
from pipeline.data.images.files import PASSED_OVER, find_images, is_litter
from pipeline.data.label_mark import is_label_file
from pipeline.data.listing import Listing, shown_from
from pipeline.data.photo_table import Photo
from pipeline.data.reading.cells import TABLE_SUFFIXES, readings
from pipeline.data.reading.columns import ABSENT, flag_for
from pipeline.data.reading.corrections import CORRECTIONS_NAME
from pipeline.data.reading.folders import read_folders, split_of_folder
from pipeline.data.reading.grids import Readings, UnreadableTableError
from pipeline.data.reading.header import MissingColumnError, open_table
from pipeline.data.reading.table import read_table, split_of_table

# The last four cannot be read, and are found so that a message says so.
SUFFIXES = frozenset({*TABLE_SUFFIXES, ".parquet", ".xls", ".ods", ".numbers"} - {".txt"})
# Hugging Face's name for a table. Where one exists, folders' names are no labels.
METADATA = "metadata"
# A table with one of these sets of columns holds tags that czsl wrote.
OWN_OUTPUTS = ({"rank", "score", "seen"}, {"suspect_rank"}, {"lookalike_set"}, {"image", "group", "change"})
# Kaggle's table of made-up answers.
SAMPLE = "sample_submission"
# The second word of a folder such as `batch_1` or `train_images`.
NO_OBJECT = re.compile(r"\d+|images?|imgs?|photos|pictures|pics|files|data", re.IGNORECASE)


def read_folder(folder: Path, columns: Columns, options: TableOptions, one_label: bool) -> Listing:
    tables = tables_in(folder)
    metadata = [readings(table, options.encoding) for table in tables if table.stem.lower() == METADATA]
    metadata = [source for source in metadata if _has_photo_column(source, columns)]
    if metadata:
        listings = [read_table(source, columns, options.images_folder, one_label) for source in metadata]
        unread = list(map(str, sorted(set(tables) - {source.path for source in metadata})))
    else:
        listings, unread = _label_tables(tables, columns, options, one_label=False)
    listing = None if listings else _by_folder_names(folder, columns, options, one_label, bool(tables))
    if listing is None:
        if not listings and one_label:  # only now may any spare column be the label
            listings, unread = _label_tables(tables, columns, options, one_label=True)
        if not listings and len(tables) > 1:
            causes = "".join(f"\n  {cause}" for cause in unread[:10])
            raise CzslError(f"{folder} holds several tables, and none can be read as it is. Give one's path.{causes}")
        if not listings:  # the only table is meant, so its own error is the one to show
            listings = [read_table(readings(tables[0], options.encoding), columns, options.images_folder, one_label)]
            unread = []
        listing = _joined(folder, listings, columns)
    listing.note("Tables not read", unread)
    return listing


def tables_in(folder: Path) -> list[Path]:
    """Return the tables in a folder and in its splits' folders, and Hugging Face's up to three folders down.

    If there are none, and it holds just one folder, as an unpacked download does, they are looked for in that.
    """
    paths = {path for depth in range(1, 4) for path in folder.glob(f"{'*/' * depth}{METADATA}.*")}
    inner = [path for path in folder.iterdir() if path.is_dir() and not is_litter(path.name)]
    for place in (folder, *(path for path in inner if split_of_folder(path.name))):
        paths.update(place.iterdir())
    tables = sorted(
        path
        for path in paths
        if path.suffix.lower() in SUFFIXES and path.is_file() and not path.match(CORRECTIONS_NAME)
        if not is_label_file(path)
        if not any(is_litter(part) or part.startswith("~") for part in path.relative_to(folder).parts)
        if path.suffix.lower() != ".json" or _holds_records(path)
    )
    return tables_in(inner[0]) if not tables and len(inner) == 1 and not inner[0].is_symlink() else tables


def _holds_records(path: Path) -> bool:
    """Tell a list, or FiftyOne's export, from a JSON file that describes one picture or the whole dataset."""
    with path.open("rb") as file:
        start = file.read(256).translate(None, b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")  # in any form of Unicode
    is_fiftyone = path.stem in ("labels", "samples") and start.startswith((b'{"classes"', b'{"labels"', b'{"samples"'))
    return is_fiftyone or start.startswith(b"[")


def _label_tables(
    tables: list[Path], columns: Columns, options: TableOptions, one_label: bool
) -> tuple[list[Listing], list[str]]:
    """Return the listings of the tables that label pictures which are here, and why each other table does not."""
    listings, unread = [], []
    for path in tables:
        try:
            source = None if path.stem.lower() == SAMPLE else readings(path, options.encoding)
            if source is None or _is_own_output(source):
                unread.append(f"{path} holds tags, and no labels.")
                continue
            listing = read_table(source, columns, options.images_folder, one_label)
            if listing.photos and any(map(os.path.isfile, listing.listed)):
                listings.append(listing)
            else:
                unread.append(f"{path} gives labels to no picture that is here.")
        except (MissingColumnError, UnreadableTableError) as error:
            unread.append(str(error))
    return listings, unread


def _is_own_output(source: Readings) -> bool:
    first_line = next((line for grid in source.grids for line in grid.lines()), None)
    return first_line is not None and any(names.issubset(first_line.cells) for names in OWN_OUTPUTS)


def _has_photo_column(source: Readings, columns: Columns) -> bool:
    with contextlib.suppress(MissingColumnError, UnreadableTableError):
        return "image" in open_table(source, Columns(image=columns.image), ["image"]).positions
    return False


def _by_folder_names(
    folder: Path, columns: Columns, options: TableOptions, one_label: bool, has_tables: bool
) -> Listing | None:
    """Return the photos as their folders label them, or None if a flag or those names show that a table is meant."""
    several_columns = len(columns.states) > 1 and not all(name.lower().startswith("folder") for name in columns.states)
    needs_table = several_columns or options.images or columns.group not in (None, ABSENT)
    if not has_tables:
        if needs_table:
            flags = f"{option('images')}, {flag_for('group')} and several names for {flag_for('state')}"
            raise CzslError(f"{folder} holds no table, and {flags} are for one. Leave them out.")
        return read_folders(folder, columns, one_label)
    if not needs_table and ABSENT not in (*columns.states, columns.object):
        with contextlib.suppress(CzslError):
            listing = read_folders(folder, columns, one_label=False)
            return None if all(NO_OBJECT.fullmatch(photo.object) for photo in listing.photos) else listing
    return None


def _joined(folder: Path, listings: list[Listing], columns: Columns) -> Listing:
    """Return the photos of a folder's tables as one listing. Several tables must each have a folder or a split."""
    first = listings[0]
    tables = [listing.origin.relative_to(folder) for listing in listings]
    names = some_of(list(map(str, tables)))
    splits = [_split_of(table, by_name=len(tables) > 1) for table in tables]
    if len({(table.parent, split) for table, split in zip(tables, splits, strict=True)}) < len(tables):
        raise CzslError(f"{folder} holds several tables of labels: {names}. Give one's path.")
    joined = replace(first, photos=[], findings=[], ids={})
    if len(tables) > 1:
        joined.origin = folder
        joined.layout = first.layout.replace(", with ", f" ({names}), with ", 1)
    for listing, split in zip(listings, splits, strict=True):
        if len(listing.attributes) != len(first.attributes):
            raise CzslError(f"{listing.origin} has other state columns than {first.origin}. Give both the same.")
        has_own_splits = columns.split == ABSENT or any(photo.split for photo in listing.photos)
        for photo in listing.photos if has_own_splits else _with_splits(listing, split):
            joined.add(photo)
        joined.take_notes_of(listing)
    passed_over: list[Path] = []
    unlisted = [path for path in find_images([folder], passed_over.append) if str(path) not in joined.listed]
    joined.note("Pictures left out for being in no table", (shown_from(folder, path) for path in unlisted))
    joined.note(PASSED_OVER, (shown_from(folder, path) for path in passed_over))
    return joined


def _split_of(table: Path, by_name: bool) -> str:
    """Return the split that the nearest folder above a table gives, or else, with `by_name`, that its name gives."""
    of_folders = filter(None, map(split_of_folder, reversed(table.parts[:-1])))
    return next(of_folders, split_of_table(table) if by_name else "")


def _with_splits(listing: Listing, split: str) -> list[Photo]:
    """Return a table's photos in its own split. A `metadata` table above the splits' folders takes theirs."""
    if not split and listing.origin.stem.lower() == METADATA:
        inside = (shown_from(listing.origin.parent, photo.image).partition(os.sep) for photo in listing.photos)
        splits = [split_of_folder(top) if rest else "" for top, _, rest in inside]
        if all(splits):
            return [photo._replace(split=own) for photo, own in zip(listing.photos, splits, strict=True)]
    return [photo._replace(split=split) for photo in listing.photos]
