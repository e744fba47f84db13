"""Images to features for tagging, in batches small enough for a score per pair."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pipeline.datasets.images import InMemory, find_images
from pipeline.errors import CzslError
from pipeline.features.extractor import FeatureExtractor
from pipeline.tagging.tags import Images, OnError

SCORES_AT_ONCE = 1 << 22


def refuse(path: Path, cause: str) -> None:
    raise CzslError(f"{path}: {cause}. Mend or remove it.")


def each_image(images: Images) -> Iterator[Path | InMemory]:
    many = isinstance(images, Iterable) and not isinstance(images, str | bytes | bytearray | memoryview)
    for number, image in enumerate(images if many and not hasattr(images, "columns") else [images]):  # type: ignore[arg-type]
        if isinstance(image, str | os.PathLike):
            yield from find_images([Path(image)])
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
    extractor: FeatureExtractor, images: Images, columns: np.ndarray, pairs: int, on_error: OnError
) -> Iterator[tuple[list[Path], Tensor]]:
    """Some readable images' names, and their features, (images, columns)."""
    step = max(1, SCORES_AT_ONCE // pairs)
    for batch in extractor.encode(each_image(images)):
        for path, cause in batch.failures:
            on_error(path, cause)
        for start in range(0, len(batch.images), step):
            yield batch.images[start : start + step], torch.from_numpy(batch.features[start : start + step, columns])
