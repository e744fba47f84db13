"""Repeated shots: crops, mirror images and bursts, which the features find and a perceptual hash does not."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from pipeline.datasets.manifest import Row
from pipeline.features.cache import FeatureCache
from pipeline.models.moments import Standardise
from pipeline.sources.copies import Link, close_pairs, swallows_pairs

# The least cosine of standardised features. The later ones serve photos that are all much alike.
LIKENESSES = (0.8, 0.9, 0.95)
# A change of light moves the foreground's colour by up to this, and another dye by more.
SHOT_COLOUR = 16
# Wider features are projected at random, which moves such a cosine by about 0.02.
WIDTH = 256


def repeated_shots(
    cache: FeatureCache, rows: Sequence[Row], marks: np.ndarray, apart: int, known: Sequence[Link] = ()
) -> tuple[list[Link], bool]:
    """Links among the cache's `rows`, whose `marks`, (rows, any), must differ by at most `apart`.

    It also says whether they are all of them, and not just the closest. `known` are links that are there already.
    """

    def blocks() -> Iterator[torch.Tensor]:
        return map(torch.from_numpy, cache.blocks(cache.spec.arrays))

    standardise = Standardise(width := sum(cache.spec.widths_of(cache.spec.arrays)))
    standardise.fit(blocks())
    axes = torch.linalg.qr(torch.randn(width, min(width, WIDTH), generator=torch.Generator().manual_seed(0))).Q
    vectors = np.concatenate([normalize(standardise(block) @ axes).numpy() for block in blocks()])
    for least in LIKENESSES:
        links = [(rows[x].sha256, rows[y].sha256) for x, y in close_pairs(vectors, least, marks, apart)]
        if not swallows_pairs(rows, [*known, *links]):
            return links, least == LIKENESSES[0]
    return [], False
