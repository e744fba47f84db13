"""Tell the labelling app's table from any other, without the libraries that read tables."""

import contextlib
from pathlib import Path

# The column that marks the app's table, and holds its format version.
VERSION_COLUMN = "czsl_corrections"
HEADER_BYTES = 1 << 14


def is_label_file(path: Path) -> bool:
    """Tell whether the start of a text file names that column. Without its zero bytes, UTF-16 does so too."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return VERSION_COLUMN.encode() in file.read(HEADER_BYTES).replace(b"\0", b"").lower()
    return False
