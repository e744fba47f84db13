"""Features by content hash, in small whole files: what lets extraction resume, and skip pictures that it knows."""

import logging
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.storage.atomic import atomic_file
from pipeline.storage.digests import value_digest

log = logging.getLogger(__name__)


class FeatureStore:
    """One folder serves one recipe (weights, transform, precision, format version), and any number of datasets."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._place: dict[str, tuple[Path, int]] = {}
        for shard in sorted(folder.glob("*.npz")):
            try:
                with shard.open("rb") as file, np.load(file) as arrays:
                    hashes, _ = arrays["hashes"], arrays["features"]  # reading checks the zip's CRC
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
                log.warning("%s is damaged. Its pictures will be extracted again.", shard)
                shard.unlink(missing_ok=True)
            else:
                self._index(shard, hashes.astype(str).tolist())

    def __contains__(self, content_hash: str) -> bool:
        return content_hash in self._place

    def add(self, hashes: Sequence[str], features: np.ndarray) -> None:
        shard = self._folder / f"{value_digest(list(hashes))[:24]}.npz"
        with atomic_file(shard) as partial, partial.open("wb") as file:
            np.savez(file, hashes=np.array(hashes, dtype="S"), features=features)
        self._index(shard, hashes)

    def get(self, hashes: Sequence[str]) -> np.ndarray:
        """(hashes, width)."""
        wanted: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        for position, content_hash in enumerate(hashes):
            shard, row = self._place[content_hash]
            wanted[shard].append((position, row))
        positions, parts = [], []
        for shard, places in wanted.items():
            with np.load(shard) as arrays:
                parts.append(arrays["features"][[row for _, row in places]])
            positions += [position for position, _ in places]
        return np.concatenate(parts)[np.argsort(positions)]

    def _index(self, shard: Path, hashes: Sequence[str]) -> None:
        self._place.update((content_hash, (shard, row)) for row, content_hash in enumerate(hashes))
