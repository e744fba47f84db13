"""Image files to features, as a stream: memory does not grow with the number of files."""

import copy
import hashlib
import io
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from pipeline.datasets.images import BadImageError, centre_crop, decode, read_bytes
from pipeline.errors import first_line
from pipeline.parallel import batched, ordered_map, usable_cores

log = logging.getLogger(__name__)

Network = Callable[[np.ndarray], np.ndarray]
# On a CPU, a batch whose activations stay in the processor's cache beats a large one.
CPU_BATCH_PIXELS = 4 * 224 * 224
ACCELERATOR_BATCH = 64
MAX_THREADS = 32


@dataclass(frozen=True)
class Encoded:
    """A batch: the files that could be read, with their content hashes and features (files, width), and the rest."""

    paths: list[Path]
    hashes: list[str]
    features: np.ndarray
    failures: list[tuple[Path, str]]


class Encoder:
    """On a CPU each core decodes and encodes its own small batches, so that neither waits for the other.

    On an accelerator the cores decode ahead while it encodes.
    """

    def __init__(self, backbone: nn.Module, resize: int, crop: int, device: torch.device) -> None:
        self._resize, self._crop = resize, crop
        self._on_cpu = device.type == "cpu"
        self._batch_size = max(1, CPU_BATCH_PIXELS // crop**2) if self._on_cpu else ACCELERATOR_BATCH
        self._network = _cpu_network(backbone, crop) if self._on_cpu else torch_network(backbone, device)

    def encode(self, paths: Iterable[Path]) -> Iterator[Encoded]:
        """Batches, in the order of `paths`."""
        batches, threads = batched(paths, self._batch_size), min(usable_cores(), MAX_THREADS)
        if self._on_cpu:
            return ordered_map(lambda batch: self._run(*self._decode(batch)), batches, threads)
        return (self._run(*decoded) for decoded in ordered_map(self._decode, batches, threads))

    def _decode(self, paths: list[Path]) -> tuple[Encoded, list[np.ndarray]]:
        batch, pixels = Encoded([], [], np.empty((0, 0), np.float32), []), []
        for path in paths:
            try:
                content = read_bytes(path)
                pixels.append(centre_crop(decode(content), self._resize, self._crop))
            except BadImageError as error:
                batch.failures.append((path, str(error)))
            else:
                batch.paths.append(path)
                batch.hashes.append(hashlib.sha256(content).hexdigest())
        return batch, pixels

    def _run(self, batch: Encoded, pixels: list[np.ndarray]) -> Encoded:
        return Encoded(batch.paths, batch.hashes, self._network(np.stack(pixels)), batch.failures) if pixels else batch


def torch_network(backbone: nn.Module, device: torch.device) -> Network:
    module = copy.deepcopy(backbone).eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def run(pixels: np.ndarray) -> np.ndarray:
        # cuDNN would otherwise round to TF32, and the cache says float32.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            features: np.ndarray = module(torch.from_numpy(pixels).to(device)).cpu().numpy()
        return features

    return run


def onnx_network(backbone: nn.Module, crop: int) -> Network:
    """ONNX Runtime folds BatchNorm and fuses ReLU and the residual sums into blocked convolutions."""
    import onnxruntime

    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the tracing exporter is deprecated, and several times faster
        torch.onnx.export(
            backbone.eval(),
            (torch.zeros(1, crop, crop, 3, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            input_names=["pixels"],
            dynamic_axes={"pixels": {0: "images"}},
        )
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def _cpu_network(backbone: nn.Module, crop: int) -> Network:
    try:
        return onnx_network(backbone, crop)
    except Exception as error:  # PyTorch computes the same features, so any failure here costs speed alone
        log.warning("ONNX Runtime is not usable (%s). Using PyTorch, which is slower.", first_line(error))
        return torch_network(backbone, torch.device("cpu"))
