"""Write under a temporary name and rename, so that a file that exists is whole."""

import contextlib
import errno
import glob
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakValueDictionary

import psutil

SUFFIX = ".partial"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_locks: WeakValueDictionary[Path, threading.RLock] = WeakValueDictionary()
_finding_lock = threading.Lock()


@contextlib.contextmanager
def writing_to(path: Path | str) -> Iterator[None]:
    """Name `path` in the error of a write that finds no room, which would name no file or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and (error.filename is None or SUFFIX in str(error.filename)):
            error.filename = os.fspath(path)
        raise


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `path` when the block ends without an error."""
    with _lock_of(path):
        partial = partial_name(path)
        try:
            with writing_to(path):
                yield partial
                with partial.open("r+b") as written:  # Windows flushes only a file that is open for writing
                    os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill; it becomes `path` when the block ends without an error.

    No file of `path` is lost unless a new one has its name. If there are others, the new files join them one by one.
    It suits what can be made again. `replacing_files` is for files that must never be lost or mixed.
    """
    partial = partial_name(path)
    replaced = partial.with_suffix(f".old{SUFFIX}")
    partial.mkdir()
    try:
        with writing_to(path):
            yield partial
        if path.exists() and not all(old.is_file() and (partial / old.name).exists() for old in path.iterdir()):
            for new in sorted(partial.iterdir(), reverse=True):  # hidden files come last
                new.replace(path / new.name)
            return
        if path.exists():
            path.replace(replaced)
        partial.replace(path)
    finally:
        if replaced.exists() and not path.exists():  # it was interrupted between the two renames
            replaced.replace(path)
        _remove(partial)
        _remove(replaced)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def partial_name(path: Path) -> Path:
    """Return a temporary name beside the path for this process, after clearing what killed processes left there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name}."
    for leftover in path.parent.glob(f"{glob.escape(prefix)}*{SUFFIX}"):
        owner = leftover.name.removeprefix(prefix).split(".")[0]
        if owner.isdigit() and (int(owner) == os.getpid() or not psutil.pid_exists(int(owner))):
            _remove(leftover)
    return path.with_name(f"{prefix}{os.getpid()}{SUFFIX}")


def _lock_of(path: Path) -> threading.RLock:
    """Return the lock by which threads take turns at a file, since they share their process's temporary name."""
    with _finding_lock:
        return _locks.setdefault(path.absolute(), threading.RLock())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
