"""Hash and test-decode each image, once: files that have not changed since are not read again."""

import contextlib
import hashlib
import io
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pipeline.datasets.images import BadImageError, decode, read_bytes
from pipeline.errors import CzslError
from pipeline.parallel import batched, ordered_map, usable_cores
from pipeline.progress import progress_bar
from pipeline.storage.formats import Format

INVENTORY = Format("image inventory", 1, "It is made again.")
# A smaller file is mostly Python's work, and threads would only queue for its lock.
THREADED_BYTES = 1 << 14


class Inventory(NamedTuple):
    """By path: the hash of each good image, and what is wrong with each other one."""

    hashes: dict[str, str]
    problems: dict[str, str]


def take_inventory(paths: Iterable[str], memo: Path) -> Inventory:
    known: dict[str, list[str]] = {}
    with contextlib.suppress(CzslError, KeyError):
        known = INVENTORY.read_json(memo)["files"]
    stamps = {path: _stamp(path) for path in paths}
    files = {path: known[path] for path, stamp in stamps.items() if path in known and known[path][0] == stamp}
    problems: dict[str, str] = {}
    if new := [path for path in stamps if path not in files]:
        with progress_bar("check images", len(new), "image") as bar:
            small = batched((path for path in new if _size(stamps[path]) < THREADED_BYTES), 256)
            large = batched((path for path in new if _size(stamps[path]) >= THREADED_BYTES), 32)
            in_turn = (_inspect(_read_ahead(batch, stamps)) for batch in small)
            for batch_result in itertools.chain(in_turn, ordered_map(_inspect, large, usable_cores())):
                files |= {path: [stamps[path], content_hash] for path, content_hash in batch_result.hashes.items()}
                problems |= batch_result.problems
                bar.update(len(batch_result.hashes) + len(batch_result.problems))
    if files != known:
        INVENTORY.write_json(memo, {"files": files})
    in_order = {path: problems[path] for path in new if path in problems}
    return Inventory({path: content_hash for path, (_, content_hash) in files.items()}, in_order)


def _stamp(path: str) -> str:
    """The change time catches a replacement that keeps the size and the modification time, as `cp -p` can."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib is several times slower)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _size(stamp: str) -> int:
    return int(stamp.partition(" ")[0] or 0)


def _read_ahead(paths: list[str], stamps: dict[str, str]) -> list[str]:
    """Ask for them all at once, since one thread would wait for the disk at each. Pipes and devices have no size."""
    if hasattr(os, "posix_fadvise"):
        for path in paths:
            if _size(stamps[path]):
                with contextlib.suppress(OSError), io.FileIO(path) as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
    return paths


def _inspect(paths: list[str]) -> Inventory:
    inventory = Inventory({}, {})
    for path in paths:
        try:
            if path.encode(errors="replace").decode() != path:
                raise BadImageError("its name is not UTF-8")
            content = read_bytes(Path(path))
            decode(content, least_side=1)
            inventory.hashes[path] = hashlib.sha256(content).hexdigest()
        except BadImageError as error:
            inventory.problems[path] = str(error)
    return inventory
