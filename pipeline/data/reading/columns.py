"""Tell which column of a header has which role: the photo, a state, the object, a split or the product."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence

from pipeline.core.errors import CzslError
from pipeline.core.settings.data import Columns
from pipeline.core.wording import option
from pipeline.data.listing import tidy
from pipeline.data.reading.entries import Entry, names_a_picture

ABSENT = "none"
# The usual names of each role's column. A column with the first name outranks one with any other.
USUAL_NAMES = {
    "image": "image images img file files filename path filepath imagepath imagefile imagename imagefilename imgpath "
    "photo picture filenames",
    "state": "state states attr attrs attribute attributes colour color basecolour basecolor material texture "
    "condition adjective",
    "object": "object objects obj objs category class type articletype producttype product item noun",
    "split": "split splits set subset partition",
    "episodic_split": "episodicsplit episodesplit fewshotsplit",
}
# A column of one of these names has a role only if no column has a usual name for it.
RARER_NAMES = {"image": "imagesrc productimageurl", "state": "colours colors", "object": "categories"}
# Where no column has a usual name for the photo, or holds pictures' file names, one of these gives them by their ids.
PHOTO_ID_NAMES = ("imageid", "imgid", "photoid", "pictureid", "fileid")
ROW_ID_NAMES = ("id", "idcode")
PRODUCT_COLUMN = re.compile(
    r"(parent|master|variant|product)?sku|(url)?handle|group|asin"
    r"|(parent|product|style|article|item|itemgroup|group|listing|model|specimen)(id|code|no|number|ref)"
)

# Each role's column by name, or None to guess it. Further columns of a kind have roles such as "state 2".
Wanted = dict[str, str | None]


def column_key(name: str) -> str:
    """Return a column's name without case, spaces and punctuation, which make no difference."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def id_key(cell: str) -> str:
    """Return an id without the differences that spreadsheets and typing bring: case, spaces, and `.0` at its end."""
    return tidy(cell).casefold().removesuffix(".0")


def flag_for(role: str, *names: str) -> str:
    """Return the option that names a role's columns: `--state-column a --state-column b`, or its keyword in Python."""
    flag = f"{role.split()[0].replace('_', '-')}-column"
    return option(flag, list(names)) if len(names) > 1 else option(flag, *names)


def numbered_roles(kind: str, count: int) -> list[str]:
    return [kind, *(f"{kind} {number}" for number in range(2, count + 1))]


def is_identifier(name: str) -> bool:
    """Tell whether a column of this name would hold the ids of products or of rows."""
    return bool(PRODUCT_COLUMN.fullmatch(column_key(name))) or column_key(name) in PHOTO_ID_NAMES + ROW_ID_NAMES


def wanted_by(columns: Columns) -> Wanted:
    """Return the user's flags by role."""
    states = dict(zip(numbered_roles("state", len(columns.states)), columns.states, strict=False))
    return columns.model_dump() | {"state": None} | states


def with_attributes(columns: Columns, attributes: str | Sequence[str]) -> Columns:
    """Return the columns that learn just these `attributes`, which are a list or a text with commas between them.

    The object is the one that `columns` names, or else the first with a usual name for it. There need not be any.
    """
    names = next(csv.reader([attributes], skipinitialspace=True), []) if isinstance(attributes, str) else attributes
    named = {column_key(name): name for name in map(tidy, names) if name}
    if not named or columns.state is not None:
        raise CzslError(
            f"{option('attributes')} takes the names of the columns to learn, in place of {flag_for('state')}."
        )
    usual = [named[key] for key in named if key in USUAL_NAMES["object"].split()]
    object_ = columns.object or next(iter(usual), ABSENT)
    states = [name for key, name in named.items() if key != column_key(object_)] or [ABSENT]
    return columns.model_copy(update={"state": states if len(states) > 1 else states[0], "object": object_})


def candidates(header: Sequence[str], wanted: Wanted, preferred: Mapping[str, str]) -> dict[str, list[int]]:
    """Return the columns that could have each role. A role that is not named goes to its `preferred` name first."""
    keys = list(map(column_key, header))
    named = {column_key(tidy(name)) for name in wanted.values() if name is not None}
    free_keys = ["" if key in named else key for key in keys]

    def columns_for(role: str, keys: list[str]) -> list[int]:
        name = wanted[role]
        if name is not None:
            return _places(header, [tidy(name)]) or _places(keys, [column_key(tidy(name))])
        usual, rarer = USUAL_NAMES.get(role, "").split(), RARER_NAMES.get(role, "").split()
        of_other_roles = {column_key(name) for other, name in preferred.items() if other != role}
        return (
            _places(keys, [column_key(preferred.get(role, ""))])
            or _places(keys, usual[:1])
            or _places(keys, set(usual) - of_other_roles)
            or _places(keys, set(rarer) - of_other_roles)
        )

    found = {role: columns_for(role, free_keys if wanted[role] is None else keys) for role in wanted}
    # `Image 1` to `Image 4`, or `photo`, `photo2` and `photo3`, have the roles "image", "image 2" and so on.
    stems = [re.sub(r"(?<=\D)\d+$", "", key) for key in keys]
    chosen = {keys[column] for column in found["image"]} or {stems[column] for column in columns_for("image", stems)}
    if len(chosen) == 1 and len(found["image"]) < 2:
        numbered = _places(stems, chosen)
        for role, column in zip(numbered_roles("image", len(numbered)), numbered, strict=False):
            found[role] = [column]
    return found


def photo_column(header: Sequence[str], spare: Mapping[int, list[str]]) -> list[int]:
    """Return the one spare column that holds pictures' file names, or else ids, or else web addresses, if any does."""
    if any(map(names_a_picture, header)):  # it is no header
        return []
    pictures = [column for column, cells in spare.items() if sum(map(names_a_picture, cells)) > len(cells) / 2]
    files = [column for column in pictures if _has_paths(spare[column])]
    photo_ids = [column for column in spare if column_key(header[column]) in PHOTO_ID_NAMES]
    row_ids = [column for column in spare if column_key(header[column]) in ROW_ID_NAMES]
    best = files or photo_ids or row_ids or address_columns(header, spare)[:1]
    return best if len(best) == 1 else []


def address_columns(header: Sequence[str], spare: Mapping[int, list[str]]) -> list[int]:
    """Return the spare columns that hold web addresses of photos, and not of pages."""
    return [
        column
        for column, cells in spare.items()
        if cells and not _has_paths(cells)
        if any(map(names_a_picture, cells)) or re.search("(?i)ima?g|photo|picture", header[column])
    ]


def _has_paths(cells: list[str]) -> bool:
    return any(Entry.of(cell).path for cell in cells)


def _places(keys: Sequence[str], names: Iterable[str]) -> list[int]:
    sought = set(names) - {""}
    return [column for column, key in enumerate(keys) if key in sought]
