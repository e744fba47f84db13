"""Tell a whole download from an error page or a cut file, and unpack it within its folder."""

import functools
import gzip
import json
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import h5py

from pipeline.errors import CzslError, first_line
from pipeline.progress import progress_bar
from pipeline.storage.atomic import atomic_folder

DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)
SPARE_BYTES = 1 << 26


def flaw(path: Path, name: str) -> str | None:
    """What keeps the file from being the archive, HDF5 or JSON file that `name` promises, or None."""
    with path.open("rb") as file:
        if file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            return "it is a web page"
    try:
        if name.endswith(".json"):
            json.loads(path.read_bytes())
        elif name.endswith(".hdf5"):
            h5py.File(path, "r", locking=False).close()
        elif not list(_files(path)):
            return "it is an empty archive"
    except (*DAMAGE, OSError, ValueError):
        return "it is cut, or is another kind of file"
    return None


def require_space(folder: Path, needed: int, what: str) -> None:
    if (free := shutil.disk_usage(folder).free) < needed + SPARE_BYTES:
        raise CzslError(
            f"{what} needs {(needed + SPARE_BYTES) / 1e6:,.0f} MB, and {folder} has {free / 1e6:,.0f} MB free. "
            "Free some space, or set download.folder in params.yaml to another disk."
        )


def unpack(archive: Path, folder: Path) -> None:
    """The folder appears whole or not at all. Only plain files are written."""
    try:
        with atomic_folder(folder) as partial:
            sizes = [size for _, size, _ in _files(archive)]
            require_space(partial.parent, sum(sizes), f"Unpacking {archive.name}")
            with progress_bar(f"unpack {archive.name}", len(sizes), "file") as bar:
                for name, _, opened in _files(archive):
                    target = partial / _confined(archive, name)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with opened() as content, target.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    bar.update()
    except DAMAGE as error:
        raise CzslError(f"{archive} is damaged: {first_line(error)}. Delete or replace it, and run again.") from error


def _confined(archive: Path, name: str) -> PurePosixPath:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise CzslError(
            f"{archive} holds '{name}', which lies outside its folder. Get the archive from another source."
        )
    return path


def _files(archive: Path) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    """The name and size of each plain file, and a function that opens it."""
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            plain = (x for x in zipped.infolist() if not x.is_dir() and not stat.S_ISLNK(x.external_attr >> 16))
            yield from ((x.filename, x.file_size, functools.partial(zipped.open, x)) for x in plain)
        return
    with tarfile.open(archive) as tar:
        yield from ((x.name, x.size, functools.partial(tar.extractfile, x)) for x in tar if x.isfile())
        while tar.fileobj is not None and tar.fileobj.read(1 << 20):  # a cut shows only at the end of the stream
            pass
