"""One run of the app: the label file and the products, kept in step with each other."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

from pipeline.core.errors import counted
from pipeline.data.label_entries import label_titles
from pipeline.data.reading.columns import column_key
from pipeline.review.catalogue import Catalogue
from pipeline.review.edits import Edit, Editor
from pipeline.review.label_file import SECONDS_TO_SETTLE, LabelFile
from pipeline.review.label_table import Change
from pipeline.review.labels import Labels
from pipeline.review.placing import Places

# How long an edit waits for a file that another program is writing.
PATIENCE = 2 * SECONDS_TO_SETTLE


class Session:
    """Every edit is on the disk when its method returns. Hold `lock` to read `labels` from another thread.

    `revision` rises whenever the labels change, and `on_change` is then called.
    """

    def __init__(
        self, file: LabelFile, catalogue: Catalogue, places: Places, attributes: list[str], has_several: Sequence[str]
    ) -> None:
        self.file, self.catalogue, self._places = file, catalogue, places
        self._attributes, self._has_several = attributes, has_several
        self.lock = threading.RLock()
        self.revision = 0
        self.on_change: Callable[[], object] = lambda: None
        self._read_labels()

    def refresh(self) -> None:
        """Take in what another program has written to the file."""
        with self._up_to_date(patience=0):
            pass

    def edit(self, make: Callable[[Editor], Edit], can_undo: bool = True) -> str:
        """Save the edit that `make` returns for the labels as they now stand, and return its title."""
        with self._up_to_date(PATIENCE):
            title, changes = make(Editor(self.catalogue, self._places, self.labels))
            if changes:
                self.file.apply(changes, self._titles, title if can_undo else "")
                self._take_in(changes)
            return title

    def turn_step(self, redo: bool) -> tuple[str, list[int], int]:
        """Undo or redo a step. Return its title, its products, and how many rows were left for an edit made since."""
        with self._up_to_date(PATIENCE):
            title, changes, passed_over = self.file.turn_step(redo, self._titles)
            return title, self._take_in(changes), passed_over

    def restore(self) -> None:
        """Put back what the file has lost, or write it again if it is gone."""
        with self._up_to_date(patience=0):
            self.file.write_again()
        self.edit(lambda _: Edit(f"put back {counted(len(self.file.lost), 'row')}", self.file.lost))

    def accept_losses(self) -> None:
        with self._up_to_date(patience=0):
            self.file.accept_losses()

    def close(self) -> None:
        with self.lock:
            self.file.history.close()

    @contextlib.contextmanager
    def _up_to_date(self, patience: float) -> Iterator[None]:
        with self.lock, self.file.history.locked():
            if self.file.refresh(patience):
                self._read_labels(afresh=True)
                self._announce()
            yield

    def _read_labels(self, afresh: bool = False) -> None:
        self._titles = label_titles(self.file.table.header, self._attributes, self.file.path)
        entries = list(self.file.table.entries())
        self._places.find(entries, afresh)
        keys = dict(zip(self._attributes, map(column_key, self._titles), strict=True))
        self.labels = Labels(self.catalogue, self._places, keys, entries, self._has_several)

    def _take_in(self, changes: Sequence[Change]) -> list[int]:
        """Bring the labels up to date with changes that have been written, and return the products that they touch."""
        of_photos = [change for change in changes if any(entry and entry.image for entry in change)]
        self._places.find(entry for change in of_photos for entry in change if entry)
        products = self.labels.update(of_photos)
        if len(of_photos) < len(changes):
            self._read_labels()
        self._announce()
        return products

    def _announce(self) -> None:
        self.revision += 1
        self.on_change()
