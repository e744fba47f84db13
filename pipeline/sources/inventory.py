"""Hash and test-decode each image, once: files that have not changed since are not read again."""

import contextlib
import functools
import hashlib
import io
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.datasets.images import BadImageError, decode, read_bytes
from pipeline.errors import CzslError
from pipeline.parallel import batched, ordered_map, usable_cores
from pipeline.progress import progress_bar
from pipeline.sources.copies import SIGNATURE_SIDE, Link, near_copies, signature
from pipeline.storage.formats import Format

INVENTORY = Format("image inventory", 1, "It is made again.")
# A smaller file is mostly Python's work, and threads would only queue for its lock.
THREADED_BYTES = 1 << 14


class Inventory(NamedTuple):
    """By path: the hash of each good image, and what is wrong with each other one. `signatures` are by hash."""

    hashes: dict[str, str]
    problems: dict[str, str]
    signatures: dict[str, bytes]
    copies: list[Link]


def take_inventory(paths: Iterable[str], memo: Path, find_copies: bool = False) -> Inventory:
    """The memo has each file's stamp, its hash and any signature, and the near copies among them."""
    stored: dict[str, Any] = {}
    with contextlib.suppress(CzslError):
        stored = INVENTORY.read_json(memo)
    known = {path: entry for path, entry in stored.get("files", {}).items() if len(entry) == 2 + find_copies}
    stamps = {path: _stamp(path) for path in paths}
    files = {path: known[path] for path, stamp in stamps.items() if path in known and known[path][0] == stamp}
    problems: dict[str, str] = {}
    if new := [path for path in stamps if path not in files]:
        with progress_bar("check images", len(new), "image") as bar:
            small = batched((path for path in new if _size(stamps[path]) < THREADED_BYTES), 256)
            large = batched((path for path in new if _size(stamps[path]) >= THREADED_BYTES), 32)
            inspect = functools.partial(_inspect, signed=find_copies)
            in_turn = (inspect(_read_ahead(batch, stamps)) for batch in small)
            for good, bad in itertools.chain(in_turn, ordered_map(inspect, large, usable_cores())):
                files |= {path: [stamps[path], *entry] for path, entry in good.items()}
                problems |= bad
                bar.update(len(good) + len(bad))
    signatures = {entry[1]: bytes.fromhex(entry[2]) for entry in files.values()} if find_copies else {}
    if files != known:
        is_same = signatures.keys() == {entry[1] for entry in known.values()} and "copies" in stored
        copies = stored["copies"] if is_same else near_copies(signatures) if signatures else []
        INVENTORY.write_json(memo, stored := {"files": files, "copies": copies})
    in_order = {path: problems[path] for path in new if path in problems}
    hashes = {path: entry[1] for path, entry in files.items()}
    return Inventory(hashes, in_order, signatures, list(map(tuple, stored.get("copies", []))))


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


def _inspect(paths: list[str], signed: bool) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Each good image's entry in the memo, without the stamp, and each other's problem."""
    good, bad = {}, {}
    for path in paths:
        try:
            if path.encode(errors="replace").decode() != path:
                raise BadImageError("its name is not UTF-8")
            content = read_bytes(Path(path))
            image = decode(content, least_side=SIGNATURE_SIDE if signed else 1)
            good[path] = [hashlib.sha256(content).hexdigest(), *([signature(image).hex()] if signed else [])]
        except BadImageError as error:
            bad[path] = str(error)
    return good, bad
