"""Fill Shopify's export so that it can be imported again."""

import re
from collections.abc import Sequence
from functools import cached_property

from pipeline.core.schema import SEPARATOR
from pipeline.data.reading.grids import Line
from pipeline.runtime.filling.layout import LeftBlankError, same_name
from pipeline.runtime.filling.shop_layout import ShopLayout

UNCATEGORISED = ("", "uncategorized", "uncategorised")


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


def _short_name(title: str) -> str:
    """Return `Color` for a metafield's column such as `Color (product.metafields.shopify.color-pattern)`."""
    return re.sub(r" \(\w+\.metafields\..*\)$", "", title)
