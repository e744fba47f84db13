"""Apply later tables, which correct the first and add to it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pipeline.core.errors import CzslError, counted
from pipeline.core.schema import BLANK, split_values
from pipeline.core.settings.data import Columns
from pipeline.data.listing import Finding, Listing
from pipeline.data.photo_table import Photo
from pipeline.data.reading.columns import ABSENT, Wanted, column_key, id_key, is_identifier, numbered_roles, wanted_by
from pipeline.data.reading.grids import Readings
from pipeline.data.reading.header import Table, missing_columns, with_roles
from pipeline.data.reading.table import (
    OPTIONAL_ROLES,
    find_label_table,
    labelled_photos,
    listing_of_table,
    with_addresses_for_ids,
)
from pipeline.data.reading.values import listed_in


class Correction(NamedTuple):
    """New labels for a photo, in the order of the listing's attributes. None leaves a label as it is."""

    photo: Photo
    labels: list[str | None]
    rechecked: bool = False  # the user was told that the label is doubtful, and has looked at it again
    content: str = ""  # what the review page knows the photo by, which format 1 and a row that was typed in lack


def read_later_table(source: Readings, listing: Listing, columns: Columns, images: Path | None) -> Listing:
    """Read a table that needs only one of the listing's label columns, and may give products in place of photos."""
    roles = [*numbered_roles("state", len(listing.attributes) - 1), "object"]
    wanted = dict.fromkeys(roles) | wanted_by(columns)
    preferred = dict(zip(roles, listing.attributes, strict=True))
    table = find_label_table(source, wanted, preferred)
    if table.source.holds_classes:
        return listing_of_table(table, wanted, images, one_label=True)
    if not table.is_shop_export:  # a column that is called `state` or `object` comes before the first table's names
        table = replace(table, preferred={role: name for role, name in preferred.items() if not table.named(role)})
    for role, name in wanted.items():  # the flags name the first table's columns, which this one may lack
        if name and name != ABSENT and role != "image" and not table.named(name):
            wanted[role] = ABSENT if len(roles) > 2 and role.startswith("state") else None
    table, wanted = _with_photos_of_products(table, listing, wanted)
    wanted = with_addresses_for_ids(table, wanted, images)
    # If the first table had `material` beside the `colour` that is learnt, this one's `material` corrects no colour.
    not_learnt = set(map(column_key, listing.unused_columns)) - set(roles)
    found = table.candidates(wanted)
    present = [role for role in roles if {column_key(table.header[column]) for column in found[role]} - not_learnt]
    if present:
        return labelled_photos(with_roles(table, wanted, ["image", *present], OPTIONAL_ROLES), roles, images)
    more = listing_of_table(table, wanted, images, one_label=True)
    if not (more.joined_labels or listing.has_lone_label or ABSENT in (wanted["state"], wanted["object"])):
        raise missing_columns(table, roles, dict.fromkeys(roles))
    return more


def extend(listing: Listing, more: Listing) -> None:
    """Apply a later table to the listing. An attribute that the later table lacks stays as it is."""
    if len(more.attributes) != len(listing.attributes):
        raise CzslError(f"{more.origin} has other state columns than {listing.origin}. Give tables with the same.")
    if more.has_lone_label and (listing.several or not listing.has_lone_label):
        _place_lone_label(more, listing)
    given = more.real_labels()
    corrections: dict[str, Correction] = {}
    for photo in more.photos:
        labels = [label if given[attribute] else None for attribute, label in enumerate(photo.labels)]
        earlier = corrections.get(photo.image)
        if earlier and not photo.group and _differ(earlier.photo.labels, photo.labels):
            both = " and as ".join(f"'{' '.join(filter(None, rival))}'" for rival in (earlier.labels, labels))
            raise CzslError(f"{more.origin} lists {photo.image} as {both}. Keep the row that is right.")
        corrections[photo.image] = Correction(photo, labels)
    apply_corrections(listing, corrections.values(), more.origin, len(more.listed - corrections.keys()))
    if more.unused_columns:
        listing.changes[-1] += f" Its columns not used: {', '.join(more.unused_columns)}."
    listing.take_notes_of(more)


