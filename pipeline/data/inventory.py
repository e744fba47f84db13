"""Hash and test-decode each image, once: files that have not changed since are not read again."""

import contextlib
import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from pipeline.core.errors import CzslError
from pipeline.core.parallel import batched, ordered_map, usable_cores
from pipeline.core.progress import progress_bar
from pipeline.core.storage.code import code_digests
from pipeline.core.storage.formats import Format
from pipeline.data.images.decoding import IS_CUT, BadImageError, decode, read_bytes
from pipeline.data.splits.copies import SIGNATURE_SIDE, Link, foreground, near_copies, signature, thumbnail

INVENTORY = Format("image inventory", 1, "It is made again.")
# A smaller file is mostly Python's work, and threads would only queue for its lock.
THREADED_BYTES = 1 << 14
# A picture is off centre if its middle square holds less than this share of its foreground.
CENTRED_SHARE = 0.5


class Inventory(NamedTuple):
    hashes: dict[str, str]  # of the good images, by path
    problems: dict[str, str]  # what is wrong with each of the others
    cut: list[str]  # the good images that lack their last bytes
    off_centre: list[str]
    signatures: dict[str, bytes]  # each picture's foreground colour and perceptual hash, by its hash
    copies: list[Link]


class _Entry(NamedTuple):
    """What the memo holds on a good image."""

    stamp: str
    sha256: str
    is_cut: bool
    is_off_centre: bool
    signature: str


def take_inventory(paths: Iterable[str], memo: Path, find_copies: bool = False) -> Inventory:
    """Check the images that `memo` does not know. Only `find_copies` gives the inventory's last three fields."""
    code = [code_digests([__name__]), find_copies]
    known, copies = {}, []
    with contextlib.suppress(CzslError):
        stored = INVENTORY.read_json(memo)
        if stored.get("code") == code:
            known = {path: _Entry(*entry) for path, entry in stored["files"].items()}
            copies = list(map(tuple, stored["copies"]))
    stamps = {path: _stamp(path) for path in paths}
    new = {path: stamp for path, stamp in stamps.items() if path not in known or known[path].stamp != stamp}
    results: dict[str, _Entry | str | None] = {path: known.get(path) for path in stamps}  # in the order given
    with progress_bar("check images", len(new), "image", hidden=not new) as bar:
        for path, result in _inspect_all(new, find_copies):
            results[path] = result
            bar.update()
    files = {path: result for path, result in results.items() if isinstance(result, _Entry)}
    signatures = {entry.sha256: bytes.fromhex(entry.signature) for entry in files.values() if find_copies}
    if files != known:
        if signatures.keys() != {entry.sha256 for entry in known.values()}:
            copies = near_copies(signatures) if signatures else []
        INVENTORY.write_json(memo, {"code": code, "files": files, "copies": copies})
    return Inventory(
        hashes={path: entry.sha256 for path, entry in files.items()},
        problems={path: result for path, result in results.items() if isinstance(result, str)},
        cut=[path for path, entry in files.items() if entry.is_cut],
        off_centre=[path for path, entry in files.items() if entry.is_off_centre],
        signatures=signatures,
        copies=copies,
    )


def _stamp(path: str) -> str:
    """Return the size, times and inode. The change time catches a replacement that keeps the rest, as `cp -p` can."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib is several times slower)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _inspect_all(stamps: dict[str, str], find_copies: bool) -> Iterator[tuple[str, _Entry | str]]:
    """Yield each path with its entry, or with what is wrong with its file."""

    def inspect(path: str) -> tuple[str, _Entry | str]:
        if path.encode(errors="replace").decode() != path:
            return path, "its name is not UTF-8"
        try:
            content = read_bytes(Path(path))
            image = decode(content, least_side=SIGNATURE_SIDE if find_copies else 1)
        except BadImageError as error:
            return path, str(error)
        looks = (_is_off_centre(image), signature(image).hex()) if find_copies else (False, "")
        return path, _Entry(stamps[path], hashlib.sha256(content).hexdigest(), IS_CUT in image.info, *looks)

    sizes = {path: int(stamp.partition(" ")[0] or 0) for path, stamp in stamps.items()}
    for batch in batched((path for path in sizes if sizes[path] < THREADED_BYTES), 256):
        for path in batch:  # ask for them all at once, since one thread would wait for the disk at each
            if sizes[path] and hasattr(os, "posix_fadvise"):  # pipes and devices have no size
                with contextlib.suppress(OSError), io.FileIO(path) as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
        yield from map(inspect, batch)
    yield from ordered_map(inspect, (path for path in sizes if sizes[path] >= THREADED_BYTES), usable_cores())


def _is_off_centre(image: Image.Image) -> bool:
    kept = min(image.size) / max(image.size)  # the share of the long side that the middle square keeps
    if kept > 0.8:
        return False
    weights = foreground(np.asarray(thumbnail(image), np.float32)).sum(axis=1 if image.height > image.width else 0)
    places, running_total = np.linspace(0, 1, len(weights) + 1), [0, *weights.cumsum()]
    at_start, at_end = np.interp([(1 - kept) / 2, (1 + kept) / 2], places, running_total)
    return bool(at_end - at_start < CENTRED_SHARE * weights.sum())
