"""Take photos' features from a cache where it has them, and encode the others."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.core.parallel import batched
from pipeline.core.storage.digests import file_digest
from pipeline.data.images.decoding import InMemory
from pipeline.encoders.features.store import FeatureStore
from pipeline.runtime.extractor import Encoded, Extractor

log = logging.getLogger(__name__)

FILES_AT_ONCE = 256


class CachedExtractor:
    """An extractor that looks in a store first. With `adds`, the files that it encodes are added to the store.

    The store only saves time, so photos are encoded all the same when it cannot be read or written.
    """

    def __init__(self, extractor: Extractor, store: FeatureStore, adds: bool) -> None:
        self._extractor, self._store, self._adds = extractor, store, adds

    def encode(self, images: Iterable[Path | InMemory]) -> Iterator[Encoded]:
        """Yield batches in the order of `images`."""
        runs: Iterator[tuple[bool, Any]] = itertools.groupby(images, lambda image: isinstance(image, Path))
        for are_files, run in runs:
            if are_files:
                yield from map(self._encode_files, batched(run, FILES_AT_ONCE))
            else:  # pictures in memory are large, so they are not gathered
                yield from self._extractor.encode(run)

    def _encode_files(self, paths: Sequence[Path]) -> Encoded:
        features = self._stored_features(paths)
        batches = list(self._extractor.encode([path for path in paths if path not in features]))
        for batch in batches:
            features.update(zip(batch.images, batch.features, strict=True))
        self._add({name: row for batch in batches for name, row in zip(batch.hashes, batch.features, strict=True)})
        readable = [path for path in paths if path in features]
        failures = [failure for batch in batches for failure in batch.failures]
        cut = [path for batch in batches for path in batch.cut]
        return Encoded(readable, [], np.array([features[path] for path in readable]), failures, cut)

    def _stored_features(self, paths: Sequence[Path]) -> dict[Path, np.ndarray]:
        hashes = {path: hash_if_readable(path) for path in paths}
        stored = {path: content_hash for path, content_hash in hashes.items() if content_hash in self._store}
        if stored:
            with contextlib.suppress(CzslError):  # the cache has been deleted meanwhile
                return dict(zip(stored, self._store.get(list(stored.values())), strict=True))
        return {}

    def _add(self, features: dict[str, np.ndarray]) -> None:
        try:
            if self._adds:
                self._store.add(features)
        except OSError as error:
            self._adds = False
            log.warning("The features cannot be kept in %s: %s.", self._store.folder, error.strerror)


def hash_if_readable(photo: Path | InMemory) -> str:
    """Return the file's SHA-256, or nothing for a picture in memory and for a file that decoding will report."""
    with contextlib.suppress(OSError, ValueError):
        return file_digest(photo) if isinstance(photo, Path) and photo.is_file() else ""
    return ""
