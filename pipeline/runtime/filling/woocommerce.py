"""Fill WooCommerce's export so that it can be imported again."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from pipeline.core.schema import Schema
from pipeline.core.settings.data import Columns
from pipeline.core.text import spreadsheet
from pipeline.data.reading.grids import Line
from pipeline.data.reading.header import Table
from pipeline.data.reading.shops import woocommerce_list
from pipeline.runtime.filling.layout import Item, LeftBlankError, Row, same_name
from pipeline.runtime.filling.shop_layout import ShopLayout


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
