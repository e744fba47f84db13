"""Print tags as CSV, and end with an error if any photo could not be tagged."""

import csv
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pipeline.core.errors import CzslError
from pipeline.core.progress import progress_bar
from pipeline.core.text import spreadsheet
from pipeline.runtime.columns import TagColumns
from pipeline.runtime.stream import OnError, warn
from pipeline.runtime.tags import Tag


def print_tags(tags: Iterable[Tag], columns: TagColumns) -> int:
    """Print a row for each tag, and return the number of photos."""
    writer, photos = csv.writer(sys.stdout, lineterminator="\n"), 0
    writer.writerow(map(spreadsheet, ["image", "rank", *columns.names]))
    with progress_bar("tag", None, "image", hidden=sys.stdout.isatty()) as bar:  # it would be drawn over the rows
        for tag in tags:
            writer.writerow(map(spreadsheet, [tag.image, tag.rank, *columns.cells(tag)]))
            if tag.rank == 1:
                photos += 1
                bar.update()
    return photos


class Failures:
    """Names and counts the unreadable files, so that a command can tag all the others before it fails."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, path: Path | str, cause: str) -> None:
        self._count += 1
        warn(path, cause)

    def under_entries(self, unmatched: Mapping[str, tuple[str, str]]) -> OnError:
        """Return `add` for a table's photos. `unmatched` has, by path, a photo's entry and why it has no file."""
        return lambda photo, cause: self.add(*unmatched.get(str(photo), (photo, cause)))

    def raise_if_any(self, tagged: int, paths: Sequence[Path]) -> None:
        """Raise if a file could not be read, or if `paths` held nothing to tag."""
        if self._count:
            raise CzslError(
                f"{self._count:,} files could not be read, and {tagged:,} are tagged. Mend or remove those named above."
            )
        if not tagged:
            raise CzslError(f"There is no image under {', '.join(map(str, paths))}. Check the path.")
