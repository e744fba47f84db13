"""Apply the labelling app's table to a listing, and find the photos that its decisions belong to."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.core.schema import BLANK
from pipeline.core.settings.data import Columns
from pipeline.data.label_entries import (
    LABEL_COLUMN,
    Entry,
    attributes_in,
    content_of,
    entries_in,
    label_titles,
    new_names,
    renamed,
    size_of,
)
from pipeline.data.label_mark import VERSION_COLUMN
from pipeline.data.listing import Listing
from pipeline.data.photo_table import Photo
from pipeline.data.reading.columns import column_key, id_key
from pipeline.data.reading.entries import slashed
from pipeline.data.reading.grids import Readings
from pipeline.data.reading.header import Table, open_table
from pipeline.data.reading.later_tables import Correction, apply_corrections
from pipeline.data.reading.locator import Locator
from pipeline.data.reading.table import locator_for

# How the review page of czsl 0.2 named its tables.
CORRECTIONS_NAME = "corrections*.csv"


def is_header(cells: Iterable[str]) -> bool:
    """Tell whether these cells head the app's table."""
    return column_key(VERSION_COLUMN) in map(column_key, cells)


def open_corrections(source: Readings) -> Table | None:
    """Return the app's table, or None for any other."""
    header = next((line.cells for grid in source.grids for line in grid.top() if is_header(line.cells)), None)
    if header is None:
        return None
    titles = (title for title in map(str.strip, header) if LABEL_COLUMN.fullmatch(title))
    object_title = next((title for title in titles if title.casefold().startswith("object")), "object")
    return open_table(source, Columns(image="image", object=object_title), ("image", "object"))


def empty_listing(table: Table, states: Sequence[str]) -> Listing:
    """Return the listing that the app's table fills if it comes first. Several `states` are those that flags name."""
    *own_states, object_ = attributes_in(table.header)
    attributes = [*(states if len(states) > 1 else own_states or ["state"]), object_]
    return Listing(table.path, "the labelling app's table", attributes=attributes)


def apply_review(listing: Listing, table: Table, images: Path | None) -> None:
    """Apply the table's names and decisions. A photo that has moved is also looked for beside the listing's table."""
    keys = list(map(column_key, label_titles(table.header, listing.attributes, table.path)))
    entries = [entry for entry in entries_in(table) if not entry.labels.keys().isdisjoint(keys)]
    _apply_names(listing, [entry for entry in entries if not entry.image], keys)
    corrections = [_correction(entry, keys, table.path.parent) for entry in entries if entry.image]
    locator = locator_for(table, images, [listing.folder])
    by_path = [correction for correction in corrections if not correction.content]
    by_content = [correction for correction in corrections if correction.content]
    files_of = [*_files_by_content(by_content, listing, locator), *_files_by_path(by_path, listing, locator)]
    placed, lost = [], []
    for correction, files in zip(by_content + by_path, files_of, strict=True):
        if files:
            placed += [correction._replace(photo=correction.photo._replace(image=file)) for file in files]
        elif _leaves_out(correction) and not size_of(correction.photo.image):
            placed.append(correction)  # a photo that was left out and then deleted may still have its row
        else:
            lost.append(correction.photo.image)
    apply_corrections(listing, placed, table.path, len(lost))
    if by_path:
        listing.changes[-1] += " It knows photos by their paths alone, so keep other photos from taking those paths."
    listing.note(f"Corrections in {table.path.name} left out, since their photo is gone or has changed", lost)
    listing.findings += table.source.as_read(label for entry in entries for label in entry.labels.values())


def files_at_paths(images: Sequence[str], locator: Locator, folder: Path) -> list[tuple[str, bool]]:
    """Return the file at each path, or else the empty text, and whether that file is a guess.

    A photo is followed elsewhere only if it may have moved together with the data in `folder`, and its own folder has
    kept its name.
    """
    matches, found = locator.match(images), []
    for image in images:
        written, file = Path(slashed(image)), Path(matches.paths[image])
        is_as_written = file.as_posix().casefold().endswith(written.as_posix().casefold())
        has_moved = file.parent.name == written.parent.name and not written.is_relative_to(folder)
        is_found = os.path.isfile(file) and (is_as_written or has_moved)  # noqa: PTH113 (it never raises)
        found.append((str(file), not is_as_written) if is_found else ("", False))
    return found


def _apply_names(listing: Listing, names: list[Entry], keys: list[str]) -> None:
    """Give the listing's labels their new names, and add the names that need no photo."""
    renames = [new_names(names, key) for key in keys]
    if any(renames):
        photos, listing.photos = listing.photos, []
        for photo in photos:
            listing.add_labelled(photo, list(map(renamed, photo.labels, renames)))
    for place, key in enumerate(keys):
        earlier = [renamed(name, renames[place]) for name in listing.names.get(place, [])]
        labels = dict.fromkeys([*earlier, *(entry.labels.get(key, BLANK) for entry in names)])
        listing.names[place] = [label for label in labels if label != BLANK]


def _correction(entry: Entry, keys: list[str], folder: Path) -> Correction:
    photo = Photo(entry.path_from(folder) if entry.content else entry.image, group=entry.group)
    return Correction(photo, list(map(entry.labels.get, keys)), entry.rechecked, entry.content)


def _leaves_out(correction: Correction) -> bool:
    return set(correction.labels) <= {BLANK, None}


def _files_by_content(corrections: list[Correction], listing: Listing, locator: Locator) -> Iterator[list[str]]:
    """Yield each correction's files: the listed copies of its photo, or else one that is not listed yet."""
    content_at = functools.cache(content_of)

    def by_content(files: Iterable[str], sought: set[str]) -> dict[str, list[str]]:
        sizes = {content.partition(":")[0] for content in sought}
        found = defaultdict(list)
        for file in files if sought else ():
            if size_of(file) in sizes:
                found[content_at(file)].append(file)
        return found

    saved = [(correction.photo.image, correction.content) for correction in corrections]
    listed = by_content(dict.fromkeys(photo.image for photo in listing.photos), {content for _, content in saved})
    moved = {content for image, content in saved if content_at(image) != content and content not in listed}
    nearby = by_content(locator.nearby_files(), moved)
    # Two copies of a photo may each have a correction, as when one is kept and the other is left out.
    with_own_correction = {os.path.realpath(image) for image, content in saved if content_at(image) == content}
    group_of = {photo.image: id_key(photo.group) for photo in listing.photos}
    for correction, (image, content) in zip(corrections, saved, strict=True):
        files = [file for file in listed.get(content, []) if os.path.realpath(file) not in with_own_correction]
        if image in listed.get(content, []):
            # Leaving a copy out says nothing of the others, and nor does a size chart that other products have too.
            groups = () if _leaves_out(correction) else ("", group_of[image])
            files = [file for file in files if group_of[file] in groups]
        # One more copy of a listed photo adds nothing.
        if content_at(image) == content and (not files or any(map(Path(image).samefile, listed[content]))):
            files.insert(0, image)
        yield files or nearby.get(content, [])[:1]


def _files_by_path(corrections: list[Correction], listing: Listing, locator: Locator) -> list[list[str]]:
    """Return, for each correction, the file at its path, if there is one. A guess is reported."""
    images = [correction.photo.image for correction in corrections]
    found = files_at_paths(images, locator, listing.folder)
    guesses = (f"{image} → {file}" for image, (file, is_guess) in zip(images, found, strict=True) if is_guess)
    listing.note("Corrections whose photo is gone, given to a photo whose name and folder are the same", guesses)
    return [[file] if file else [] for file, _ in found]
