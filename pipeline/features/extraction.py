"""Fill a feature cache, encoding only the pictures that the store lacks."""

import logging
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.datasets.manifest import Pictures, Row
from pipeline.errors import CzslError
from pipeline.features.cache import BLOCK_ROWS, write_cache
from pipeline.features.recipe import Recipe
from pipeline.features.store import FeatureStore
from pipeline.parallel import batched
from pipeline.progress import progress_bar
from pipeline.team import ALONE, Team

if TYPE_CHECKING:
    from pipeline.features.encoder import Encoder

log = logging.getLogger(__name__)

# A killed run loses one unsaved shard at most.
SHARD_ROWS = 1024
SHARD_SECONDS = 10.0


def extract_features(
    manifest: Pictures,
    recipe: Recipe,
    make_encoder: Callable[[], "Encoder"],
    stores: Path,
    path: Path,
    team: Team = ALONE,
) -> None:
    """Write the cache to `path`. The encoder is made only if there are new pictures.

    A team parts the new pictures between its processes, who must all see the folder `stores`.
    """
    folder = stores / recipe.digest[:24]
    store = FeatureStore(folder)

    def rank_of(row: Row) -> int:
        return zlib.crc32(row.sha256.encode()) % team.size

    def own() -> Iterable[Path]:
        return (manifest.path_of(row) for row in store.lacking(manifest.rows) if rank_of(row) == team.rank)

    if new := Counter(map(rank_of, store.lacking(manifest.rows))):
        team.require_started()
    log.info("%s: %s of %s images to extract.", path.stem, f"{new.total():,}", f"{manifest.count:,}")
    if new[team.rank]:
        _encode_into(store, make_encoder(), own(), new[team.rank])
        if changed := "".join(f"\n  {path}" for path in own()):
            raise CzslError(
                "These images changed or went missing since the manifest was made. Run `dvc repro` again: "
                f"the other features are kept.{changed}"
            )
    team.wait()
    if not team.leads:
        return
    if new and team.size > 1:
        store = FeatureStore(folder)
        if any(store.lacking(manifest.rows)):
            raise CzslError(f"{folder} lacks the other machines' features. Put the workspace on a shared file system.")
    write_cache(path, manifest, recipe, map(store.get, batched((row.sha256 for row in manifest.rows), BLOCK_ROWS)))


def _encode_into(store: FeatureStore, encoder: "Encoder", paths: Iterable[Path], count: int) -> None:
    hashes: list[str] = []
    features: list[np.ndarray] = []
    saved_at = time.monotonic()
    with progress_bar("extract", count, "image") as bar:
        for batch in encoder.encode(paths):
            if batch.paths:
                if not np.isfinite(batch.features).all():
                    raise CzslError("The backbone gives features that are not finite. Check extract.weights.")
                hashes += batch.hashes
                features.append(batch.features)
            if hashes and (len(hashes) >= SHARD_ROWS or time.monotonic() - saved_at > SHARD_SECONDS):
                store.add(hashes, np.concatenate(features))
                hashes, features, saved_at = [], [], time.monotonic()
            bar.update(len(batch.paths) + len(batch.failures))
    if hashes:
        store.add(hashes, np.concatenate(features))
