"""A user's table of products, read to be tagged and written back with the tags."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import CzslError
from pipeline.reporting.text import shortened, spreadsheet
from pipeline.settings.data import Columns, TableOptions
from pipeline.sources.cells import Readings, readings
from pipeline.sources.header import Table, column_key, open_table
from pipeline.sources.table import locator_for, photos_in, searched_folders
from pipeline.tagging.columns import TagColumns
from pipeline.tagging.export import Sheet
from pipeline.tagging.tags import DetailedTag

# It goes before every added column, if the table has one of their names already.
PREFIX = "predicted_"


class Product(NamedTuple):
    name: str
    photos: list[str]


class ProductSheet:
    """Rows with the same name in the group column are one product, and so are rows with the very same photos.

    `unmatched` says, by path, why no file was found for a photo.
    """

    def __init__(self, path: Path, columns: Columns, options: TableOptions, trained_on: Sheet) -> None:
        table = _open(readings(path.absolute(), options.encoding), columns, trained_on)
        self.described, self._header, self._rows = table.describe(), table.header, list[tuple[list[str], int]]()
        locator = locator_for(table, options.images_folder)
        rows = [(cells, record.get("group"), *photos_in(table, record, locator)) for _, cells, record in table.rows()]
        matches = locator.match(photo for _, _, written, _ in rows for photo in written)
        places, products = dict[object, int](), list[tuple[str, dict[str, None]]]()
        for cells, group, written, name in rows:
            photos = dict.fromkeys(map(matches.paths.__getitem__, written))
            if (place := places.setdefault(name if group else tuple(photos), len(places))) == len(products):
                products.append((name, {}))
            products[place][1].update(photos)
            self._rows.append((cells, place))
        self.products = [Product(name, list(photos)) for name, photos in products]
        self.unmatched = matches.problems
        texts = (shortened(cell) for cells, _ in self._rows for cell in cells)
        self.findings = [*table.source.as_read(texts), *searched_folders(matches, table.path.parent)]

    def rows_with(self, tags: Mapping[int, Sequence[DetailedTag]], columns: TagColumns) -> Iterator[list[object]]:
        """The header and every row. `tags` are by product, and lower ranks follow in numbered columns."""
        ranks, width = max(map(len, tags.values()), default=1), len(self._header)
        added = columns.names + [f"{name}_{rank}" for rank in range(2, ranks + 1) for name in columns.labels]
        while set(map(column_key, added)) & set(map(column_key, self._header)):
            added = [PREFIX + name for name in added]
        yield list(map(spreadsheet, [*self._header, *added]))
        for cells, place in self._rows:
            first, *others = [columns.cells(tag) for tag in tags.get(place, [])] or [[]]
            new = [*first, *(cell for lower in others for cell in lower[: len(columns.labels)])]
            own = [cell if _is_number(cell) else spreadsheet(cell) for cell in (cells + [""] * width)[:width]]
            yield [*own, *map(spreadsheet, new), *[""] * (len(added) - len(new))]


def _open(source: Readings, columns: Columns, trained_on: Sheet) -> Table:
    """A column that is not named is looked for under the name that it had in training."""
    images = [columns.image] if columns.image else [re.sub(r"[\s_]*\d+$", "", trained_on.image) or None, None]
    groups = [columns.group] if columns.group else [trained_on.group or None, None]
    *tries, last = dict.fromkeys((image, group) for image in images for group in groups)
    for image, group in tries:
        with contextlib.suppress(CzslError):
            return open_table(source, Columns(image=image, group=group), ["image"], ["group"])
    return open_table(source, Columns(image=last[0], group=last[1]), ["image"], ["group"])


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?[\d.,]+%?", cell))
