"""The products that the app shows: those of the user's sheet, and every other photo."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK, Schema
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.data.listing import Listing, warn_of
from pipeline.data.reading.cells import readings
from pipeline.data.reading.columns import USUAL_NAMES, column_key, is_identifier
from pipeline.data.reading.header import MissingColumnError
from pipeline.data.reading.layouts import read_layout
from pipeline.data.reading.shops import is_shopify, is_woocommerce
from pipeline.data.reading.table import read_table
from pipeline.review.placing import usual_path
from pipeline.runtime.sheet import ProductSheet, RowPhotos, open_sheet

USUAL_LABEL_COLUMNS = f"{USUAL_NAMES['state']} {USUAL_NAMES['object']}".split()


class Product(NamedTuple):
    """The photos of one item. `labels` are those of the user's sheet, by attribute. A lone photo has no `group`."""

    group: str
    photos: list[str]
    labels: Mapping[str, str] = {}

    @property
    def name(self) -> str:
        return self.group or Path(self.photos[0]).name


@dataclass
class Sheet:
    """What the user's tables say. `attributes` is empty if they have no labels. `ids` are by column and photo."""

    products: list[Product] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    ids: dict[str, dict[str, str]] = field(default_factory=dict)
    group_column: str = ""
    source: ProductSheet | None = None  # photos from the web may last only as long as this does


@dataclass(frozen=True)
class Catalogue:
    """The products, each of which goes by its place in the list for as long as the app runs."""

    products: list[Product]
    sheet: Sheet

    @classmethod
    def of(cls, sheet: Sheet, photos: Iterable[str], group_of: Mapping[str, str]) -> "Catalogue":
        """Return the sheet's products, and then the other photos. Those with a group in `group_of` are put together."""
        products = list(sheet.products)
        _join(products, (Product(group_of.get(photo, ""), [photo]) for photo in photos))
        return cls(products, sheet)

    @cached_property
    def has_groups(self) -> bool:
        return any(product.group for product in self.products)

    @cached_property
    def products_of(self) -> dict[str, list[int]]:
        """The products that show each photo."""
        numbers: dict[str, list[int]] = {}
        for number, product in enumerate(self.products):
            for photo in product.photos:
                numbers.setdefault(photo, []).append(number)
        return numbers

    @cached_property
    def search_texts(self) -> list[str]:
        """For each product, the case-folded text in which a search looks: its ids and its files' names."""
        texts = []
        for number, product in enumerate(self.products):
            ids = (cells.get(photo, "") for photo in self.own_photos(number) for cells in self.sheet.ids.values())
            names = (photo.replace("\\", "/").rpartition("/")[2] for photo in product.photos)
            texts.append("\n".join([product.group, *ids, *names]).casefold())
        return texts

    def own_photos(self, number: int) -> list[str]:
        """Return the photos that a decision on a product labels: all but a picture that others have too, as a chart."""
        photos = self.products[number].photos
        return [photo for photo in photos if len(self.products_of[photo]) == 1] or photos


def read_sheet(
    tables: Sequence[Path], columns: Columns, options: TableOptions, cache: Path, names: Iterable[str]
) -> Sheet:
    """Read the user's tables or labelled folders as `fit` does, and add the rows that have no label.

    `names` are the labels that are known from elsewhere.
    """
    sheet, first = Sheet(group_column=columns.group or ""), tables[0]
    is_table = _is_table(first)
    try:
        listing = read_layout(first, columns, cache / "images", tables[1:], True, options, cache / "photos", True)
    except CzslError:
        empty = _without_labels(first, columns, options) if is_table and len(tables) == 1 else None
        if empty is None:
            raise
        listing = empty
    warn_of(finding for finding in listing.findings if "no label" not in finding.title)
    sheet.ids = {column: {usual_path(photo): cell for cell, photo in pairs} for column, pairs in listing.ids.items()}
    if listing.layout and not _has_other_column(listing, names):
        sheet.attributes, sheet.products = listing.attributes, _labelled_products(listing)
    if is_table:
        photo_columns = Columns(image=columns.image, group=columns.group)
        sheet.source = ProductSheet(first, photo_columns, options, Schema([]))
        sheet.ids = sheet.ids if listing.layout else _ids_in(first, photo_columns, options)
        _join(sheet.products, (Product(x.name, list(map(usual_path, x.photos))) for x in sheet.source.products))
    else:
        _join(sheet.products, (Product("", [usual_path(photo)]) for photo in sorted(listing.listed)))
    return sheet


