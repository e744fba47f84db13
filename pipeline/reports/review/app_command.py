"""The command by which a report sends its reader to the labelling app."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pipeline.core.settings.data import Source
from pipeline.data.label_mark import is_label_file

NEW_FILE = "reviewed.csv"


def command_to_label(arguments: Sequence[str | Path], label_file: str = NEW_FILE) -> str:
    """Return `czsl-stage review` with these photos and flags."""
    return shlex.join(["czsl-stage", "review", *map(str, arguments), "--labels", label_file])


def command_to_review(source: Source, flags: Sequence[str] = ()) -> str:
    """Return the command that opens a model's labelled photos, with any further `flags`."""
    sheets, label_file = sheets_and_label_file(source)
    return command_to_label([*(f"--sheet={sheet}" for sheet in sheets), *source.flags(), *flags], label_file)


def sheets_and_label_file(source: Source) -> tuple[list[str], str]:
    """Return the source's own tables, and the app's table, which is the last of them or else a new one."""
    *sheets, last = source.path, *source.corrections
    return (sheets, last) if is_label_file(Path(last)) else ([*sheets, last], NEW_FILE)
