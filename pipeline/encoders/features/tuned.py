"""Encode photos with a tuned tower. From cached tokens, only the tuned blocks run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.devices import choose_device
from pipeline.core.parallel import batched, ordered_map, usable_cores
from pipeline.data.manifest import Manifest, Row
from pipeline.encoders.adapters import LastBlocks
from pipeline.encoders.base import stage_levels
from pipeline.encoders.features.cache import FeatureCache
from pipeline.encoders.features.networks import torch_network
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.graphs.int8_transformers import quantised
from pipeline.encoders.graphs.tracing import traced
from pipeline.encoders.tokens import TOKENS, block_count, token_shape
from pipeline.runtime.extractor import ACCELERATOR_BATCH, MAX_THREADS, Encoded, Network
from pipeline.runtime.graph import FEATURES, Graph
from pipeline.runtime.spec import INT8, STAGES, FeatureSpec

# The last blocks have few tokens, so a CPU's cache holds more photos of them than of a whole tower.
CPU_BATCH = 8


class TokenEncoder:
    """Gives the features of `spec`, whose `tower` differs from the frozen one only after `level`.

    It reads that level's `tokens`, and takes the arrays of earlier levels from the `frozen` features.
    """

    def __init__(
        self, tower: Any, spec: FeatureSpec, level: int, tokens: FeatureStore, frozen: FeatureCache, device: str
    ) -> None:
        self._tokens, self._frozen = tokens, frozen
        levels = stage_levels(block_count(spec) + 1)
        self._early_arrays = [name for name, own in zip(STAGES, levels, strict=True) if own < level]
        self._on_cpu = spec.precision == INT8 or choose_device(device).type == "cpu"
        self._network = _network(LastBlocks(tower, spec, level), spec, level, device)

    def encode(self, manifest: Manifest, hashes: set[str]) -> Iterator[Encoded]:
        """Yield the features of the manifest's pictures that have these hashes, each once."""
        batches = batched(self._early_features(manifest, set(hashes)), CPU_BATCH if self._on_cpu else ACCELERATOR_BATCH)
        loaded = ((batch, self._tokens.get([row.sha256 for row, _ in batch])) for batch in batches)
        if self._on_cpu:
            return ordered_map(self._run, loaded, min(usable_cores(), MAX_THREADS))
        return map(self._run, loaded)

    def _early_features(self, manifest: Manifest, pending: set[str]) -> Iterator[tuple[Row, np.ndarray]]:
        early = (features for block in self._frozen.blocks(self._early_arrays) for features in block)
        for row, features in zip(manifest.rows, early, strict=True):
            if row.sha256 in pending:
                pending.remove(row.sha256)
                yield row, features

    def _run(self, loaded: tuple[list[tuple[Row, np.ndarray]], np.ndarray]) -> Encoded:
        batch, tokens = loaded
        rows, early = zip(*batch, strict=True)
        features = np.concatenate([early, self._network(tokens.astype(np.float32))], axis=1)
        return Encoded([Path(row.image) for row in rows], [row.sha256 for row in rows], features, [])


def _network(blocks: LastBlocks, spec: FeatureSpec, level: int, device: str) -> Network:
    """Return the blocks at the spec's precision, which is the one that the exported tower will run at."""
    if spec.precision != INT8:
        return torch_network(blocks, choose_device(device), spec.precision)
    example = np.zeros((2, token_shape(spec, level).packed_width), np.float32)
    run = Graph(quantised(traced(blocks, TOKENS, example, [FEATURES]))).runner(TOKENS, [FEATURES])
    return lambda tokens: run(tokens)[0]
