"""A label table: one or more photos on each row, with their labels, and perhaps splits and a product's name."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from pipeline.datasets.manifest import BLANK, Row
from pipeline.errors import CzslError
from pipeline.settings.data import Columns
from pipeline.sources.cells import Grid
from pipeline.sources.header import ABSENT, MissingColumnError, Table, column_key, open_table, spare_columns
from pipeline.sources.listing import Listing, split_named, tidy
from pipeline.sources.locator import Locator

SPLIT_ROLES = ("split", "episodic_split")
PRODUCT_COLUMN = re.compile(
    r"(parent|master|variant|product)?sku|(url)?handle|group|asin"
    r"|(parent|product|style|article|item|itemgroup|group|listing|model|specimen)(id|code|no|number|ref)"
)


def read_table(
    path: Path, columns: Columns, grids: Callable[[], Iterable[Grid]] = tuple, one_label: bool = False
) -> Listing:
    """`grids` gives what stands in for the file. With `one_label`, a table that plainly has just one is read so."""
    table = _open(path, columns, grids, one_label)
    roles, locate = [*(table.roles("state") or ["state"]), "object"], Locator(path.parent)
    listing = Listing(path, f"a table, with {table.describe()}", image_column=table.title("image"))
    listing.columns = [table.title(role) if role in table.positions else role for role in roles]
    listing.group_column = table.title("group") if "group" in table.positions else ""
    suspected = {column: Counter[str]() for column in _product_columns(table)} if columns.group is None else {}
    entries, pathless = [], []
    for line, cells, record in table.rows():
        photos, group = photos_in(table, record, locate)
        splits = [_split(path, line, role, record.get(role, "")) for role in SPLIT_ROLES]
        entries.append((line, photos, group, [tidy(record.get(role, "")) for role in roles], splits))
        pathless += [f"line {line}"] * (not photos)
        for column, counts in suspected.items():
            counts.update(filter(None, cells[column : column + 1]))
    shared, unlabelled = _products_labels((entry[2], entry[3]) for entry in entries), list[str]()
    for line, photos, group, labels, splits in entries:
        labels = [label or shared.get((group, place), BLANK) for place, label in enumerate(labels)]
        for photo in photos:
            if set(labels) == {BLANK}:
                unlabelled.append(f"line {line}: {photo.removeprefix(f'{path.parent}/')}")
            else:
                listing.add(Row(photo, labels[0], labels[-1], splits[0], splits[1], group=group), labels[1:-1])
    listing.note("Rows left out for having no label", unlabelled)
    listing.note("Rows left out for naming no image", pathless)
    listing.note(
        "Columns that seem to name products, whose photos flatter the figures unless they are kept together",
        (
            f"give --group-column '{table.header[column]}': {counts.total():,} rows have {len(counts):,} values"
            for column, counts in suspected.items()
            if 1 < len(counts) < counts.total()
        ),
    )
    return listing


def photos_in(table: Table, record: dict[str, str], locate: Locator) -> tuple[list[str], str]:
    """A row's photos, and its product. Without a name for that, several photos in a row are named by the first."""
    written = [name for role in table.roles("image") for name in locate.names_in(record[role])]
    product = tidy(record.get("group", "")) or (written[0] if len(written) > 1 else "")
    return list(dict.fromkeys(map(locate, written))), product


def _open(path: Path, columns: Columns, grids: Callable[[], Iterable[Grid]], one_label: bool) -> Table:
    labels = [role for role, names in (("state", columns.states), ("object", [columns.object])) if names != [ABSENT]]
    if not labels:
        raise CzslError(f"{path}: both label columns are `none`, which leaves nothing to learn. Name one of them.")
    try:
        return open_table(path, columns, ["image", *labels], [*SPLIT_ROLES, "group"], grids())
    except MissingColumnError as error:
        spare, missing = spare_columns(list(error.header), columns), error.roles
        if not one_label or "image" in missing:
            raise
        if len(missing) == len(labels) and len(spare) == 1:
            changes = {"state": ABSENT, "object": ABSENT, labels[-1]: spare[0]}
        elif len(missing) < len(labels) and (columns.state or columns.object or not spare):
            changes = {missing[0]: ABSENT}
        else:
            raise
    return _open(path, columns.model_copy(update=changes), grids, one_label=False)


def _product_columns(table: Table) -> list[int]:
    spare = set(range(len(table.header))) - set(table.positions.values())
    return [column for column in sorted(spare) if PRODUCT_COLUMN.fullmatch(column_key(table.header[column]))]


def _products_labels(rows: Iterable[tuple[str, list[str]]]) -> dict[tuple[str, int], str]:
    """By product and column, the label on which its rows agree. Shops' exports write it on the first row alone."""
    labels: dict[tuple[str, int], set[str]] = defaultdict(set)
    for product, cells in rows:
        for place, label in enumerate(cells if product else ()):
            labels[product, place] |= {label} - {""}
    return {key: min(spellings) for key, spellings in labels.items() if len(set(map(str.casefold, spellings))) == 1}


def _split(path: Path, line: int, role: str, text: str) -> str:
    if (split := split_named(text)) is None:
        raise CzslError(
            f"{path}, line {line}: '{text}' is no {role}. Write train, val or test, or leave it empty; "
            f"`--{role.replace('_', '-')}-column none` ignores the column."
        )
    return split
