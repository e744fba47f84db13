"""What was done to a label file, in a hidden SQLite file beside it. Deleting that loses the undo, and no label."""

import contextlib
import hashlib
import json
import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.core.errors import CzslError
from pipeline.core.storage.formats import Format
from pipeline.data.label_entries import Entry
from pipeline.review.label_table import Change

log = logging.getLogger(__name__)

HISTORY = Format("history of a label file", 1, "Delete it.")
MOST_STEPS = 1000
SECONDS_TO_WAIT = 30
TABLES = f"""
CREATE TABLE IF NOT EXISTS steps (number INTEGER PRIMARY KEY AUTOINCREMENT, title TEXT, is_undone INT, changes TEXT);
CREATE TABLE IF NOT EXISTS written (key TEXT PRIMARY KEY, entry TEXT, earlier_labels TEXT);
CREATE TABLE IF NOT EXISTS last_content (digest TEXT);
CREATE TABLE IF NOT EXISTS photos (path TEXT PRIMARY KEY, stamp TEXT, content TEXT);
PRAGMA user_version = {HISTORY.version};
"""


class Step(NamedTuple):
    number: int
    title: str


class History:
    """The steps to undo and redo, and each entry as the app last wrote it. Its transaction is the label file's lock."""

    def __init__(self, label_file: Path) -> None:
        self.path = label_file.with_name(f".{label_file.name}.history")
        try:
            self._database = self._opened()
        except sqlite3.OperationalError as error:
            raise CzslError(f"{self.path} cannot be opened: {error}. Check its permissions, or delete it.") from error
        except sqlite3.DatabaseError:
            log.warning("%s is damaged, so earlier steps cannot be undone. No label is lost.", self.path)
            self.path.unlink()
            self._database = self._opened()

    def _opened(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, SECONDS_TO_WAIT, isolation_level=None, check_same_thread=False)
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            HISTORY.check_version(self.path, version or HISTORY.version)
            database.executescript(TABLES)
        except (sqlite3.Error, CzslError):
            database.close()
            raise
        return database

    def close(self) -> None:
        self._database.close()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out during the block. What it records is forgotten if it raises."""
        try:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                yield
        except sqlite3.Error as error:
            raise CzslError(f"{self.path} cannot be written: {error}. Check the disk, and try again.") from error

    def clear_steps(self) -> None:
        self._database.execute("DELETE FROM steps")

    def add_step(self, title: str, changes: Sequence[Change]) -> None:
        self._database.execute("DELETE FROM steps WHERE is_undone")
        added = self._database.execute("INSERT INTO steps VALUES (NULL, ?, 0, ?)", [title, json.dumps(changes)])
        self._database.execute("DELETE FROM steps WHERE number <= ? - ?", [added.lastrowid, MOST_STEPS])

    def next_step(self, is_undone: bool) -> Step | None:
        """Return the step that a redo would take if `is_undone`, and otherwise the one that an undo would take back."""
        query = f"SELECT number, title FROM steps WHERE is_undone = ? ORDER BY number {'' if is_undone else 'DESC'}"
        row = self._database.execute(f"{query} LIMIT 1", [is_undone]).fetchone()
        return Step(*row) if row else None

    def turn(self, step: Step) -> list[Change]:
        """Mark a step as undone, or an undone one as done, and return its changes."""
        self._database.execute("UPDATE steps SET is_undone = NOT is_undone WHERE number = ?", [step.number])
        return _changes(*self._database.execute("SELECT changes FROM steps WHERE number = ?", [step.number]).fetchone())

    def note_written(self, changes: Sequence[Change], content: bytes) -> None:
        """Remember what the app wrote, and the labels that it wrote over."""
        for before, after in changes:
            for key in {entry.key for entry in (before, after) if entry}:
                old, new = (entry if entry and entry.key == key else None for entry in (before, after))
                row = self._database.execute("SELECT earlier_labels FROM written WHERE key = ?", [key]).fetchone()
                earlier = [*(json.loads(row[0]) if row else []), labels_of(old)]
                values = [key, json.dumps(new), json.dumps(earlier)]
                self._database.execute("REPLACE INTO written VALUES (?, ?, ?)", values)
        self._database.execute("REPLACE INTO last_content (rowid, digest) VALUES (1, ?)", [_digest(content)])

    def wrote(self, content: bytes) -> bool:
        """Tell whether this is what the app, in any process, last wrote."""
        return self._database.execute("SELECT digest FROM last_content").fetchone() == (_digest(content),)

    def lost_changes(self, entry_now: Callable[[str], Entry | None]) -> list[Change]:
        """Return the changes that would restore the entries that have gone back to an earlier state."""
        lost = []
        for key, written, earlier in self._database.execute("SELECT * FROM written").fetchall():
            now, entry = entry_now(key), _entry(json.loads(written))
            if labels_of(now) != labels_of(entry) and labels_of(now) in json.loads(earlier):
                lost.append(Change(now, entry))
        return lost

    def forget(self, changes: Sequence[Change]) -> None:
        """Stop counting these changes as lost."""
        keys = [[entry.key] for change in changes for entry in change if entry]
        self._database.executemany("DELETE FROM written WHERE key = ?", keys)

    def follow(self, moved: Mapping[str, Entry]) -> None:
        """Give the entries with these keys the new places of their photos, so that their steps can still be undone."""

        def placed(entry: Entry | None) -> Entry | None:
            if entry is None or entry.key not in moved:
                return entry
            return entry._replace(image=moved[entry.key].image, content=moved[entry.key].content)

        for number, text in self._database.execute("SELECT number, changes FROM steps").fetchall():
            changes = [list(map(placed, change)) for change in _changes(text)]
            self._database.execute("UPDATE steps SET changes = ? WHERE number = ?", [json.dumps(changes), number])
        values = [[entry.key, json.dumps(entry), key] for key, entry in moved.items()]
        self._database.executemany("UPDATE OR REPLACE written SET key = ?, entry = ? WHERE key = ?", values)

    def known_photos(self) -> dict[str, tuple[str, str]]:
        """Return the stamp and the content of each photo that has been read, so that it need not be read again."""
        return {path: (stamp, content) for path, stamp, content in self._database.execute("SELECT * FROM photos")}

    def note_photos(self, photos: Mapping[str, tuple[str, str]]) -> None:
        self._database.executemany("REPLACE INTO photos VALUES (?, ?, ?)", [[x, *y] for x, y in photos.items()])


def labels_of(entry: Entry | None) -> dict[str, str]:
    """Return the part of an entry that a spreadsheet leaves as it is, unless its user changes it."""
    return dict(entry.labels) if entry else {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _entry(fields: list[Any] | None) -> Entry | None:
    return Entry(*fields) if fields else None


def _changes(text: str) -> list[Change]:
    return [Change(_entry(before), _entry(after)) for before, after in json.loads(text)]
