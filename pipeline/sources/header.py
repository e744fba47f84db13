"""Find a table's header, and which column holds what."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import CzslError, some_of, suggestion
from pipeline.settings.data import Columns
from pipeline.sources.cells import Grid, Readings, UnreadableTableError, readings
from pipeline.sources.entries import Entry, names_a_picture
from pipeline.sources.listing import tidy

HEADER_SEARCH_ROWS = 50
ABSENT = "none"
# The role's own name settles a doubt between the others.
USUAL_NAMES = {
    "image": "image images img file files filename path filepath imagepath imagefile imagename imagefilename imgpath "
    "photo picture filenames",
    "state": "state states attr attrs attribute attributes colour color basecolour basecolor material texture "
    "condition adjective",
    "object": "object objects obj objs category class type articletype producttype product item noun",
    "split": "split splits set subset partition",
    "episodic_split": "episodicsplit episodesplit fewshotsplit",
}
# Where no column has such a name for the photo, or holds pictures' file names, one of these gives them by their ids.
ID_NAMES = ("imageid imgid photoid pictureid fileid", "id idcode")
# Each role's column by name, or None to guess. Further columns of a kind have roles such as "state 2".
Wanted = dict[str, str | None]


class MissingColumnError(CzslError):
    """`header` is the row that came nearest, `roles` are what it lacks, and `columns` those that were looked for."""

    header: Sequence[str] = ()
    roles: Sequence[str] = ()
    columns = Columns()


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    positions: dict[str, int]
    body: Grid
    source: Readings

    def describe(self) -> str:
        return ", ".join(f"{role} from '{self.header[column]}'" for role, column in self.positions.items())

    def roles(self, kind: str) -> list[str]:
        """Those of its columns of one kind, in order."""
        return [role for role in self.positions if role.split()[0] == kind]

    def title(self, role: str) -> str:
        return self.header[self.positions[role]]

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line and its cells by role, without empty rows and repeats of the header."""
        return ((line, record) for line, _, record in self.rows())

    def rows(self) -> Iterator[tuple[int, list[str], dict[str, str]]]:
        """`records`, with all of each row's cells."""
        names = {role: column_key(self.header[column]) for role, column in self.positions.items()}
        for line, cells in self.body:
            if any(cell.strip() for cell in cells[len(self.header) :]):
                raise CzslError(
                    f"{self.path}, line {line}: {len(cells)} cells stand under {len(self.header)} column names. "
                    "Put quotes round a cell that holds the delimiter, or name the extra column."
                )
            record = {
                role: cells[column].strip() if column < len(cells) else "" for role, column in self.positions.items()
            }
            if any(_swallowed_rows(cell) for cell in cells):
                raise CzslError(f"{self.path}, line {line}: a cell runs on over other rows. Close the quote there.")
            if any(cell.strip() for cell in cells) and any(column_key(record[role]) != names[role] for role in names):
                yield line, cells, record


def open_table(
    source: Path | Readings, columns: Columns, required: Sequence[str], optional: Sequence[str] = ()
) -> Table:
    """The header is the first row with a column for each required role."""
    source = readings(source) if isinstance(source, Path) else source
    path, nearest, below = source.path, (0, 0, list[str]()), list[list[str]]()
    wanted = _wanted(path, columns)
    roles = [*required, *(role for role in wanted if role.split()[0] in set(required) - {role})]
    for grid in source:
        top = list(_top(grid))
        for place, (_, cells) in enumerate(top, 1):
            header = [tidy(cell) for cell in cells]
            matches = {role: _candidates(header, role, wanted) for role in (*roles, *optional)}
            matches |= _numbered_images(header, wanted) if "image" in roles else {}
            count = len({matches[role][0] for role in roles if matches[role]})
            if all(matches[role] for role in roles):
                body = itertools.chain(top[place:], grid)
                return Table(path, header, _settle(source, header, matches, columns), body, source)
            if (count, width := sum(map(bool, header))) > nearest[:2]:
                nearest, below = (count, width, header), [cells for _, cells in top[place:]]
    header = nearest[2]
    if not header:
        names = ", ".join(wanted[role] or role for role in roles)
        raise UnreadableTableError(f"{path} is empty. Give it a header row with the columns {names}.")
    missing = [role for role in roles if not _candidates(header, role, wanted)]
    missing = [role for role in missing if role != "image" or not _numbered_images(header, wanted)]
    if "image" in missing and not columns.image and (name := _photo_column(header, below, columns)):
        return open_table(source, columns.model_copy(update={"image": name}), required, optional)
    raise _missing(source, header, missing, columns)


def _photo_column(header: list[str], rows: list[list[str]], columns: Columns) -> str | None:
    """The one spare column whose cells name pictures' files, or else a column of ids, or else one of addresses."""
    if any(map(names_a_picture, header)):  # it is no header
        return None
    spare, files, addresses = spare_columns(header, columns), [], []
    for column, name in (entry for entry in enumerate(header) if entry[1] in spare):
        cells = [cell.strip() for row in rows for cell in row[column : column + 1] if cell.strip()]
        if cells and all(not Entry.of(cell).path for cell in cells):
            addresses += [name] * bool(any(map(names_a_picture, cells)) or re.search("(?i)im(a?g)|photo", name))
        elif sum(map(names_a_picture, cells)) > len(cells) / 2:
            files.append(name)
    ids = ([name for name in spare if column_key(name) in usual.split()] for usual in ID_NAMES)
    names = next(filter(None, (files, *ids, addresses[:1])), [])
    return names[0] if len(names) == 1 else None