def columns_known_from(schema: Schema, sheet: Path, columns: Columns, options: TableOptions) -> Columns:
    """Name the sheet's columns that the schema's attributes and group go by, unless flags name others."""
    if not _is_table(sheet):
        return columns
    table = open_sheet(sheet, Columns(image=columns.image, group=columns.group), options, schema)
    if is_shopify(table) or is_woocommerce(table):
        return columns
    known: dict[str, object] = {"group": columns.group or table.title("group") or None}
    if columns.state is None and columns.object is None:
        states = [title for state in schema.states if (title := table.named(state.name))]
        known["state"] = states if len(states) > 1 else next(iter(states), None)
        known["object"] = table.named(schema.object.name) or None
    return columns.model_copy(update=known)


def _is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() != ".zip"


def _without_labels(table: Path, columns: Columns, options: TableOptions) -> Listing | None:
    """Return an empty listing if the table has no labels yet. It has no layout if it lacks their columns too."""
    try:
        listing = read_table(readings(table, options.encoding), columns, options.images_folder, one_label=True)
    except MissingColumnError:
        return Listing(table, "")
    return None if listing.photos else listing


def _ids_in(path: Path, columns: Columns, options: TableOptions) -> dict[str, dict[str, str]]:
    """Return each photo's cell in every column of ids, such as `sku`, of a table that has no label column."""
    table = open_sheet(path, columns, options, Schema([]))
    photos = RowPhotos(table, list(map(table.record, table.lines)), options).of_rows
    ids = {}
    for name in filter(is_identifier, table.header):
        rows = zip(photos, table.values_under(name), strict=True)
        ids[column_key(name)] = {usual_path(photo): cell for own, cell in rows for photo in own}
    return ids


def _has_other_column(listing: Listing, names: Iterable[str]) -> bool:
    """Tell whether the column that was taken for the only label, for want of another, is rather an id or a title."""
    known = set(map(str.casefold, names))
    if not (listing.has_lone_label and known) or listing.holds_classes:
        return False
    is_usual = all(column_key(name) in USUAL_LABEL_COLUMNS for name in listing.attributes)
    return not is_usual and known.isdisjoint(label.casefold() for labels in listing.real_labels() for label in labels)


def _labelled_products(listing: Listing) -> list[Product]:
    """Return a product for each group and labels, since a shop's variants share a group and differ in colour."""
    photos: dict[tuple[str, str, tuple[str, ...]], dict[str, None]] = defaultdict(dict)
    for photo in listing.photos:
        file = usual_path(photo.image)
        photos[photo.group, "" if photo.group else file, photo.labels][file] = None
    products = []
    for (group, _, labels), files in photos.items():
        given = {name: label for name, label in zip(listing.attributes, labels, strict=True) if label != BLANK}
        products.append(Product(group, list(files), given))
    return products


def _join(products: list[Product], more: Iterable[Product]) -> None:
    """Add each further product, or else give its new photos to the first product of its group."""
    known = {photo for product in products for photo in product.photos}
    groups = {product.group: product for product in reversed(products) if product.group}
    for product in more:
        new = [photo for photo in product.photos if photo not in known]
        known.update(new)
        if product.group in groups:
            groups[product.group].photos.extend(new)
        elif new:
            products.append(product)
            if product.group:
                groups[product.group] = product
