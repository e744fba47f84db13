"""Read labelled photos on which saved models are to be scored, under the names of their columns."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.core.errors import CzslError
from pipeline.core.schema import Schema
from pipeline.core.settings.data import Columns, Source
from pipeline.core.storage.digests import value_digest
from pipeline.core.wording import option
from pipeline.data.assemble import check_images
from pipeline.data.listing import Listing, warn_of
from pipeline.data.reading.cells import readings
from pipeline.data.reading.columns import ABSENT, wanted_by
from pipeline.data.reading.folder_tables import tables_in
from pipeline.data.reading.header import Table
from pipeline.data.reading.layouts import read_layout
from pipeline.data.reading.table import find_label_table
from pipeline.data.reading.zips import unpacked


def read_labelled(source: Source, schemas: Sequence[Schema], scratch: Path, cache: Path) -> Listing:
    """Read and check the photos. A column that no flag names is looked for under the names that it had in training."""
    path = Path(source.path).expanduser().absolute()
    if not path.exists():
        raise CzslError(f"{path} does not exist. Check the path.")
    table = _first_label_table(path, source, schemas, cache / "photos")
    columns = _trained_columns(table, source.columns, schemas) if table else source.columns
    listing = read_layout(
        path, columns, scratch / "images", one_label=True, options=source, cache=cache / "photos", announce=True
    )
    if source.columns.split != ABSENT and any(photo.split == "test" for photo in listing.photos):
        listing.photos = [photo for photo in listing.photos if photo.split == "test"]
    inventory = cache / "inventory" / f"{value_digest('test', str(listing.origin))[:24]}.json"
    remedy = f"Mend or remove them, or go on without them: {option('skip-bad-images', True)}."
    check_images(listing, inventory, None if source.skip_bad_images else 0, remedy, find_copies=True)
    warn_of(listing.findings)
    return listing


def _first_label_table(path: Path, source: Source, schemas: Sequence[Schema], cache: Path) -> Table | None:
    """Return the data's first table with a column of some model's, if it has one. The reader reports any fault."""
    if path.suffix.lower() == ".zip" and path.is_file():
        path = unpacked(path, cache / "unzipped", source.encoding)
    schema = schemas[-1]
    preferred = {"image": schema.image_column, "state": schema.names[0], "object": schema.names[-1]}
    for file in tables_in(path) if path.is_dir() else [path]:
        with contextlib.suppress(CzslError):
            table = find_label_table(readings(file, source.encoding), wanted_by(source.columns), preferred)
            if file == path or table.named(*(name for schema in schemas for name in schema.names)):
                return table
    return None


def _trained_columns(table: Table, given: Columns, schemas: Sequence[Schema]) -> Columns:
    """Return the flags' columns, and for each role without a flag, those of the models' columns that the table has."""

    def present(names: Iterable[str]) -> list[str]:
        return [title for title in dict.fromkeys(map(table.named, filter(None, names))) if title]

    flagged = present([*given.states, given.object or ""])
    objects = [name for name in present(schema.object.name for schema in schemas) if name not in flagged]
    object_ = given.object or next(iter(objects), None)
    # The reader takes one object. If the models have different ones, the other is read as a further state.
    others = [name for name in present(name for schema in schemas for name in schema.names) if name not in flagged]
    states = given.states or [name for name in others if name != object_]
    found = {"state": states or None, "object": object_}
    if not table.is_shop_export:  # whose photos and products are where the shop puts them
        found["image"] = given.image or next(iter(present(schema.image_column for schema in schemas)), None)
        found["group"] = given.group or next(iter(present(schema.group_column for schema in schemas)), None)
    columns = given.model_copy(update=found)
    guesses = table.candidates(wanted_by(columns))
    if states or object_:  # the other kind of label is then read only if one column is plainly it
        lacking = [role for role in ("state", "object") if found[role] is None and len(guesses[role]) != 1]
        columns = columns.model_copy(update=dict.fromkeys(lacking, ABSENT))
    return columns
