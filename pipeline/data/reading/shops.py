"""Rewrite the product exports of Shopify and WooCommerce as tables with one photo on each row.

Both list a product's variants on rows of their own, and name the options, such as the colour, in pairs of columns. A
variant's own photo shows that variant. The product's other photos may show any variant, so they get only the labels on
which all its variants agree.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pipeline.data.listing import tidy
from pipeline.data.reading.columns import column_key, id_key, is_identifier
from pipeline.data.reading.entries import photos_listed_in
from pipeline.data.reading.grids import Line
from pipeline.data.reading.header import Table
from pipeline.data.reading.values import UncalculatedFormula, as_text

# Each column under its older and its newer name.
SHOPIFY_HANDLE = ("Handle", "URL handle")
SHOPIFY_GALLERY = ("Image Src", "Product image URL")
SHOPIFY_VARIANT_PHOTO = ("Variant Image", "Variant image URL")
WOOCOMMERCE_TYPES = re.compile(r"(simple|variable|variation|grouped|external)\b", re.IGNORECASE)

# A row's cells by their columns' keys. An option is a further column.
Record = dict[str, str]


class _Product(NamedTuple):
    """`variants` have the product's values in their blank cells, and each comes with its own photos."""

    line: Line
    variants: list[tuple[Record, list[str]]]
    gallery: list[str]


def is_shopify(table: Table) -> bool:
    has_variants = table.named("Option1 Value", *SHOPIFY_VARIANT_PHOTO)
    return bool(has_variants and table.named(*SHOPIFY_HANDLE) and table.named(*SHOPIFY_GALLERY))


def is_woocommerce(table: Table) -> bool:
    has_columns = bool(table.named("Categories") and table.named("Images"))
    return has_columns and any(map(WOOCOMMERCE_TYPES.match, table.values_under("Type")))


def shopify_table(table: Table) -> Table:
    gallery, own_photo = table.named(*SHOPIFY_GALLERY), table.named(*SHOPIFY_VARIANT_PHOTO)
    titles = {column_key(name): name for name in table.header}
    products = []
    for rows in _shopify_products(table):
        records = [record for _, record in rows]
        first = records[0]
        first["productcategory"] = _category([first.get("productcategory", "")])
        # A value that holds for the whole product has a column such as `Color (product.metafields.shopify.color)`.
        for name in (name for name in table.header if "(product.metafields.shopify." in name):
            values = [value.strip() for value in first[column_key(name)].split(";")]
            _set_option(first, titles, name.partition(" (")[0], as_text(values))
        variants = []
        for record in [record for record in records if record.get("option1value")] or [first]:
            for number in (1, 2, 3):
                option, value = first.get(f"option{number}name", ""), record.get(f"option{number}value", "")
                if option != "Title":  # Shopify's name for the option of a product that has none
                    _set_option(record, titles, option, value)
            variants.append((_filled(record, first), photos_listed_in(record.get(column_key(own_photo), ""))))
        photos = [photo for record in records for photo in photos_listed_in(record[column_key(gallery)])]
        products.append(_Product(rows[0][0], variants, photos))
    kind = "Type" if any(table.values_under("Type")) else "Product Category"
    preferred = {"image": shopify_photo_column(table), "object": kind, "group": table.named(*SHOPIFY_HANDLE)}
    return _photo_table(table, "Shopify's export", products, titles, preferred, [gallery, own_photo])


def shopify_photo_column(table: Table) -> str:
    return table.named(*SHOPIFY_VARIANT_PHOTO, *SHOPIFY_GALLERY)


def shopify_row_photos(table: Table) -> list[str]:
    """Return the photo that shows each row of the export. `Image Src` on a variant's row may show another variant."""
    gallery, own_photo = column_key(table.named(*SHOPIFY_GALLERY)), column_key(table.named(*SHOPIFY_VARIANT_PHOTO))
    photos = {}
    for rows in _shopify_products(table):
        variants_have_photos = any(record.get(own_photo) for _, record in rows)
        for line, record in rows:
            shows_a_variant = variants_have_photos and (record.get(own_photo) or record.get("option1value"))
            photos[line.place] = record[own_photo if shows_a_variant else gallery]
    return [photos[line.place] for line in table.lines]


