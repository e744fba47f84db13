"""Find the photo that each decision belongs to. It goes by the photo's content, wherever that now lies."""

# ruff: noqa: PTH100, PTH116, PTH118 (pathlib is several times slower)

import functools
import operator
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pipeline.data.label_entries import Entry, content_of, size_of
from pipeline.data.reading.corrections import files_at_paths
from pipeline.data.reading.locator import Locator
from pipeline.review.history import History

_real_folder = functools.cache(os.path.realpath)


def usual_path(file: str | Path) -> str:
    """Return the one spelling by which the app knows a file: absolute, and with no link among its folders."""
    folder, name = os.path.split(os.path.abspath(file))
    return str(file) if "\0" in folder else os.path.join(_real_folder(folder), name)


class Places:
    """Knows each entry's file. `folder` holds the label file, and `photos` are those that the app shows."""

    def __init__(self, folder: Path, photos: Iterable[str], history: History) -> None:
        self.photos = dict.fromkeys(photos)
        self.folder, self._history = folder, history
        self._known = history.known_photos()
        self._files: dict[str, str] = {}

    def file_of(self, entry: Entry) -> str:
        """Return the file of an entry that `find` has seen, or the empty text if its photo is gone or has changed."""
        return self._files[entry.key]

    def find(self, entries: Iterable[Entry], afresh: bool = False) -> None:
        """Look for the photos of the entries that are new, or `afresh` for those of all."""
        if afresh:
            self._files = {}
        new = [entry for entry in entries if entry.image and entry.key not in self._files]
        by_path = [entry for entry in new if not entry.content]
        found = files_at_paths([entry.image for entry in by_path], Locator(self.folder), self.folder)
        self._files |= {entry.key: file and usual_path(file) for entry, (file, _) in zip(by_path, found, strict=True)}
        elsewhere = []
        for entry in (entry for entry in new if entry.content):
            file = self._written_path(entry)
            if file in self.photos and self.content_at(file) == entry.content:
                self._files[entry.key] = file
            else:
                elsewhere.append(entry)
        if elsewhere:
            self._follow(elsewhere)

    def entry_at(self, entry: Entry, file: str) -> Entry:
        """Return the entry for that file. Its path is relative if it lies under the label file's folder."""
        is_inside = file.startswith(os.path.join(self.folder, ""))
        image = Path(file).relative_to(self.folder).as_posix() if is_inside else file
        placed = entry._replace(image=image, content=self.content_at(file))
        self._files[placed.key] = file
        return placed

    def moved(self, entries: Iterable[Entry]) -> dict[str, Entry]:
        """Return, by their old keys, new entries for those whose photos lie elsewhere or are known by path alone."""
        found = ((entry, self.file_of(entry)) for entry in entries if entry.image)
        return {
            entry.key: self.entry_at(entry, file)
            for entry, file in found
            if file and (not entry.content or self._written_path(entry) != file)
        }

    def content_at(self, file: str) -> str:
        """Return the file's size and SHA-256. It is read again only if it has been touched."""
        try:
            status = os.stat(file)
            file.encode()  # a name that is not Unicode cannot stand in a table
        except (OSError, ValueError):
            return ""
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        if file not in self._known or self._known[file][0] != stamp:
            self._known[file] = stamp, content_of(file)
            self._history.note_photos({file: self._known[file]})
        return self._known[file][1]

    def _written_path(self, entry: Entry) -> str:
        return usual_path(entry.path_from(self.folder))

    def _follow(self, entries: list[Entry]) -> None:
        """Give each entry a file with its content that no other has.

        It is looked for among the app's photos, then at its own path, and last near the label file.
        """
        taken = set(self._files.values())
        self._files |= {entry.key: "" for entry in entries}
        nearby = map(usual_path, Locator(self.folder).nearby_files())
        for files in (self.photos, map(self._written_path, entries), nearby):
            sought = [entry for entry in entries if not self._files[entry.key]]
            sizes, copies = {entry.content.partition(":")[0] for entry in sought}, defaultdict(list)
            for file in files if sought else ():
                if file not in taken and size_of(file) in sizes:
                    copies[self.content_at(file)].append(file)
            for entry in sought:
                free = (file for file in copies[entry.content] if file not in taken)
                self._files[entry.key] = max(free, key=functools.partial(_shared_end, entry.image), default="")
                taken.add(self._files[entry.key])


def _shared_end(path: str, other: str) -> int:
    """Return the number of parts that two paths share, counted from their ends."""
    return sum(map(operator.eq, reversed(Path(path).parts), reversed(Path(other).parts)))
