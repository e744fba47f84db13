"""Images to features, as a stream: memory does not grow with the number of images."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.datasets.images import IS_CUT, BadImageError, InMemory, decode, framed, least_side_for, read_bytes
from pipeline.features.network import Network, graph_network
from pipeline.features.spec import INT8, FeatureSpec
from pipeline.graphs.graph import Graph
from pipeline.hardware import is_cpu
from pipeline.parallel import batched, ordered_map, usable_cores

if TYPE_CHECKING:
    from torch import nn

# On a CPU, a batch whose activations stay in the processor's cache beats a large one.
CPU_BATCH_PIXELS = 4 * 224 * 224
ACCELERATOR_BATCH = 64
MAX_THREADS = 32


@dataclass(frozen=True)
class Encoded:
    """A batch: the images that could be read, with their hashes and features (images, width), and the failures.

    `cut` are those of the images whose files lack their ends.
    """

    images: list[Path]
    hashes: list[str]
    features: np.ndarray
    failures: list[tuple[Path, str]]
    cut: list[Path] = field(default_factory=list)


class FeatureExtractor:
    """On a CPU each core decodes and encodes its own small batches, so that neither waits for the other.

    On an accelerator the cores decode ahead while it encodes. `graph` is the backbone's. Given that alone, it runs on
    the CPU and imports no torch. A graph that also scores pairs takes at most `most_images` at once.
    """

    def __init__(
        self,
        backbone: "nn.Module | None",
        spec: FeatureSpec,
        device_name: str,
        graph: Graph | None = None,
        most_images: int | None = None,
    ) -> None:
        self._frame, self._least_side = spec.frame, least_side_for(spec)
        self._on_cpu = backbone is None or is_cpu(str(device_name)) or spec.precision == INT8
        size = max(1, CPU_BATCH_PIXELS // spec.crop**2)
        self._batch_size = min(size, most_images or size) if self._on_cpu else ACCELERATOR_BATCH
        if backbone is None and graph:
            self._network = graph_network(graph)
        else:
            assert backbone is not None
            self._network = self._from_torch(backbone, spec, str(device_name), graph)

    def _from_torch(self, backbone: "nn.Module", spec: FeatureSpec, device: str, graph: Graph | None) -> Network:
        from pipeline.devices import choose_device
        from pipeline.features.runtimes import cpu_network, torch_network

        if self._on_cpu:
            return cpu_network(backbone, spec.crop, spec.precision, graph)
        return torch_network(backbone, choose_device(device), spec.precision)

    def encode(self, images: Iterable[Path | InMemory]) -> Iterator[Encoded]:
        """Batches, in the order of `images`."""
        batches, threads = batched(images, self._batch_size), min(usable_cores(), MAX_THREADS)
        if self._on_cpu:
            return ordered_map(lambda batch: self._run(*self._decode(batch)), batches, threads)
        return (self._run(*decoded) for decoded in ordered_map(self._decode, batches, threads))

    def _decode(self, images: list[Path | InMemory]) -> tuple[Encoded, list[np.ndarray]]:
        batch, pixels = Encoded([], [], np.empty((0, 0), np.float32), []), []
        for image in images:
            path, content = (image, None) if isinstance(image, Path) else image
            try:
                content = read_bytes(path) if content is None else content
                pixels.append(framed(picture := decode(content, self._least_side), *self._frame))
            except BadImageError as error:
                batch.failures.append((path, str(error)))
            else:
                batch.images.append(path)
                batch.cut.extend([path] * (IS_CUT in picture.info))
                batch.hashes.append(hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else "")
        return batch, pixels

    def _run(self, batch: Encoded, pixels: list[np.ndarray]) -> Encoded:
        return replace(batch, features=self._network(np.stack(pixels))) if pixels else batch
