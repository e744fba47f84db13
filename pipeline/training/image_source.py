"""Pixels for end-to-end training, decoded on threads while the network runs."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pipeline.datasets.images import BadImageError, decode, framed, read_bytes
from pipeline.datasets.manifest import Manifest
from pipeline.errors import CzslError
from pipeline.features.spec import FeatureSpec
from pipeline.parallel import ordered_map, usable_cores

MAX_THREADS = 16
WIDEST_RATIO = 4 / 3


def augmented(image: Image.Image, crop: int, least_area: float, generator: np.random.Generator) -> np.ndarray:
    """A random resized crop and a horizontal flip, and no colour jitter, which destroys states. (crop, crop, 3).

    The area is a share of the picture's largest square, which is what scoring looks at.
    """
    side = min(image.size) * math.sqrt(generator.uniform(least_area, 1))
    stretch = WIDEST_RATIO ** generator.uniform(-0.5, 0.5)
    width, height = min(side * stretch, image.width), min(side / stretch, image.height)
    left, top = generator.uniform(0, image.width - width), generator.uniform(0, image.height - height)
    box = (left, top, min(left + width, image.width), min(top + height, image.height))
    pixels = np.asarray(image.resize((crop, crop), Image.Resampling.BILINEAR, box=box))
    return pixels[:, ::-1] if generator.random() < 0.5 else pixels


class ImageSource:
    """Its inputs are uint8 (rows, crop, crop, 3). An image's augmentation depends on the seed and its row alone."""

    def __init__(
        self, manifest: Manifest, spec: FeatureSpec, least_area: float, scoring_batch: int, device: torch.device
    ) -> None:
        self._manifest, self._spec, self._least_area = manifest, spec, least_area
        self.scoring_batch, self.device = scoring_batch, device

    def inputs(self, batches: Iterable[np.ndarray], augment: int | None = None) -> Iterator[Tensor]:
        def load(rows: np.ndarray) -> Tensor:
            pixels = torch.from_numpy(np.stack([self._pixels(row, augment) for row in rows.tolist()]))
            return pixels.pin_memory() if on_cuda else pixels

        on_cuda = self.device.type == "cuda"
        loaded = ordered_map(load, batches, min(usable_cores(), MAX_THREADS))
        return (pixels.to(self.device, non_blocking=on_cuda) for pixels in loaded)

    def _pixels(self, row: int, augment: int | None) -> np.ndarray:
        path = self._manifest.path_of(self._manifest.rows[row])
        try:
            image = decode(read_bytes(path))
        except BadImageError as error:
            raise CzslError(f"{path} is now {error}. Restore it, and run `dvc repro` again.") from error
        if augment is None:
            return framed(image, *self._spec.frame)
        if self._spec.framing != "crop":  # crops are taken from the square that scoring sees
            image = Image.fromarray(framed(image, 0, 2 * self._spec.crop, self._spec.framing))
        return augmented(image, self._spec.crop, self._least_area, np.random.default_rng([augment, row]))
