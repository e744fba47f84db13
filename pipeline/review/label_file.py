"""The label file on disk: the one place where decisions live, which a spreadsheet or another process may also write."""

import contextlib
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.core.errors import CzslError
from pipeline.core.storage.atomic import atomic_file
from pipeline.core.storage.paths import require_writable
from pipeline.data.label_entries import Entry
from pipeline.review.history import History, labels_of
from pipeline.review.label_table import Change, LabelTable, NotALabelFileError

# A file that another program wrote less than this many seconds ago may not be whole yet.
SECONDS_TO_SETTLE = 1.0
DELIMITER_OF = {".csv": ",", ".tsv": "\t"}


class LabelFile:
    """Reads and writes the file. Every method that writes is called within `history.locked`, after `refresh`.

    `trouble` says why nothing can be saved just now. `lost` are the changes that would put back what the app wrote and
    the file no longer has, as when a spreadsheet saves a copy that it opened before. `edits` counts the outside edits.
    """

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        if path.suffix.lower() not in DELIMITER_OF or path.is_dir():
            raise _refusal(path, "is not named as a CSV file")
        self.path, self._encoding = Path(os.path.realpath(path)), encoding
        self.folder = Path(os.path.realpath(path.absolute().parent))  # where relative paths start, also for a link
        self.table = LabelTable(delimiter=DELIMITER_OF[path.suffix.lower()])
        self.trouble, self.edits = "", 0
        self._content = self._on_disk()
        if self._content:
            try:
                self.table = LabelTable.read(self.path, encoding)
            except NotALabelFileError as error:
                raise _refusal(path, "is a table of your own, which the app never changes") from error
        require_writable(self.path.parent)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.history = History(self.path)
        if not self._content:
            self.history.clear_steps()
        self.lost = self.history.lost_changes(self.table.get)
        self._unreadable: tuple[bytes, str] | None = None

    @property
    def is_gone(self) -> bool:
        return bool(self.trouble) and not self.path.exists()

    def refresh(self, patience: float = 0.0) -> bool:
        """Take in what another program has written, and return whether there was any.

        It waits up to `patience` seconds for a file that is still being written.
        """
        deadline = time.monotonic() + patience
        while (content := self._on_disk()) != self._content:
            if content is None:
                self.trouble = f"{self.path} is gone. Put it back, or have it written again."
            elif self._unreadable and content == self._unreadable[0]:
                self.trouble = self._unreadable[1]
            elif self.history.wrote(content) or abs(time.time() - self._time_written()) > SECONDS_TO_SETTLE:
                if self._take_in(content):
                    return True
            else:
                self.trouble = f"Another program is writing {self.path.name}. Try again in a moment."
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.1)
        self.trouble = ""
        return False

    def apply(self, changes: Sequence[Change], titles: Sequence[str], step: str = "") -> None:
        """Write the changes, with a column for each of the labels' `titles`. With a `step`, they can be undone."""
        table = self.table.with_columns(titles).changed(changes)
        content = table.as_bytes()
        if step:
            self.history.add_step(step, changes)
        self.history.note_written(changes, content)
        self._write(table, content)

    def turn_step(self, redo: bool, titles: Sequence[str]) -> tuple[str, list[Change], int]:
        """Undo or redo a step. Return its title, its changes, and how many were passed over for an edit made since."""
        step = self.history.next_step(is_undone=redo)
        if step is None:
            raise CzslError(f"There is nothing to {'redo' if redo else 'undo'}.")
        changes = self.history.turn(step)
        if not redo:
            changes = [change.reversed() for change in reversed(changes)]
        possible = list(filter(self._still_fits, changes))
        self.apply(possible, titles)
        return step.title, possible, len(changes) - len(possible)

    def follow(self, moved: Mapping[str, Entry], titles: Sequence[str]) -> None:
        """Replace the entries with these keys by ones that say where their photos are now."""
        changes = [Change(self.table.get(key), entry) for key, entry in moved.items()]
        table = self.table.with_columns(titles).changed(changes)
        content = table.as_bytes()
        self.history.follow(moved)
        self.history.note_written([], content)
        self._write(table, content)

    def accept_losses(self) -> None:
        self.history.forget(self.lost)
        self.lost = []

    def write_again(self) -> None:
        """Write the file that is gone as it last was."""
        if self.is_gone:
            self._content, self.trouble = None, ""
            self.apply([], [])

    def _still_fits(self, change: Change) -> bool:
        entry = change.before or change.after
        return entry is not None and labels_of(self.table.get(entry.key)) == labels_of(change.before)

    def _take_in(self, content: bytes) -> bool:
        try:
            table = LabelTable.read(self.path, self._encoding)
        except CzslError as error:
            self.trouble = f"{error} Nothing is saved until that is mended."
            self._unreadable = (content, self.trouble) if self._on_disk() == content else None
            return False
        if self._on_disk() != content:
            self.trouble = f"Another program is writing {self.path.name}. Try again in a moment."
            return False
        self.table, self._content, self.trouble = table, content, ""
        self.edits += not self.history.wrote(content)
        self.lost = self.history.lost_changes(table.get)
        return True

    def _write(self, table: LabelTable, content: bytes) -> None:
        """Replace the file, unless it is no longer what was read. When this returns, the content is on the disk."""
        if self.trouble:
            raise CzslError(self.trouble)
        try:
            if self._content is not None and self.path.exists():
                self.path.open("r+b").close()  # a rename would take no notice of a file that is read-only
            with atomic_file(self.path) as partial:
                with partial.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())  # now, so that little time passes between the last look and the rename
                if self._on_disk() != self._content:
                    raise CzslError(f"Another program has just changed {self.path.name}. Try again.")
                if self._content is not None:
                    shutil.copymode(self.path, partial)
            _sync_folder(self.path.parent)
        except OSError as error:
            remedy = "Close it in your spreadsheet, or check its permissions and the room on the disk."
            raise CzslError(f"{self.path} cannot be written: {error.strerror}. {remedy}") from error
        self.table, self._content = table, content
        self.lost = list(filter(self._still_fits, self.lost))

    def _on_disk(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise CzslError(f"{self.path} cannot be read: {error.strerror}. Check its permissions.") from error

    def _time_written(self) -> float:
        with contextlib.suppress(OSError):
            return self.path.stat().st_mtime
        return time.time()


def _refusal(path: Path, cause: str) -> CzslError:
    return CzslError(f"{path} {cause}. Give a table of your own with --sheet, and a new name.csv to --labels.")


def _sync_folder(folder: Path) -> None:
    """Make a rename in the folder outlive a power cut, on the systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
