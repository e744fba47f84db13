"""Fill Shopify's and WooCommerce's exports so that they can be imported again.

Only a product's own row is filled. A variant's options say which variant it is, so they are read and never written.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from pipeline.core.schema import SEPARATOR, Schema
from pipeline.core.settings.data import Columns
from pipeline.core.text import spreadsheet
from pipeline.data.reading.grids import Line
from pipeline.data.reading.header import Table
from pipeline.data.reading.shops import woocommerce_list
from pipeline.runtime.filling.layout import Item, Layout, LeftBlankError, Row, folded, known_in, photos_of, same_name

UNCATEGORISED = ("", "uncategorized", "uncategorised")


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


class ShopifyLayout(ShopLayout):
    categories = "Product Category"

    def cells(self, line: Line, place: int, values: Sequence[str]) -> dict[str, str]:
        column = self._own_column(self.columns[place])
        if not column:
            raise LeftBlankError(
                "the export has no column or metafield for it, and a variant's options are never changed"
            )
        if column.startswith("Variant ") or "(variant." in column:
            raise LeftBlankError("it belongs to the variants, and only a product's own row is filled")
        if same_name(column, self.categories):
            if not self._category_path(values[0]):
                raise LeftBlankError(f"Shopify takes a category's whole path, and no row has that of '{values[0]}'")
            return {column: self._category_path(values[0])}
        if "(product.metafields.shopify." in column:
            if self._cell(line, self.categories).casefold() in UNCATEGORISED:
                raise LeftBlankError("Shopify takes a category's metafield only for a product that has a category")
            return {column: f"{SEPARATOR} ".join(self._handle(column, value) for value in values)}
        (text,) = super().cells(line, place, values).values()
        return {column: text}

    def _handle(self, column: str, label: str) -> str:
        """Return the handle by which a category's metafield names a value, such as `navy-blue`."""
        handle = re.sub(r"\W+", "-", label.casefold()).strip("-")
        if handle != label and handle not in self._handles[column]:
            raise LeftBlankError(f"Shopify takes a value's handle, and no row has one for '{label}'")
        return handle

    @cached_property
    def _handles(self) -> dict[str, set[str]]:
        columns = (name for name in self.table.header if "(product.metafields.shopify." in name)
        cells = {name: SEPARATOR.join(set(self.table.values_under(name))) for name in columns}
        return {name: set(map(str.strip, text.split(SEPARATOR))) for name, text in cells.items()}

    def _has_option(self, line: Line, name: str) -> bool:
        names = (self._cell(line, f"Option{number} Name") for number in (1, 2, 3))
        return any(same_name(option, _short_name(name)) for option in names if option)

    def _own_column(self, name: str) -> str:
        """Return the export's column of that name, or the metafield that is shown under it."""
        metafields = (title for title in self.table.header if same_name(_short_name(title), name))
        return self.table.named(name) or next(metafields, "")

    def _named(self, name: str) -> str:
        return super()._named(name) or self._own_column(name)

    def _guessed(self, place: int, taken: set[str]) -> str:
        is_object = place == len(self.schema.states)
        return super()._guessed(place, taken) or (self.table.named("Type") if is_object else "")


class WooCommerceLayout(ShopLayout):
    categories = "Categories"

    def __init__(self, table: Table, view: Table, schema: Schema, flags: Columns) -> None:
        super().__init__(table, view, schema, flags)
        numbers = (re.fullmatch(r"attribute (\d+) name", title.casefold()) for title in table.header)
        self._slots = [int(match[1]) for match in numbers if match]
        self._filled_slots: dict[str, set[int]] = defaultdict(set)

    def items(self, rows: Sequence[Row]) -> Iterator[Item]:
        """Yield the items, with no blank in a variation whose parent is not in the export. There it means "any"."""
        is_variation = self._cell(self._lines[rows[0].line.place], "Type").casefold().startswith("variation")
        for item in super().items(rows):
            yield Item(item.photos, item.known, item.given) if is_variation else item

    def cells(self, line: Line, place: int, values: Sequence[str]) -> dict[str, str]:
        """Return the cells as WooCommerce's exporter writes them. Its importer takes the apostrophe off a formula."""
        name, spellings = self.columns[place], self._spellings(place)
        if same_name(name, self.categories):
            values = [self._category_path(value) or value for value in values]
        spelt = (spellings.get(value.casefold(), value).replace(",", "\\,") for value in values)
        text = str(spreadsheet(", ".join(spelt)))
        if name in self.table.header and name != self.table.named("Type"):
            return {name: text}
        return self._attribute_cells(line, name.removesuffix(" option"), text)

    def _attribute_cells(self, line: Line, name: str, text: str) -> dict[str, str]:
        """Return the cells of the row's attribute of that name, or else of its first free one."""
        if not self._slots:
            raise LeftBlankError(
                "the export has no attributes, and importing one would replace all that a product has. If none has "
                "any, add the empty columns 'Attribute 1 name' and 'Attribute 1 value(s)'"
            )
        slot = self._slot_named(line, name)
        if slot is not None:
            return {self._title(slot, "value(s)"): text}
        taken = self._filled_slots[line.place] | {x for x in self._slots if self._holds_anything(line, x)}
        slot = next(number for number in itertools.count(1) if number not in taken)
        self._filled_slots[line.place].add(slot)
        parts = {"name": str(spreadsheet(name)), "value(s)": text, "visible": "1", "global": self._global(name)}
        titles = {part: self._title(slot, part) for part in parts}
        return {titles[part]: cell for part, cell in parts.items() if not self._cell(line, titles[part])}

    def _holds_anything(self, line: Line, slot: int) -> bool:
        return any(self._cell(line, self._title(slot, part)) for part in ("name", "value(s)"))

    def _global(self, name: str) -> str:
        """Return 1 if the attribute is one of the whole shop's in other rows, and else 0."""
        return "1" if any(same_name(name, other) for other in self._global_attributes) else "0"

    @cached_property
    def _global_attributes(self) -> set[str]:
        columns = ([self.table.values_under(self._title(x, part)) for part in ("name", "global")] for x in self._slots)
        return {name for names, marks in columns for name, mark in zip(names, marks, strict=False) if mark == "1"}

    def _title(self, slot: int, part: str) -> str:
        title = f"Attribute {slot} {part}"
        return self.table.named(title) or title

    def _slot_named(self, line: Line, name: str) -> int | None:
        return next((x for x in self._slots if same_name(self._cell(line, self._title(x, "name")), name)), None)

    def _has_option(self, line: Line, name: str) -> bool:
        slot = self._slot_named(line, name.removesuffix(" option"))
        return slot is not None and bool(self._cell(line, self._title(slot, "value(s)")))

    def _paths_in(self, cell: str) -> list[str]:
        return woocommerce_list(cell)

    def _named(self, name: str) -> str:
        """Return the column of that name. `Type` says whether a product has variations, and is no label."""
        return super()._named(f"{name} option" if same_name(name, "Type") else name)

    def _guessed(self, place: int, taken: set[str]) -> str:
        is_object = place == len(self.schema.states)
        return self.table.named(self.categories) if is_object else super()._guessed(place, taken)


def _short_name(title: str) -> str:
    """Return `Color` for a metafield's column such as `Color (product.metafields.shopify.color-pattern)`."""
    return re.sub(r" \(\w+\.metafields\..*\)$", "", title)
