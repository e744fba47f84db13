"""Read a user's table of products, and write it back with their tags."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pipeline.core.schema import Schema
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.core.storage.caches import user_cache
from pipeline.core.text import shortened, spreadsheet
from pipeline.data.reading.cells import readings
from pipeline.data.reading.columns import wanted_by
from pipeline.data.reading.header import Table, find_table, with_roles
from pipeline.data.reading.shops import is_shopify, is_woocommerce, shopify_photo_column, shopify_row_photos
from pipeline.data.reading.table import locator_for, photos_in, searched_folders, with_addresses_for_ids
from pipeline.data.reading.web import fetch
from pipeline.runtime.columns import TagColumns
from pipeline.runtime.tags import Tag

# This goes before the names of all added columns, if the table has one of those names already.
PREFIX = "predicted_"
# A signed number is written back as it is, though it starts as a formula does.
NUMBER = re.compile(r"[+-]?[\d.,]+%?")


class Product(NamedTuple):
    name: str
    photos: list[str]


class RowPhotos:
    """The files that each of a table's `records` names. Photos from the web are fetched.

    `of_rows` has each row's files, and `names` its product's name, if any. `unmatched` says, by path, why no file was
    found for a photo.
    """

    def __init__(self, table: Table, records: Sequence[dict[str, str]], options: TableOptions) -> None:
        locator = locator_for(table, options.images_folder)
        rows = [photos_in(table, record, locator) for record in records]
        matches = locator.match(entry for entries, _ in rows for entry in entries)
        fetched = fetch(matches.paths.values(), self._photo_cache())
        files = matches.paths | fetched.paths
        self.of_rows = [tuple(dict.fromkeys(files[entry] for entry in entries)) for entries, _ in rows]
        self.names = [name for _, name in rows]
        self.unmatched = {str(Path(file)): problem for file, problem in (matches.problems | fetched.problems).items()}
        texts = (shortened(cell) for line in table.lines for cell in line.cells)
        self.findings = [*table.findings, *table.source.as_read(texts), *searched_folders(matches, table.path.parent)]

    def _photo_cache(self) -> Path:
        """Return the folder for photos from the web. If the user's cache is read-only, it is a temporary one."""
        cache = user_cache() / "photos"
        nearest = next(folder for folder in (cache, *cache.parents) if os.access(folder, os.F_OK))
        if os.access(nearest, os.W_OK):
            return cache
        self._temporary = tempfile.TemporaryDirectory()
        return Path(self._temporary.name)


class ProductSheet:
    """A table of products. Rows with the same group are one product, and so are rows with the very same photos.

    `unmatched` and `findings` are those of its `RowPhotos`.
    """

    def __init__(self, path: Path, columns: Columns, options: TableOptions, trained_on: Schema) -> None:
        self._table = table = open_sheet(path, columns, options, trained_on)
        self.described = described(table)
        records = [table.record(line) for line in table.lines]
        if is_shopify(table) and not columns.image:
            for record, photo in zip(records, shopify_row_photos(table), strict=True):
                record["image"] = photo
        self._photos = RowPhotos(table, records, options)
        self.unmatched, self.findings = self._photos.unmatched, self._photos.findings
        products: list[Product] = []
        places: dict[object, int] = {}
        self._product_of_line = []
        for record, photos, name in zip(records, self._photos.of_rows, self._photos.names, strict=True):
            place = places.setdefault(name if record.get("group") else photos, len(places))
            if place == len(products):
                products.append(Product(name, []))
            products[place].photos.extend(photos)
            self._product_of_line.append(place)
        self.products = [Product(name, list(dict.fromkeys(photos))) for name, photos in products]

    def rows_with(self, tags: Mapping[int, Sequence[Tag]], columns: TagColumns) -> Iterator[list[object]]:
        """Yield the header and every row. `tags` are by product, and lower ranks follow in numbered columns."""
        ranks = max(map(len, tags.values()), default=1)
        added = columns.names + [f"{name}_{rank}" for rank in range(2, ranks + 1) for name in columns.labels]
        while any(map(self._table.named, added)):
            added = [PREFIX + name for name in added]
        yield list(map(spreadsheet, [*self._table.header, *added]))
        for line, place in zip(self._table.lines, self._product_of_line, strict=True):
            new: list[object] = []
            for tag in tags.get(place, []):
                new += columns.cells(tag)[: len(columns.labels)] if new else columns.cells(tag)
            own = [cell if NUMBER.fullmatch(cell) else spreadsheet(cell) for cell in line.cells]
            yield [*own, *map(spreadsheet, new), *[""] * (len(added) - len(new))]


def open_sheet(path: Path, columns: Columns, options: TableOptions, trained_on: Schema) -> Table:
    """Return the table. A column that is not named is looked for under the name that it had in training."""
    wanted = wanted_by(Columns(image=columns.image, group=columns.group))
    preferred = {"image": re.sub(r"[\s_]*\d+$", "", trained_on.image_column), "group": trained_on.group_column}
    table = find_table(readings(path.expanduser().absolute(), options.encoding), wanted, ["image"], preferred)
    # A shop's product has variants in several colours, so its rows are tagged one by one.
    if is_shopify(table):
        table = replace(table, preferred={"image": shopify_photo_column(table)})
    elif is_woocommerce(table):
        table = replace(table, preferred={})
    return with_roles(table, with_addresses_for_ids(table, wanted, options.images_folder), ["image"], ["group"])


def described(table: Table) -> str:
    """Return which columns and tabs of the table are read."""
    return f"{table.describe()}, in the tabs {', '.join(table.tabs)}" if len(table.tabs) > 1 else table.describe()
