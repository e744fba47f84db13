"""A label table: an image path, a state and an object on each row, and perhaps splits."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from pipeline.datasets.manifest import Row
from pipeline.errors import CzslError
from pipeline.settings.data import Columns
from pipeline.sources.cells import Grid
from pipeline.sources.header import open_table
from pipeline.sources.listing import Listing, split_named, tidy

SPLIT_ROLES = ("split", "episodic_split")


def read_table(path: Path, columns: Columns, grids: Iterable[Grid] = ()) -> Listing:
    table = open_table(path, columns, ("image", "state", "object"), SPLIT_ROLES, grids)
    listing = Listing(path, f"a table, with {table.describe()}")
    locate = Locator(path.parent)
    unlabelled, pathless = [], []
    for line, record in table.records():
        state, name = tidy(record["state"]), tidy(record["object"])
        if not record["image"]:
            pathless.append(f"line {line}")
        elif not (state and name):
            unlabelled.append(f"line {line}: {record['image']}")
        else:
            splits = [_split(path, line, role, record.get(role, "")) for role in SPLIT_ROLES]
            listing.add(Row(locate(record["image"]), state, name, *splits))
    listing.note("Rows left out for having no state or no object", unlabelled)
    listing.note("Rows left out for naming no image", pathless)
    return listing


def _split(path: Path, line: int, role: str, text: str) -> str:
    if (split := split_named(text)) is None:
        raise CzslError(
            f"{path}, line {line}: '{text}' is no {role}. Write train, val or test, or leave it empty; "
            f"`--{role.replace('_', '-')}-column none` ignores the column."
        )
    return split


class Locator:
    """Finds a file as its author's computer would: backslashes, and any letter case or Unicode form."""

    def __init__(self, base: Path) -> None:
        self._base = os.fspath(base)
        self._names: dict[str, dict[str, list[str]]] = {}

    def __call__(self, written: str) -> str:
        """The absolute path; of a missing file, the one that was meant."""
        relative = written.replace("\\", "/")
        meant = os.path.normpath(os.path.join(self._base, relative))  # noqa: PTH118 (pathlib is several times slower)
        beside = os.path.normpath(f"{self._base}/images/{relative}")
        return self._find(meant) or self._find(beside) or meant

    def _find(self, path: str) -> str | None:
        if os.path.lexists(path):
            return path
        parent, name = os.path.split(path)
        if parent == path or (folder := self._find(parent)) is None:
            return None
        matches = self._names_in(folder).get(_folded(name), [])
        return f"{folder.rstrip('/')}/{matches[0]}" if len(matches) == 1 else None

    def _names_in(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._names:
            self._names[folder] = {}
            for entry in Path(folder).glob("*") if "\0" not in folder else ():
                self._names[folder].setdefault(_folded(entry.name), []).append(entry.name)
        return self._names[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
