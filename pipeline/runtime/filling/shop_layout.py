"""What filling Shopify's and WooCommerce's exports has in common.

Only a product's own row is filled. A variant's options say which variant it is, so they are read and never written.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from pipeline.core.schema import SEPARATOR, Schema
from pipeline.core.settings.data import Columns
from pipeline.data.reading.grids import Line
from pipeline.data.reading.header import Table
from pipeline.runtime.filling.layout import Item, Layout, LeftBlankError, Row, folded, known_in, photos_of


class ShopLayout(Layout):
    """An export whose `view` has a line for each photo, under the number of its product's own line."""

    categories = ""  # the column of paths such as `Clothing > Shirts`

    def __init__(self, table: Table, view: Table, schema: Schema, flags: Columns) -> None:
        super().__init__(table, view, schema, flags)
        self.added = []  # a shop would not import a column that it does not know
        self._lines = {line.place: line for line in table.lines}

    def product_of(self, line: Line, photos: Sequence[str]) -> object:
        return line.place

    def items(self, rows: Sequence[Row]) -> Iterator[Item]:
        """Yield the product as a whole, and then each variant that has a photo and labels of its own to check."""
        line, first = self._lines[rows[0].line.place], known_in(rows[0])
        agreed = {x: own for x, own in first.items() if all(folded(row.values[x]) == folded(own) for row in rows)}
        lacking = [place for place in self.columns if not any(row.values[place] for row in rows)]
        blanks = {place: [line] for place in lacking if not self._has_option(line, self.columns[place])}
        yield Item(photos_of(rows), agreed, dict.fromkeys(agreed, line), blanks)
        variants = defaultdict(list)
        for row in rows:
            variants[tuple(map(folded, row.values.values()))].append(row)
        for own_rows in variants.values():
            known = known_in(own_rows[0])
            if known.keys() - agreed.keys():
                yield Item(photos_of(own_rows), known, dict.fromkeys(known.keys() - agreed.keys(), line))

    def _has_option(self, line: Line, name: str) -> bool:
        """Tell whether the product's variants give that attribute their own values."""
        raise NotImplementedError

    def _cell(self, line: Line, column: str) -> str:
        title = self.table.named(column)
        return line.cells[self.table.header.index(title)].strip() if title else ""

    def _usual_separator(self, column: str) -> str:
        return f"{SEPARATOR} " if "metafields" in column else ", "

    def _category_path(self, label: str) -> str:
        """Return the path that ends in the label, as other rows have it, or the empty text if none has."""
        paths = self._category_paths[label.casefold()]
        if len(paths) > 1:
            raise LeftBlankError(f"'{label}' could be {' or '.join(map(repr, sorted(paths)))}")
        return next(iter(paths), "")

    @cached_property
    def _category_paths(self) -> dict[str, set[str]]:
        paths = defaultdict(set)
        for cell in set(self.table.values_under(self.categories)):
            for path in self._paths_in(cell):
                paths[path.rpartition(">")[2].strip().casefold()].add(path)
        return paths

    def _paths_in(self, cell: str) -> list[str]:
        return [cell]
