"""predict: tag photos, as CSV on stdout."""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pipeline.errors import CzslError
from pipeline.progress import progress_bar
from pipeline.reporting.text import spreadsheet
from pipeline.settings.data import Columns
from pipeline.sources.header import open_table
from pipeline.tagging import load
from pipeline.tagging.tagger import Tagger, warn
from pipeline.tagging.tags import OnError, Tag
from stages.download import require_current_manifest
from stages.export import make_export
from stages.model_selection import RunFilter
from stages.workspace.layout import Workspace


def open_tagger(origin: Path | Workspace, wanted: dict[str, Any]) -> Tagger:
    """From an exported folder, or from the wanted run of a workspace."""
    if isinstance(origin, Path):
        return load(origin)
    require_current_manifest(origin, wanted["dataset"], refuse=False)
    return Tagger(make_export(origin, RunFilter(**wanted)), origin.root, origin.params.device)


def read_allowed(path: Path) -> list[tuple[str, str]]:
    """A table with a state and an object column, saved in any way that `add` reads."""
    pairs = []
    for line, record in open_table(path, Columns(), ("state", "object")).records():
        if not (record["state"] and record["object"]):
            raise CzslError(
                f"{path}, line {line}: an allowed pair needs a state and an object. Fill it in or remove it."
            )
        pairs.append((record["state"], record["object"]))
    return pairs


def print_tags(stream: Callable[[OnError], Iterable[Tag]], paths: Sequence[Path]) -> None:
    """Tag all that can be tagged, and then fail if anything could not."""
    failed = 0

    def on_error(path: Path, cause: str) -> None:
        nonlocal failed
        failed += 1
        warn(path, cause)

    tagged = sum(_written(stream(on_error)))
    if failed:
        raise CzslError(
            f"{failed:,} files could not be read, and {tagged:,} are tagged. Mend or remove those named above."
        )
    if not tagged:
        raise CzslError(f"There is no image under {', '.join(map(str, paths))}. Check the path.")


def _written(tags: Iterable[Tag]) -> Iterator[bool]:
    """Write each tag, and say whether it is its image's first."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(Tag._fields)
    with progress_bar("tag", None, "image", hidden=sys.stdout.isatty()) as bar:  # it would be drawn over the rows
        for tag in tags:
            writer.writerow(map(spreadsheet, (*tag[:4], f"{tag.score:.6g}", tag.seen)))
            bar.update(tag.rank == 1)
            yield tag.rank == 1
