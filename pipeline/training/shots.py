"""Find the photos of a dataset that must be held out together: products, near copies and repeated shots."""

from functools import partial
from pathlib import Path

from pipeline.data.listing import Listing
from pipeline.data.manifest import Manifest
from pipeline.data.splits.copies import group_names
from pipeline.data.splits.lookalikes import Lookalikes, find_lookalikes
from pipeline.data.splits.shots import LIKENESSES, Blocks, ShotSpace, repeated_shots
from pipeline.encoders.features.cache import open_cache
from pipeline.training.dataset import Dataset


def held_out_groups(data: Dataset) -> list[str]:
    """Return a name for each row, which it shares with its product and with its repeated shots of the same pair."""
    manifest, features = data.manifest, _features_of(data.features, data.manifest)
    vectors = ShotSpace.of(features).vectors(features)
    shots, _ = repeated_shots(vectors, manifest.rows, manifest.pairs[:, None], 0, likenesses=LIKENESSES)
    return group_names(manifest.rows, shots)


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