def apply_corrections(listing: Listing, corrections: Iterable[Correction], origin: Path, unused: int) -> None:
    """Give listed photos their new labels, add the others, and take out those that are left with no label.

    A listed photo keeps its split. `unused` is the number of the table's photos that gave no correction.
    """
    by_file = {os.path.realpath(correction.photo.image): correction for correction in corrections}
    names = {Path(path).name for file, correction in by_file.items() for path in (file, correction.photo.image)}
    photos, listing.photos = listing.photos, []
    met, changed, removed = set[str](), set[str](), set[str]()
    for photo in photos:
        is_named = os.path.basename(photo.image) in names  # noqa: PTH119 (pathlib and realpath are slow for every photo)
        file = os.path.realpath(photo.image) if is_named else ""
        if file not in by_file:
            listing.add(photo)
            continue
        met.add(file)
        labels = _corrected(photo.labels, by_file[file].labels)
        if not listing.add_labelled(photo._replace(group=photo.group or by_file[file].photo.group), labels):
            removed.add(file)
        elif _differ(labels, photo.labels):
            changed.add(file)
        if by_file[file].rechecked:
            listing.checked.add(photo.image)
    split = "train" if any(photo.split for photo in photos) else ""
    added = 0
    for new in (correction for file, correction in by_file.items() if file not in met):
        labels = _corrected([BLANK] * len(listing.attributes), new.labels)
        added += listing.add_labelled(new.photo._replace(split=new.photo.split or split), labels)
    change = f"{origin.name} adds {counted(added, 'photo')}, changes {len(changed):,} and takes out {len(removed):,}"
    listing.layout += f"; {change}"
    listing.changes.append(f"{change}. It also names {counted(unused, 'unusable photo')}." if unused else f"{change}.")


def _place_lone_label(more: Listing, listing: Listing) -> None:
    """Make a later source's only label its state, if the listing has no objects, or knows it better as states."""
    given, (as_states, *_, as_objects) = _folded_values(more)[-1], _folded_values(listing)
    if given and (len(given & as_states) > len(given & as_objects) or not as_objects):
        more.photos = [photo._replace(labels=(photo.object, BLANK)) for photo in more.photos]


def _folded_values(listing: Listing) -> list[set[str]]:
    return [{value.casefold() for cell in cells for value in split_values(cell)} for cells in listing.label_counts()]


def _differ(labels: Sequence[str], others: Sequence[str]) -> bool:
    return list(map(str.casefold, labels)) != list(map(str.casefold, others))


def _corrected(old: Sequence[str], new: list[str | None]) -> list[str]:
    return [before if after is None else after for before, after in zip(old, new, strict=True)]


def _with_photos_of_products(table: Table, listing: Listing, wanted: Wanted) -> tuple[Table, Wanted]:
    """For a table without photos, repeat each row for every photo that has its id, such as its SKU, in the listing."""
    if wanted["image"] and not table.candidates(wanted)["image"]:
        wanted = wanted | {"image": None}
    photo_columns = table.candidates(wanted)["image"]
    ids = dict(listing.ids)
    skus = [key for key in ids if key.endswith("sku")]
    if len(skus) == 1:  # such as Shopify's `Variant SKU`
        ids["sku"] = ids[skus[0]]
    shared = [column for column, name in enumerate(table.header) if column_key(name) in ids]
    title = table.header[photo_columns[0]] if photo_columns else ""
    is_only_an_id = is_identifier(title) and column_key(title) != column_key(listing.image_column)
    if not shared or (photo_columns and not is_only_an_id):
        return table, wanted
    column = max(shared, key=lambda column: len(set(table.values(column))))
    photos_by_id = defaultdict(list)
    for cell, photo in ids[column_key(table.header[column])]:
        for name in listed_in(cell) or [cell]:
            photos_by_id[id_key(name)].append(photo)
    photos_by_id.pop("", None)
    lines, unknown = [], []
    for line in table.lines:
        found = photos_by_id.get(id_key(line.cells[column]), [])
        lines += [line._replace(cells=[*line.cells, photo]) for photo in dict.fromkeys(found)]
        if not found:
            unknown.append(f"{table.path.name}, {line.place}: {line.cells[column]}")
    title = f"Rows left out, since no earlier table has a photo for their '{table.header[column]}'"
    findings = [*table.findings, Finding(title, unknown)] if unknown else table.findings
    name = f"photos of {table.header[column]}"
    header = [*table.header[:column], "", *table.header[column + 1 :], name]  # the ids have served, and are no label
    table = replace(table, header=header, lines=lines, findings=findings, has_found_photos=True)
    return table, wanted | {"image": name, "group": ABSENT}
