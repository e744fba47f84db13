"""Turn whatever a caller gives as images into batches of their features."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from pipeline.core.errors import CzslError, some_of
from pipeline.core.storage.paths import expanded
from pipeline.data.images.decoding import InMemory
from pipeline.data.images.files import PASSED_OVER, find_images
from pipeline.runtime.extractor import Extractor

log = logging.getLogger(__name__)

# It is called with a file that cannot be read, and the cause.
OnError = Callable[[Path, str], None]
OneImage = str | Path | bytes | Image.Image
Images = OneImage | Iterable[OneImage]
Batch = TypeVar("Batch")


def refuse(path: Path, cause: str) -> None:
    raise CzslError(f"{path}: {cause}. Mend or remove it.")


def warn(path: Path | str, cause: str) -> None:
    log.warning("%s is not tagged: %s.", path, cause)


class NothingTaggedCheck:
    """Follows one call of `predict`, so that it ends in an error if it was given something and tagged nothing."""

    def __init__(self, on_error: OnError) -> None:
        self._on_error = on_error
        self._problem: str | None = None
        self._has_failures = False

    def noted(self, given: Images) -> Iterator[OneImage]:
        """Yield what was given, and note the first path, to name it if no image is found."""
        for item in _one_by_one(given):
            if self._problem is None and isinstance(item, str | os.PathLike):
                self._problem = f"There is no image under {os.fspath(item)}. Check the path."
            yield item

    def on_error(self, path: Path, cause: str) -> None:
        if not self._has_failures:
            self._has_failures = True
            self._problem = f"No image could be tagged. The first is {path}: {cause}. Check the path and the file."
        self._on_error(path, cause)

    def counted(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the batches. If there are none, raise, unless the caller's own `on_error` has been told why."""
        has_tags = False
        for batch in batches:
            has_tags = True
            yield batch
        caller_was_told = self._has_failures and self._on_error is not warn
        if self._problem and not (has_tags or caller_was_told):
            raise CzslError(self._problem)


def _one_by_one(images: Images) -> Iterable[OneImage]:
    is_one = isinstance(images, str | bytes | bytearray | memoryview) or not isinstance(images, Iterable)
    is_table = hasattr(images, "columns")  # a DataFrame would give its columns' names
    return [images] if is_one or is_table else images  # type: ignore[list-item, return-value]


def each_image(images: Images) -> Iterator[Path | InMemory]:
    for number, image in enumerate(_one_by_one(images)):
        if isinstance(image, str | os.PathLike):
            others: list[Path] = []
            yield from find_images([expanded(image)], others.append)
            if others:
                log.warning("%s (%s): %s", PASSED_OVER, f"{len(others):,}", some_of(list(map(str, others))))
        else:
            yield _in_memory(image, number)


def one_image_each(images: Images) -> Iterator[Path | InMemory]:
    """Yield exactly one image for each item, or else the images of a lone folder."""
    if isinstance(images, str | os.PathLike) and expanded(images).is_dir():
        found = list(each_image(images))
        if not found:
            raise CzslError(f"There is no image under {os.fspath(images)}. Check the path.")
        yield from found
        return
    for number, image in enumerate(_one_by_one(images)):
        if not isinstance(image, str | os.PathLike):
            yield _in_memory(image, number)
        elif expanded(image).is_dir():
            raise CzslError(f"{image} is a folder, and each item gets one row. List its photos, or give it alone.")
        else:
            yield expanded(image)


def _in_memory(image: object, number: int) -> InMemory:
    name = Path(f"<image {number}>")
    if isinstance(image, bytes | bytearray | memoryview):
        return InMemory(name, bytes(image))
    if not isinstance(image, Image.Image):
        raise CzslError(f"A {type(image).__name__} cannot be tagged. Give paths, PIL images or an image file's bytes.")
    with contextlib.suppress(OSError, ValueError):  # decoding reports it
        image = image.copy()  # now, since threads decode later and the caller may close or change it
    return InMemory(name, image)


def feature_batches(
    extractor: Extractor, images: Iterable[Path | InMemory], most_images: int, on_error: OnError
) -> Iterator[tuple[list[Path], np.ndarray]]:
    """Yield some readable images' names at a time, with their features, (images, all arrays)."""
    for batch in extractor.encode(images):
        for path, cause in batch.failures:
            on_error(path, cause)
        for path in batch.cut:
            log.warning("%s lacks its last bytes, and is tagged from the rest.", path)
        for start in range(0, len(batch.images), most_images):
            yield batch.images[start : start + most_images], batch.features[start : start + most_images]
