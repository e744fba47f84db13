"""SigLIP's extraction, decoding included, in float32 and with `fast`, against plain transformers."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from extraction import compared, our_way, repeated
from measuring import Comparison, Timed, in_turns, timed
from PIL import Image

from pipeline.core.parallel import batched
from pipeline.core.settings.data import SIGLIP, ExtractSettings
from pipeline.data.images.files import find_images

PLAIN_BATCH, PLAIN_IMAGES = 32, 64
# Our time holds the seconds of making the graph, and the plain one none for loading, so ours is given more images.
IMAGES = {False: 192, True: 1024}


def plain_way(paths: list[Path]) -> Timed:
    """Serial Pillow and the model's own image processor, in its Pillow form, and float32 on all cores."""
    import torch
    from transformers import AutoImageProcessor, SiglipVisionModel

    processor = AutoImageProcessor.from_pretrained(SIGLIP, backend="pil")
    network = SiglipVisionModel.from_pretrained(SIGLIP)

    @torch.inference_mode()
    def work() -> np.ndarray:
        batches = ([Image.open(path).convert("RGB") for path in x] for x in batched(paths, PLAIN_BATCH))
        return torch.cat([network(**processor(x, return_tensors="pt")).pooler_output for x in batches]).numpy()

    return timed(work, len(paths))


def compare(photos: Path) -> Iterator[Comparison]:
    paths = list(itertools.islice(find_images([photos]), IMAGES[True]))
    ways = (partial(repeated, our_way, paths[: IMAGES[x]], ExtractSettings(backbone=SIGLIP, fast=x)) for x in IMAGES)
    plain, *timings = in_turns(1, partial(repeated, plain_way, paths[:PLAIN_IMAGES]), *ways)
    for fast, ours in zip(IMAGES, timings, strict=True):
        yield compared(f"SigLIP, {'fast' if fast else 'float32'}", plain, ours, fast)
