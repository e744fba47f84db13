"""The RL-CZSL layout: for each split, a JSON list of labels and an HDF5 file of JPEG bytes."""

import errno
import json
import re
from pathlib import Path

import h5py

from pipeline.datasets.manifest import SPLITS, Row
from pipeline.errors import CzslError, first_line, some_of
from pipeline.progress import progress_bar
from pipeline.sources.listing import WRITTEN_MARK, Listing, split_named
from pipeline.storage.atomic import atomic_folder
from pipeline.storage.digests import value_digest

LABELS_SUFFIX, DATA_SUFFIX = "_labels.json", "_data.hdf5"
REMEDY = f"The RL-CZSL layout has <split>{LABELS_SUFFIX} and <split>{DATA_SUFFIX} for train, val and test."


def is_rl_czsl(folder: Path) -> bool:
    return any(folder.glob(f"*{DATA_SUFFIX}"))


def read_rl_czsl(folder: Path, unpack_to: Path) -> Listing:
    """The pictures are written out once under `unpack_to`, so that later stages see ordinary files."""
    listing = Listing(folder, "the RL-CZSL layout")
    empty = []
    for split in SPLITS:
        labels_path = _labels_file(folder, split)
        labels = _read_labels(labels_path)
        data = labels_path.with_name(labels_path.name.removesuffix(LABELS_SUFFIX) + DATA_SUFFIX)
        counts = _unpack(data, list(labels), unpack_to / split)
        for number, ((state, name), count) in enumerate(zip(labels.values(), counts, strict=True)):
            for index in range(count):
                listing.add(Row(str(unpack_to / split / f"{number}-{index}.jpg"), state, name, "", split))
            if not count:
                empty.append(f"{state} {name} ({split})")
    listing.note("Listed pairs without images", empty)
    return listing


def _labels_file(folder: Path, split: str) -> Path:
    files = sorted(folder.glob(f"[!.]*{LABELS_SUFFIX}"))
    matches = [path for path in files if split_named(re.split("[_-]", path.name)[0]) == split]
    if len(matches) != 1:
        raise CzslError(f"{folder} has {len(matches)} files named {split}*{LABELS_SUFFIX}, and needs one. {REMEDY}")
    return matches[0]


def _read_labels(path: Path) -> dict[str, tuple[str, str]]:
    """Cut each "p1_p2". One with more underscores is cut where the other labels show a known state or object."""
    try:
        labels = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(labels, list):
            raise ValueError("it is no list")
        pieces = {label: label.split("_") for label in labels}
    except (OSError, ValueError, AttributeError, TypeError) as error:
        raise CzslError(f'{path} is not a list of "p1_p2" labels: {first_line(error)}. Fetch it again.') from error
    firsts, seconds = ({words[index] for words in pieces.values() if len(words) == 2} for index in (0, 1))
    pairs, unclear = {}, []
    for label, words in pieces.items():
        cuts = [("_".join(words[:index]), "_".join(words[index:])) for index in range(1, len(words))]
        support = [(first in firsts) + (second in seconds) for first, second in cuts]
        if cuts and support.count(max(support)) == 1:
            pairs[label] = cuts[support.index(max(support))]
        else:
            unclear.append(label)
    if unclear:
        raise CzslError(
            f"{path}: these labels do not say where the first primitive ends: {some_of(unclear)}. "
            "Give each exactly one underscore, here and in the HDF5 file."
        )
    return pairs


def _unpack(path: Path, labels: list[str], folder: Path) -> list[int]:
    """How many pictures each label has."""
    if not path.is_file():
        raise CzslError(f"{path} is missing. {REMEDY}")
    stamp, mark = value_digest(labels, path.stat().st_size, path.stat().st_mtime_ns), folder / WRITTEN_MARK
    try:
        with h5py.File(path, "r", locking=False) as file:
            groups = [file["datasets"].get(label, ()) for label in labels]
            counts = [len(group) for group in groups]
            if mark.exists() and mark.read_text() == stamp and sum(1 for _ in folder.glob("*.jpg")) >= sum(counts):
                return counts
            mark.unlink(missing_ok=True)
            with atomic_folder(folder) as partial, progress_bar(path.name, sum(counts), "image") as bar:
                for number, group in enumerate(groups):
                    for index, content in enumerate(group):
                        (partial / f"{number}-{index}.jpg").write_bytes(content.tobytes())
                        bar.update()
                (partial / WRITTEN_MARK).write_text(stamp)
    except (OSError, KeyError, AttributeError, TypeError) as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        raise CzslError(f"{path} is not a whole HDF5 file of pictures: {first_line(error)}. Fetch it again.") from error
    return counts
