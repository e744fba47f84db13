"""Images to features for tagging, in batches small enough for a score per pair."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.datasets.files import PASSED_OVER, find_images
from pipeline.datasets.images import InMemory
from pipeline.errors import CzslError, some_of
from pipeline.features.extractor import Encoded, FeatureExtractor
from pipeline.features.store import FeatureStore
from pipeline.parallel import batched
from pipeline.storage.digests import file_digest
from pipeline.tagging.tags import Images, OnError

log = logging.getLogger(__name__)

SCORES_AT_ONCE = 1 << 22
STORED_AT_ONCE = 64


def refuse(path: Path, cause: str) -> None:
    raise CzslError(f"{path}: {cause}. Mend or remove it.")


def each_image(images: Images) -> Iterator[Path | InMemory]:
    many = isinstance(images, Iterable) and not isinstance(images, str | bytes | bytearray | memoryview)
    for number, image in enumerate(images if many and not hasattr(images, "columns") else [images]):  # type: ignore[arg-type]
        if isinstance(image, str | os.PathLike):
            yield from find_images([Path(image)], (others := list[Path]()).append)
            if others:
                log.warning("%s (%s): %s", PASSED_OVER, f"{len(others):,}", some_of(list(map(str, others))))
        elif isinstance(image, bytes | bytearray | memoryview):
            yield InMemory(Path(f"<image {number}>"), bytes(image))
        elif isinstance(image, Image.Image):
            with contextlib.suppress(OSError, ValueError):  # decoding reports it
                image = image.copy()  # now, since threads decode later and the caller may close or change it
            yield InMemory(Path(f"<image {number}>"), image)
        else:
            raise CzslError(
                f"A {type(image).__name__} cannot be tagged. Give paths, PIL images or an image file's bytes."
            )


def feature_batches(
    extractor: FeatureExtractor,
    images: Iterable[Path | InMemory],
    pairs: int,
    on_error: OnError,
    store: FeatureStore | None = None,
) -> Iterator[tuple[list[Path], np.ndarray]]:
    """Some readable images' names, and their features, (images, all arrays). A `store` is read, and added to."""
    step = max(1, SCORES_AT_ONCE // pairs)
    for batch in extractor.encode(images) if store is None else _through(store, extractor, images):
        for path, cause in batch.failures:
            on_error(path, cause)
        for path in batch.cut:
            log.warning("%s lacks its last bytes, and is tagged from the rest.", path)
        for start in range(0, len(batch.images), step):
            yield batch.images[start : start + step], batch.features[start : start + step]


def _through(store: FeatureStore, extractor: FeatureExtractor, images: Iterable[Path | InMemory]) -> Iterator[Encoded]:
    for chunk in batched(images, STORED_AT_ONCE):
        hashes = {path: key for path in chunk if isinstance(path, Path) and (key := _hash_of(path)) and key in store}
        batches = list(extractor.encode(image for image in chunk if not isinstance(image, Path) or image not in hashes))
        if encoded := [batch for batch in batches if batch.images]:
            store.add([x for batch in encoded for x in batch.hashes], np.concatenate([x.features for x in encoded]))
        hashes |= {path: key for batch in encoded for path, key in zip(batch.images, batch.hashes, strict=True)}
        paths = [path for path in chunk if isinstance(path, Path) and path in hashes]
        features = store.get([hashes[path] for path in paths]) if paths else np.empty((0, 0))
        failures, cut = [x for batch in batches for x in batch.failures], [x for batch in batches for x in batch.cut]
        yield Encoded(paths, [], features, failures, cut)


def _hash_of(path: Path) -> str | None:
    """None for a file that decoding will report."""
    with contextlib.suppress(OSError, ValueError):
        return file_digest(path) if path.is_file() else None
    return None
