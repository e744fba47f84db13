"""A table's entry for a photo, and the names by which a file can fit it."""

import os
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from pipeline.datasets.files import OTHER_SUFFIXES, SUFFIXES
from pipeline.sources.label_studio import as_uploaded, local_file_in, upload_in

WEB_ADDRESS = re.compile(r"(?!file:)[a-z][a-z0-9]+://|www\.[^/]+/|//[^/]+\.[a-z]+/", re.IGNORECASE)
# The end of a file's path, its name as Label Studio would store it, and a name that is too loose to fit by.
PATH, UPLOADED, SIMILAR = range(3)
Key = tuple[int, str]


class Entry(NamedTuple):
    """`path` is empty for a web address, and `is_foreign` if it starts at the root of some disk or server.

    For an upload to Label Studio it is the stored name, and `uploaded` the name without its prefix.
    """

    path: str
    is_foreign: bool = False
    uploaded: str = ""

    @classmethod
    def of(cls, written: str) -> "Entry":
        if upload := upload_in(written):
            return cls(upload[0], uploaded=upload[1])
        local = local_file_in(written)
        if WEB_ADDRESS.match(written) and not local:
            return cls("")
        path = os.path.normpath(slashed(local or written))
        return cls(path, bool(local or re.match("/|[A-Za-z]:/", path)))

    def keys(self) -> list[Key]:
        """In order: the first that any file has decides."""
        path = folded(self.path)
        if self.uploaded:
            return [(PATH, path), (UPLOADED, as_uploaded(folded(self.uploaded)))]
        whole_number = re.sub(r"^(\d+)\.0$", r"\1", path)  # as pandas writes an id in a column that has a gap
        return [(PATH, path), (PATH, whole_number), (SIMILAR, _roughly(whole_number))] if path else []


def keys_of(file: str) -> Iterator[Key]:
    """For a picture's absolute path. Each end of it counts, with its suffix and without."""
    stem, suffix = os.path.splitext(path := folded(file))  # noqa: PTH122 (pathlib is several times slower)
    if suffix in SUFFIXES or suffix in OTHER_SUFFIXES:
        yield SIMILAR, _roughly(path)
    if suffix in SUFFIXES:
        yield from ((PATH, whole[slash.end() :]) for slash in re.finditer("/", path) for whole in (path, stem))
        # A Mac keeps an accent apart from its letter, and the upload then loses it.
        yield from ((UPLOADED, as_uploaded(whole.rpartition("/")[2])) for whole in (path, file.casefold()))


def names_a_picture(cell: str) -> bool:
    return os.path.splitext(cell.strip(' "]').partition("?v=")[0])[1].lower() in SUFFIXES  # noqa: PTH122


def slashed(written: str) -> str:
    path = written.replace("\\", "/")
    return unquote(re.sub("^file://(localhost)?", "", path)) if path.startswith("file://") else path


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _roughly(path: str) -> str:
    """A name without its folder, its suffix, and the zeros in front that a spreadsheet drops."""
    stem, suffix = os.path.splitext(name := path.rpartition("/")[2])  # noqa: PTH122
    return (stem if suffix in SUFFIXES or suffix in OTHER_SUFFIXES else name).lstrip("0")
