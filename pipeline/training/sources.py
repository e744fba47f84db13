"""Where a loop gets its inputs. The loops are the same whatever the source."""

import itertools
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pipeline.core.devices import to_device
from pipeline.core.storage.atomic import writing_to
from pipeline.data.manifest import Manifest
from pipeline.encoders.features.store import FeatureStore
from pipeline.models.base import Batch, Passes


class Source(Protocol):
    device: torch.device
    # How many inputs to score at once.
    scoring_batch: int

    def inputs(self, batches: Iterable[np.ndarray], augment_seeds: Iterable[int] | None = None) -> Iterator[Tensor]:
        """Yield what the model reads for each batch of manifest rows. A seed for each batch switches augmentation on.

        A source may read ahead, so give it all the batches that are known.
        """


class CachedSource:
    """Features that are held on the device. If they are those of only some rows, `rows` lists these in order."""

    scoring_batch = 512

    def __init__(self, features: np.ndarray | Tensor, device: torch.device, rows: np.ndarray | None = None) -> None:
        self.device, self._rows = device, rows
        self._features = torch.as_tensor(features).to(device)

    def inputs(self, batches: Iterable[np.ndarray], augment_seeds: Iterable[int] | None = None) -> Iterator[Tensor]:
        places = batches if self._rows is None else map(self._rows.searchsorted, batches)
        return (self._features.index_select(0, to_device(rows, self.device)) for rows in places)


class DiskSource:
    """Features too large for memory. HDF5 reads a whole chunk for one row, so they are copied to a plain file first.

    The file has no name, and goes when the process does.
    """

    scoring_batch = 512

    def __init__(self, blocks: Iterable[np.ndarray], folder: Path, device: torch.device) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.device, self._file = device, tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with writing_to(folder):
            for block in blocks:
                self._file.write(block.tobytes())
                self._row_bytes = block[0].nbytes
            self._file.flush()

    def inputs(self, batches: Iterable[np.ndarray], augment_seeds: Iterable[int] | None = None) -> Iterator[Tensor]:
        for rows in batches:
            content = bytearray().join(map(self._read_row, rows.tolist()))
            yield to_device(torch.frombuffer(content, dtype=torch.float32).view(len(rows), -1), self.device)

    def _read_row(self, row: int) -> bytes:
        self._file.seek(row * self._row_bytes)
        return self._file.read(self._row_bytes)


class TokenSource:
    """Packed tokens, read from their store a batch at a time. They follow what `pooled` gives, if that is a source."""

    scoring_batch = 64

    def __init__(
        self, store: FeatureStore, manifest: Manifest, device: torch.device, pooled: Source | None = None
    ) -> None:
        self.device, self._store, self._rows, self._pooled = device, store, manifest.rows, pooled

    def inputs(self, batches: Iterable[np.ndarray], augment_seeds: Iterable[int] | None = None) -> Iterator[Tensor]:
        for rows in batches:
            hashes = [self._rows[row].sha256 for row in rows.tolist()]
            tokens = to_device(self._store.get(hashes), self.device).float()
            yield torch.cat([*self._pooled.inputs([rows]), tokens], dim=1) if self._pooled else tokens


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def scoring_inputs(source: Source, rows: np.ndarray) -> Iterator[Tensor]:
    return source.inputs(in_batches(rows, source.scoring_batch))


def labelled_batch(inputs: Tensor, manifest: Manifest, rows: np.ndarray, epoch: int = 0) -> Batch:
    states, objects = to_device(np.stack(divmod(manifest.pairs[rows], len(manifest.objects))), inputs.device)
    return Batch(inputs, states, objects, epoch)


def passes_over(source: Source, manifest: Manifest, rows: np.ndarray) -> Passes:
    batches = in_batches(rows, source.scoring_batch)
    return lambda: map(labelled_batch, source.inputs(batches), itertools.repeat(manifest), batches)