def spare_columns(header: list[str], columns: Columns) -> list[str]:
    """The names of those that have no role."""
    wanted = _wanted(Path(), columns)
    matches = [*(_candidates(header, role, wanted) for role in wanted), *_numbered_images(header, wanted).values()]
    return [name for column, name in enumerate(header) if name and not any(column in x for x in matches)]


def _wanted(path: Path, columns: Columns) -> Wanted:
    states = {f"state {number}" if number > 1 else "state": name for number, name in enumerate(columns.states, 1)}
    wanted = columns.model_dump() | {"state": None} | states
    named = [(role, name) for role, name in wanted.items() if name not in (None, ABSENT)]
    for (first, name), (second, other) in itertools.combinations(named, 2):
        if column_key(name) == column_key(other):
            raise CzslError(
                f"{path}: the column '{name}' is named for two roles, by {_flag(first)} and by {_flag(second)}. "
                "Give each its own column, or `none` to a label that the table lacks."
            )
    return wanted


def _top(grid: Grid) -> Grid:
    """The first rows that hold anything."""
    filled = ((line, cells) for line, cells in grid if any(cell.strip() for cell in cells))
    yield from itertools.islice(filled, HEADER_SEARCH_ROWS)


def _swallowed_rows(cell: str) -> bool:
    """Whether a quote left open has drawn the next rows into this cell: a later line names an image among cells."""
    later = cell.splitlines()[1:]
    return any(re.search(r"\.(jpe?g|png|webp)[,;\t|]|[,;\t|]\S*\.(jpe?g|png|webp)$", line, re.I) for line in later)


def column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def _candidates(header: list[str], role: str, wanted: Wanted) -> list[int]:
    if (named := wanted[role]) is not None:
        exact = [column for column, name in enumerate(header) if name == tidy(named)]
        return exact or [column for column, name in enumerate(header) if column_key(name) == column_key(tidy(named))]
    taken = {column_key(name) for name in wanted.values() if name is not None}
    keys = ["" if column_key(name) in taken else column_key(name) for name in header]
    usual = USUAL_NAMES.get(role, "").split()
    named_so = [column for column, key in enumerate(keys) if usual and key == column_key(role)]
    return named_so or [column for column, key in enumerate(keys) if key in usual]


def _numbered_images(header: list[str], wanted: Wanted) -> dict[str, list[int]]:
    """`Image 1` to `Image 4`, or `photo`, `photo2` and `photo3`, as the roles "image", "image 2" and so on."""
    stems, plain = (
        [re.sub(r"(?<=\D)\d+$", "", column_key(name)) for name in header],
        _candidates(header, "image", wanted),
    )
    chosen = plain or _candidates(stems, "image", wanted)
    if len(keys := {column_key(header[x]) if plain else stems[x] for x in chosen}) != 1 or len(plain) > 1:
        return {}
    places = [column for column, stem in enumerate(stems) if stem in keys]
    return {f"image {number}" if number > 1 else "image": [column] for number, column in enumerate(places, 1)}


def _flag(role: str) -> str:
    return f"--{role.split()[0].replace('_', '-')}-column"


def _settle(source: Readings, header: list[str], matches: dict[str, list[int]], columns: Columns) -> dict[str, int]:
    wanted = _wanted(path := source.path, columns)
    for role, places in matches.items():
        names = [f"'{header[column]}'" for column in places]
        if len(places) > 1:
            remedy = f"Name the one to use with {_flag(role)}." if len(set(names)) > 1 else "Rename all but one."
            remedy += " To learn several, give that flag once for each." * (role == "state" and len(set(names)) > 1)
            raise CzslError(f"{path}: the {role} column could be {' or '.join(names)}. {remedy}")
        if not places and wanted[role] not in (None, ABSENT):
            raise _missing(source, header, [role], columns)
    positions = {role: places[0] for role, places in matches.items() if places}
    if len(set(positions.values())) < len(positions):
        raise CzslError(f"{path}: one column is named for two roles. Give each --…-column flag its own.")
    return positions


def _missing(source: Readings, header: list[str], roles: list[str], columns: Columns) -> CzslError:
    path, names = source.path, [name[:40] for name in header if name]
    wanted, caution = _wanted(path, columns), f" {source.caution}".rstrip()
    for role in roles:
        if (named := wanted[role]) is not None:
            return CzslError(f"{path} has no column '{named}' for {_flag(role)}. {suggestion(named, names)}{caution}")
    error = MissingColumnError(
        f"{path}: no {' or '.join(roles)} column was found among {some_of([repr(name) for name in names], 20)}. "
        f"Name it with {' and '.join(map(_flag, roles))}, or add a header row."
        + (f" To learn one label alone, give `{_flag(roles[0])} none`." if "image" not in roles else "")
        + caution
    )
    error.header, error.roles, error.columns = header, roles, columns
    return error
