"""A label table: one or more photos on each row, with their labels, and perhaps splits and a product's name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.datasets.manifest import BLANK, Row
from pipeline.errors import CzslError, counted
from pipeline.settings.data import Columns
from pipeline.sources.cells import Readings, readings
from pipeline.sources.header import ABSENT, MissingColumnError, Table, column_key, open_table, spare_columns
from pipeline.sources.label_studio import ANNOTATION_ID, OWN_COLUMNS, listed_in
from pipeline.sources.listing import Finding, Listing, split_named, tidy
from pipeline.sources.locator import Locator, Matches

SPLIT_ROLES = ("split", "episodic_split")
PRODUCT_COLUMN = re.compile(
    r"(parent|master|variant|product)?sku|(url)?handle|group|asin"
    r"|(parent|product|style|article|item|itemgroup|group|listing|model|specimen)(id|code|no|number|ref)"
)


class _Line(NamedTuple):
    """A row, with its photos as they are written."""

    number: int
    photos: list[str]
    product: str
    labels: list[str]
    splits: list[str]


def read_table(
    source: Path | Readings, columns: Columns, images: Path | None = None, one_label: bool = False
) -> Listing:
    """With `one_label`, a table that plainly has just one is read so."""
    table = _open(readings(source) if isinstance(source, Path) else source, columns, one_label)
    path, roles, locator = table.path, [*(table.roles("state") or ["state"]), "object"], locator_for(table, images)
    listing = Listing(path, f"a table, with {table.describe()}", image_column=table.title("image"))
    listing.columns = [table.title(role) if role in table.positions else role for role in roles]
    listing.group_column = table.title("group") if "group" in table.positions else ""
    suspected = {column: Counter[str]() for column in _product_columns(table)} if columns.group is None else {}
    lines = []
    for number, cells, record in table.rows():
        splits = [_split(path, number, role, record.get(role, "")) for role in SPLIT_ROLES]
        labels = [_label(record.get(role, ""), listing.several) for role in roles]
        lines.append(_Line(number, *photos_in(table, record, locator), labels, splits))
        for column, counts in suspected.items():
            counts.update(filter(None, cells[column : column + 1]))
    listing.findings += table.source.as_read(label for line in lines for label in line.labels)
    if ANNOTATION_ID in table.header:
        lines = _agreed(lines, listing)
    matches = locator.match(photo for line in lines for photo in line.photos)
    shared, unlabelled = _products_labels((line.product, line.labels) for line in lines), list[str]()
    for number, photos, group, labels, splits in lines:
        labels = [label or shared.get((group, place), BLANK) for place, label in enumerate(labels)]
        for photo in dict.fromkeys(map(matches.paths.__getitem__, photos)):
            if set(labels) == {BLANK}:
                unlabelled.append(f"line {number}: {photo.removeprefix(f'{path.parent}/')}")
            else:
                listing.add(Row(photo, labels[0], labels[-1], splits[0], splits[1], group=group), labels[1:-1])
    listing.unmatched, listing.listed = matches.problems, set(matches.paths.values())
    listing.findings += searched_folders(matches, path.parent)
    pathless = [f"line {line.number}" for line in lines if not line.photos]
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


def locator_for(table: Table, images: Path | None, others: Sequence[Path] = ()) -> Locator:
    split = "" if "split" in table.positions else split_of_table(table.path)
    return Locator(table.path.parent, images, others, split)


def split_of_table(path: Path) -> str:
    """The split that a name such as `train.csv` or `test_labels.csv` gives, if any."""
    splits = {split_named(word) for word in re.split("[-_ .]", path.stem)} - {"", None}
    return str(splits.pop()) if len(splits) == 1 else ""


def photos_in(table: Table, record: dict[str, str], locator: Locator) -> tuple[list[str], str]:
    """A row's entries for photos, and its product. Without a name for that, several are named by the first."""
    written = [name for role in table.roles("image") for name in locator.names_in(record[role])]
    return written, tidy(record.get("group", "")) or (written[0] if len(written) > 1 else "")


def searched_folders(matches: Matches, base: Path) -> list[Finding]:
    """A stray file with a missing photo's name shows here, as a folder of its own."""
    folders = [
        f"{os.path.relpath(x, base)}/ ({counted(count, 'photo')})" for x, count in matches.searched.most_common()
    ]
    return [Finding("Folders in which photos were found by their names", folders)] if folders else []


def _label(cell: str, several: set[str]) -> str:
    """A list of choices is one label, whatever their order, and joins `several`."""
    if (choices := listed_in(cell)) is None:
        return tidy(cell)
    label = ", ".join(choices := sorted(set(map(tidy, choices))))
    several.update([label] * (len(choices) > 1))
    return label


def _agreed(lines: list[_Line], listing: Listing) -> list[_Line]:
    """Label Studio gives a photo a row for each annotation. A label on which they disagree is left blank."""
    tasks, merged, disputed = defaultdict[object, list[_Line]](list), [], []
    for line in lines:
        tasks[tuple(line.photos) or line.number].append(line)
    for first, *others in tasks.values():
        given = [sorted(set(labels) - {""}) for labels in zip(*(x.labels for x in (first, *others)), strict=True)]
        merged.append(first._replace(labels=[labels[0] if len(labels) == 1 else "" for labels in given]))
        disputed += [f"{first.photos[0]}: {' or '.join(labels)}" for labels in given if len(labels) > 1]
    listing.note("Labels left out, since a photo's annotations disagree", disputed)
    return merged


def _open(source: Readings, columns: Columns, one_label: bool) -> Table:
    labels = [role for role, names in (("state", columns.states), ("object", [columns.object])) if names != [ABSENT]]
    if not labels:
        raise CzslError(f"{source.path}: both label columns are `none`, which leaves nothing to learn. Name one.")
    try:
        return open_table(source, columns, ["image", *labels], [*SPLIT_ROLES, "group"])
    except MissingColumnError as error:
        columns, missing, own = error.columns, error.roles, OWN_COLUMNS * (ANNOTATION_ID in error.header)
        spare = [name for name in spare_columns(list(error.header), columns) if name not in own]
        if not one_label or "image" in missing:
            raise
        if len(missing) == len(labels) and len(spare) == 1:
            changes = {"state": ABSENT, "object": ABSENT, labels[-1]: spare[0]}
        elif len(missing) < len(labels) and (columns.state or columns.object or not spare):
            changes = {missing[0]: ABSENT}
        else:
            raise
    return _open(source, columns.model_copy(update=changes), one_label=False)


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