def woocommerce_table(table: Table) -> Table:
    titles = {column_key(name): name for name in table.header} | {"parent": "Parent"}
    rows = _records(table)
    variations: dict[str, list[Record]] = defaultdict(list)
    for _, record in rows:
        record["categories"] = _category(woocommerce_list(record["categories"]))
        record["parent"] = id_key(record.get("parent", ""))
        variations[record["parent"]].append(record)
        for key in [key for key in record if re.fullmatch(r"attribute\d+name", key)]:
            values = woocommerce_list(record.get(key.replace("name", "values"), ""))
            # A variable product lists the values of all its variations, and no one photo shows them all.
            is_undecided = len(values) > 1 and record["type"].lower().startswith("variable")
            _set_option(record, titles, record[key], "" if is_undecided else as_text(values))
    names = {name for _, record in rows for name in _woocommerce_names(record)}
    products = []
    for line, record in rows:
        if record["parent"] in names:  # it is read with its parent
            continue
        own_names, gallery = _woocommerce_names(record), photos_listed_in(record["images"])
        product = {"parent": record["parent"] or next(iter(own_names), line.place)}
        variants = [
            (_filled(variation, record) | product, photos_listed_in(variation["images"]))
            for name in own_names
            for variation in variations[name]
        ]
        products.append(_Product(line, variants or [(record | product, gallery)], gallery))
    preferred = {"image": "Images", "object": "Categories", "group": "Parent"}
    return _photo_table(table, "WooCommerce's export", products, titles, preferred, ["Images"])


def _photo_table(
    table: Table,
    layout: str,
    products: Iterable[_Product],
    titles: dict[str, str],
    preferred: dict[str, str],
    photo_columns: Sequence[str],
) -> Table:
    """Return a table with a line for each photo of each product. `titles` has each column's name by its key."""
    lines = []
    for product in products:
        shown: dict[str, list[Record]] = defaultdict(list)
        for record, photos in product.variants:
            for photo in photos:
                shown[photo].append(record)
        of_any_variant = _agreed([record for record, _ in product.variants], titles, lists_ids=False)
        for photo in dict.fromkeys([*product.gallery, *shown]) or [""]:
            cells = _agreed(shown[photo], titles, lists_ids=True) if photo in shown else dict(of_any_variant)
            cells |= {key: photo for key in map(column_key, photo_columns) if key}
            lines.append(product.line._replace(cells=list(cells.values())))
    table = replace(table, source=replace(table.source, layout=layout), header=list(titles.values()), lines=lines)
    options = [name for key, name in titles.items() if key.startswith("option ")]
    return replace(table, preferred=preferred, is_shop_export=True, options=options)


def _filled(variant: Record, product: Record) -> Record:
    return product | {key: value for key, value in variant.items() if value}


def _agreed(variants: list[Record], keys: Iterable[str], lists_ids: bool) -> Record:
    """Return the values on which the variants agree. With `lists_ids`, a column of ids lists those of all of them."""
    agreed = {}
    for key in keys:
        values = list(dict.fromkeys(variant.get(key, "") for variant in variants))
        if len({tidy(value).casefold() for value in values}) == 1:
            agreed[key] = values[0]
        else:
            agreed[key] = as_text(values) if lists_ids and is_identifier(key) else ""
    return agreed


def _shopify_products(table: Table) -> Iterable[list[tuple[Line, Record]]]:
    products = defaultdict(list)
    for line, record in _records(table):
        handle = id_key(record.get("handle") or record.get("urlhandle", ""))
        products[handle or line.place].append((line, record))
    return products.values()


def _category(texts: list[str]) -> str:
    """Return the end of the deepest of these paths, such as `Clothing > Shirts`. Several as deep give a list."""
    paths = [text.split(">") for text in texts if text.casefold() not in ("uncategorized", "uncategorised")]
    return as_text([path[-1].strip() for path in paths if len(path) == max(map(len, paths))])


def _woocommerce_names(record: Record) -> list[str]:
    """Return the names by which a variation may refer to this product."""
    by_id = f"id:{id_key(record['id'])}" if record.get("id") else ""
    return [name for name in (id_key(record.get("sku", "")), by_id) if name]


def woocommerce_list(cell: str) -> list[str]:
    return [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell) if item.strip()]


def _set_option(record: Record, titles: dict[str, str], name: str, value: str) -> None:
    """Add a column for the option. `Color` and `Colour` are one, and an option never overwrites the shop's own."""
    if name and value:
        key = "option " + column_key(name).replace("colour", "color")
        titles.setdefault(key, f"{name} option" if column_key(name) in titles else name)
        record[key] = value


def _records(table: Table) -> list[tuple[Line, Record]]:
    def stripped(cell: str) -> str:
        return cell if isinstance(cell, UncalculatedFormula) else cell.strip()  # `strip` would lose that mark

    keys = list(map(column_key, table.header))
    return [(line, dict(zip(keys, map(stripped, line.cells), strict=True))) for line in table.lines]
