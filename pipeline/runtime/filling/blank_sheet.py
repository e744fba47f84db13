"""Open a sheet that is to be filled, and choose how it is written back."""

from collections import defaultdict
from pathlib import Path

from pipeline.core.errors import CzslError
from pipeline.core.schema import Schema
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.core.storage.paths import require_writable
from pipeline.data.reading.cells import DelimitedRows
from pipeline.data.reading.columns import flag_for, wanted_by
from pipeline.data.reading.header import Table, with_roles
from pipeline.data.reading.shops import is_shopify, is_woocommerce, shopify_table, woocommerce_table
from pipeline.runtime.filling.edited_workbook import EditedWorkbook
from pipeline.runtime.filling.layout import Layout
from pipeline.runtime.filling.outputs import EditedText, NewText, NewWorkbook, Output
from pipeline.runtime.filling.shopify import ShopifyLayout
from pipeline.runtime.filling.woocommerce import WooCommerceLayout
from pipeline.runtime.sheet import RowPhotos, open_sheet

# The delimiter of a table that is written anew. A CSV file keeps its own.
DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t"}
WORKBOOK, WITH_MACROS = ".xlsx", ".xlsm"


class BlankSheet:
    """A sheet with its `layout`, its `photos`, the items of each of its `products`, and its `output`.

    The output is for the file `target`, or for the standard output if that is None.
    """

    def __init__(
        self, path: Path, target: Path | None, columns: Columns, options: TableOptions, schema: Schema
    ) -> None:
        table = open_sheet(path, columns, options, schema)
        self.layout = layout = _layout(table, columns, schema)
        self.output = _output(table, target)
        self.photos = RowPhotos(layout.view, list(map(layout.view.record, layout.view.lines)), options)
        rows = defaultdict(list)
        for line, photos in zip(layout.view.lines, self.photos.of_rows, strict=True):
            rows[layout.product_of(line, photos)].append(layout.row(line, photos))
        self.products = [list(layout.items(own)) for own in rows.values()]


def require_target(path: Path, target: Path) -> None:
    """Raise unless the filled sheet can be written to the target, which must not be the sheet itself."""
    if target.exists() and path.exists() and target.samefile(path):
        raise CzslError(f"{target} is the sheet itself, which is never overwritten. Give --output another name.")
    if target.suffix.lower() not in (*DELIMITERS, WORKBOOK, WITH_MACROS) or target.is_dir():
        raise CzslError(f"{target} is not named as a table. Give --output a file's name that ends in .csv or .xlsx.")
    if target.suffix.lower() not in DELIMITERS:
        suffix = WITH_MACROS if path.suffix.lower() == WITH_MACROS else WORKBOOK
        if target.suffix.lower() != suffix:
            raise CzslError(
                f"Excel would not open {target} as a copy of {path.name}. Give it a name that ends in {suffix}."
            )
    require_writable(target.resolve().parent)


def _layout(table: Table, columns: Columns, schema: Schema) -> Layout:
    if not (is_shopify(table) or is_woocommerce(table)):
        return Layout(table, table, schema, columns)
    if columns.image or columns.group:
        raise CzslError(
            f"{table.path} is a shop's export, whose photos and products are known. Leave out {flag_for('image')} and "
            f"{flag_for('group')}."
        )
    view = shopify_table(table) if is_shopify(table) else woocommerce_table(table)
    kind = ShopifyLayout if is_shopify(table) else WooCommerceLayout
    return kind(table, with_roles(view, wanted_by(Columns()), ["image"]), schema, columns)


def _output(table: Table, target: Path | None) -> Output:
    suffix = target.suffix.lower() if target else ".csv"
    if suffix not in DELIMITERS:
        return EditedWorkbook(table, table.title("image")) if table.tabs else NewWorkbook(table)
    is_text = isinstance(table.source.grids[0].rows, DelimitedRows)
    return EditedText(table) if is_text else NewText(table, DELIMITERS[suffix])
