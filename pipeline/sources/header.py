"""Find a table's header, and which column holds what."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import CzslError, some_of, suggestion
from pipeline.settings.data import Columns
from pipeline.sources.cells import Grid, readings
from pipeline.sources.listing import tidy

HEADER_SEARCH_ROWS = 50
ABSENT = "none"
# The role's own name settles a doubt between the others.
USUAL_NAMES = {
    "image": "image images img file files filename path filepath imagepath imagefile imagename imagefilename imgpath "
    "photo picture",
    "state": "state states attr attrs attribute attributes colour color basecolour basecolor material texture "
    "condition adjective",
    "object": "object objects obj objs category class type articletype producttype product item noun",
    "split": "split splits set subset partition",
    "episodic_split": "episodicsplit episodesplit fewshotsplit",
}


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    positions: dict[str, int]
    body: Grid

    def describe(self) -> str:
        return ", ".join(f"{role} from '{self.header[column]}'" for role, column in self.positions.items())

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line and its cells by role, without empty rows and repeats of the header."""
        names = {role: _key(self.header[column]) for role, column in self.positions.items()}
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
            if any(cell.strip() for cell in cells) and any(_key(record[role]) != names[role] for role in names):
                yield line, record


def open_table(
    path: Path, columns: Columns, required: Sequence[str], optional: Sequence[str] = (), grids: Iterable[Grid] = ()
) -> Table:
    """The header is the first row with a column for each required role. `grids` stand in for the file's content."""
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    for grid in grids or readings(path):
        for _, cells in _top(grid):
            header = [tidy(cell) for cell in cells]
            matches = {role: _candidates(header, role, columns) for role in (*required, *optional)}
            count = len({matches[role][0] for role in required if matches[role]})
            if all(matches[role] for role in required) and len(header) >= len(required):
                return Table(path, header, _settle(path, header, matches, columns), grid)
            if (count, width := sum(map(bool, header))) > nearest[:2]:
                nearest = (count, width, header)
    header = nearest[2]
    if not header:
        raise CzslError(f"{path} is empty. Give it a header row with the columns {', '.join(required)}.")
    raise _missing(path, header, [role for role in required if not _candidates(header, role, columns)], columns)


def _top(grid: Grid) -> Grid:
    """The first rows that hold anything."""
    filled = ((line, cells) for line, cells in grid if any(cell.strip() for cell in cells))
    yield from itertools.islice(filled, HEADER_SEARCH_ROWS)


def _swallowed_rows(cell: str) -> bool:
    """Whether a quote left open has drawn the next rows into this cell: a later line names an image among cells."""
    later = cell.splitlines()[1:]
    return any(re.search(r"\.(jpe?g|png|webp)[,;\t|]|[,;\t|]\S*\.(jpe?g|png|webp)$", line, re.I) for line in later)


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def _candidates(header: list[str], role: str, columns: Columns) -> list[int]:
    if (named := getattr(columns, role)) is not None:
        exact = [column for column, name in enumerate(header) if name == tidy(named)]
        return exact or [column for column, name in enumerate(header) if _key(name) == _key(tidy(named))]
    taken = {_key(name) for name in columns.model_dump().values() if name is not None}
    keys = ["" if _key(name) in taken else _key(name) for name in header]
    named_so = [column for column, key in enumerate(keys) if key == _key(role)]
    return named_so or [column for column, key in enumerate(keys) if key in USUAL_NAMES[role].split()]


def _flag(role: str) -> str:
    return f"--{role.replace('_', '-')}-column"


def _settle(path: Path, header: list[str], matches: dict[str, list[int]], columns: Columns) -> dict[str, int]:
    for role, places in matches.items():
        names = [f"'{header[column]}'" for column in places]
        if len(places) > 1:
            remedy = f"Name the one to use with {_flag(role)}." if len(set(names)) > 1 else "Rename all but one."
            raise CzslError(f"{path}: the {role} column could be {' or '.join(names)}. {remedy}")
        if not places and getattr(columns, role) not in (None, ABSENT):
            raise _missing(path, header, [role], columns)
    positions = {role: places[0] for role, places in matches.items() if places}
    if len(set(positions.values())) < len(positions):
        raise CzslError(f"{path}: one column is named for two roles. Give each --…-column flag its own.")
    return positions


def _missing(path: Path, header: list[str], roles: list[str], columns: Columns) -> CzslError:
    names = [name[:40] for name in header if name]
    for role in roles:
        if (named := getattr(columns, role)) is not None:
            return CzslError(f"{path} has no column '{named}' for {_flag(role)}. {suggestion(named, names)}")
    return CzslError(
        f"{path}: no {' or '.join(roles)} column was found among {some_of([repr(name) for name in names], 20)}. "
        f"Name it with {' and '.join(map(_flag, roles))}, or add a header row."
    )
