"""Fill a feature cache, encoding only the pictures that the store lacks."""

import logging
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.distributed import SINGLE_PROCESS, ProcessGroup
from pipeline.core.errors import CzslError
from pipeline.core.hardware import is_cpu
from pipeline.core.parallel import batched
from pipeline.core.progress import progress_bar
from pipeline.core.wording import extract_setting
from pipeline.data.manifest import Pictures
from pipeline.encoders.features.cache import BLOCK_ROWS, FeatureCache, write_cache
from pipeline.encoders.features.kept import cached_graph
from pipeline.encoders.features.store import FeatureStore, save_graph, stored_graph
from pipeline.encoders.loading import pretrained_encoder
from pipeline.runtime.extractor import Encoded, FeatureExtractor, graph_network
from pipeline.runtime.spec import INT8, FeatureSpec

log = logging.getLogger(__name__)

# A killed run loses one unsaved shard at most.
SHARD_ROWS, SHARD_BYTES = 1024, 1 << 27
SHARD_SECONDS = 10.0


def extract_features(
    manifest: Pictures, spec: FeatureSpec, store: FeatureStore, path: Path, base: Path, device: str, stamp: Any = None
) -> None:
    """Write the cache to `path`. A relative path to the weights starts at `base`."""
    fill_store(manifest, spec, store, partial(pretrained_encoder, spec, base), device)
    blocks = map(store.get, batched((row.sha256 for row in manifest.rows), BLOCK_ROWS))
    write_cache(path, manifest, spec, blocks, stamp, stored_graph(store.folder) if spec.precision == INT8 else None)


def fill_store(
    manifest: Pictures,
    spec: FeatureSpec,
    store: FeatureStore,
    load_encoder: Callable[[], Any],
    device: str,
    group: ProcessGroup = SINGLE_PROCESS,
) -> None:
    """Encode this process's share of the pictures that the store lacks. torch is imported only if a graph won't do."""

    def missing() -> Iterator[Path]:
        rows = store.lacking(manifest.rows)
        return (manifest.path_of(row) for row in rows if zlib.crc32(row.sha256.encode()) % group.size == group.rank)

    count = sum(1 for _ in missing())
    log.info("%s of %s images to extract.", f"{count:,}", f"{manifest.count:,}")
    if count:
        add_batches(store, spec_extractor(spec, store, load_encoder, device).encode(missing()), count)
        if changed := "".join(f"\n  {path}" for path in missing()):
            raise CzslError(
                "These images changed or went missing since the manifest was made. Run `dvc repro` again: "
                f"the other features are kept.{changed}"
            )


def spec_extractor(
    spec: FeatureSpec, store: FeatureStore, load_encoder: Callable[[], Any], device: str
) -> FeatureExtractor:
    """Return the spec's extractor. On a CPU it runs the graph in the store's folder, and then needs no torch."""
    if spec.runs_as_graph(is_cpu(device)):
        graph = cached_graph(store.folder, spec, load_encoder)
        if graph:
            return FeatureExtractor(graph_network(graph), spec)
    from pipeline.encoders.features.networks import torch_extractor

    return torch_extractor(load_encoder(), spec, device)


def fill_store_from_cache(store: FeatureStore, cache: FeatureCache, manifest: Pictures) -> None:
    """Add the cache's features that the store lacks. The manifest may have gained pictures, or changed their order."""
    hashes = cache.content_hashes(manifest)
    if hashes is None:
        return
    if graph := cache.graph():  # int8 features belong with the graph that gave them
        stored = stored_graph(store.folder) or save_graph(store.folder, graph)
        if stored.checksum != graph.checksum:
            return
    if all(content_hash in store for content_hash in hashes):
        return
    for names, block in zip(batched(hashes, BLOCK_ROWS), cache.blocks(cache.spec.arrays), strict=True):
        store.add({name: row for name, row in zip(names, block, strict=True) if name not in store})


def add_batches(store: FeatureStore, batches: Iterable[Encoded], count: int) -> None:
    """Add the features of `count` pictures to the store as they come, a shard at a time."""
    unsaved: dict[str, np.ndarray] = {}
    saved_at = time.monotonic()
    with progress_bar("extract", count, "image") as bar:
        for batch in batches:
            if not np.isfinite(batch.features).all():
                remedy = f"Check {extract_setting('backbone')} and its weights."
                raise CzslError(f"The backbone gives features that are not finite. {remedy}")
            unsaved.update(zip(batch.hashes, batch.features, strict=True))
            is_full = len(unsaved) >= SHARD_ROWS or len(unsaved) * batch.features[:1].nbytes >= SHARD_BYTES
            if is_full or time.monotonic() - saved_at > SHARD_SECONDS:
                store.add(unsaved)
                unsaved, saved_at = {}, time.monotonic()
            bar.update(len(batch.images) + len(batch.failures))
    store.add(unsaved)
