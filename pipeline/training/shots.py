"""Find repeated shots: crops, mirror images and bursts, which features reveal and a perceptual hash does not."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from pipeline.data.listing import Listing
from pipeline.data.manifest import Manifest, Row
from pipeline.data.splits.copies import Link, close_pairs, duplicates_cover_whole_pairs, group_names
from pipeline.data.splits.lookalikes import Lookalikes, find_lookalikes
from pipeline.data.splits.shots import Blocks
from pipeline.encoders.features.cache import FeatureCache, open_cache
from pipeline.models.moments import Standardise
from pipeline.training.dataset import Dataset

# Two photos are shots of one product if the cosine of their standardised features reaches a row's first value. Its
# second is enough if they stand out: if their distance is at most `STANDING_OUT` of that to their `CROWD`-th
# neighbours. Each later row is stricter, and is tried when the one before would join all photos of too many pairs.
LIKENESSES = ((0.8, 0.6), (0.8, 0.8), (0.9, 0.9), (0.95, 0.95))
STANDING_OUT, CROWD = 0.6, 10
# A change of light moves the foreground's colour by up to this, and another dye by more.
SHOT_COLOUR = 16
# Wider features are projected at random, which moves such a cosine by about 0.02.
WIDTH = 256


def held_out_groups(data: Dataset) -> list[str]:
    """Return a name for each row, which it shares with its product and with its repeated shots of the same pair."""
    manifest = data.manifest
    shots, _ = repeated_shots(open_cache(data.features, manifest), manifest.rows, manifest.pairs[:, None], 0)
    return group_names(manifest.rows, shots)


def repeated_shots(
    cache: FeatureCache, rows: Sequence[Row], marks: np.ndarray, tolerance: int, known: Sequence[Link] = ()
) -> tuple[list[Link], bool]:
    """Return the links between repeated shots, and whether those are all of them and not just the closest.

    The `marks`, (rows, any), of two shots differ by at most `tolerance`. `known` are links that were found before.
    """
    arrays = cache.spec.arrays
    width = sum(cache.spec.widths_of(arrays))
    standardise = Standardise(width)
    standardise.fit(map(torch.from_numpy, cache.blocks(arrays)))
    axes = torch.linalg.qr(torch.randn(width, min(width, WIDTH), generator=torch.Generator().manual_seed(0))).Q
    blocks = map(torch.from_numpy, cache.blocks(arrays))
    vectors = np.concatenate([normalize(standardise(block) @ axes).numpy() for block in blocks])
    for enough, least in LIKENESSES:
        pairs = close_pairs(vectors, partial(_are_shots, enough=enough, least=least), marks, tolerance)
        links = [(rows[first].sha256, rows[second].sha256) for first, second in pairs]
        if not duplicates_cover_whole_pairs(rows, [*known, *links]):
            return links, enough == LIKENESSES[0][0]
    return [], False


def _are_shots(cosines: np.ndarray, enough: float, least: float) -> np.ndarray:
    if least == enough or len(cosines) <= 2 * CROWD:
        return cosines >= enough
    crowd_cosines = np.partition(cosines, -CROWD - 1, axis=1)[:, -CROWD - 1]
    needed = (1 - STANDING_OUT * (1 - crowd_cosines)).clip(least, enough)
    return (cosines >= needed) & (cosines >= needed[:, None])


def lookalikes_in(listing: Listing, data: Dataset) -> tuple[Lookalikes, list[str]]:
    """Return the copies and repeated shots among the listing's photos, and what to tell the user of them."""
    rows, notes = data.manifest.rows, []
    found = find_lookalikes(rows, listing.signatures, listing.copies, _features_of(data.features), LIKENESSES)
    has_all_shots = found.likeness is not None and found.likeness.enough == LIKENESSES[0][0]
    if not found.tells_copies or not (has_all_shots or listing.group_column):
        notes.append(
            "In many combinations the photos are all much alike, and cannot be held out together. If they show one "
            "product, they flatter the figures: label other products too."
        )
    if joined := len(set(group_names(rows))) - len(set(found.groups)):
        notes.append(f"Near copies and repeated shots, which were held out with their originals: {joined:,}.")
    return found, notes


def _features_of(path: Path, manifest: Manifest | None = None) -> Blocks:
    cache = open_cache(path, manifest)
    return partial(cache.blocks, cache.spec.arrays)
