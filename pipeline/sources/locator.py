"""From the names of photos in a table to their files."""

import os
import re
import unicodedata
from pathlib import Path

from pipeline.datasets.images import SUFFIXES

NAME_END = re.compile(rf"({'|'.join(map(re.escape, sorted(SUFFIXES)))})[;,|\s]+", re.IGNORECASE)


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

    def names_in(self, cell: str) -> list[str]:
        """The photos that a cell lists. A name may hold a comma or a space, so it ends only at a picture's suffix."""
        names = [name.strip() for name in NAME_END.sub("\\1\0", cell).split("\0") if name.strip()]
        return [cell] if len(names) > 1 and self._find(os.path.normpath(f"{self._base}/{cell}")) else names

    def _find(self, path: str) -> str | None:
        if os.path.lexists(path):
            return path
        parent, name = os.path.split(path)
        if parent == path or (folder := self._find(parent)) is None:
            return None
        matches = self._entries_in(folder).get(_folded(name), [])
        return f"{folder.rstrip('/')}/{matches[0]}" if len(matches) == 1 else None

    def _entries_in(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._names:
            self._names[folder] = {}
            for entry in Path(folder).glob("*") if "\0" not in folder else ():
                self._names[folder].setdefault(_folded(entry.name), []).append(entry.name)
        return self._names[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
