"""Run a backbone at a given precision, as fast as the device allows."""

import contextlib
import copy
import io
import logging
import platform
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from pipeline.devices import has_bfloat16, to_device, without_tf32
from pipeline.errors import CzslError, first_line
from pipeline.features.spec import BFLOAT16, FLOAT32, INT8

log = logging.getLogger(__name__)

# From pixels, uint8 (images, crop, crop, 3), to features, float32 (images, width).
Network = Callable[[np.ndarray], np.ndarray]
CALIBRATION_PICTURES = 24


def fastest_precision(bears_int8: bool, device: torch.device) -> str:
    """int8 is for encoders whose activations bear it, on processors that have vector instructions for it."""
    vectors = torch.backends.cpu.get_cpu_capability().startswith("AVX") or platform.machine() in ("arm64", "aarch64")
    if device.type == "cpu" and vectors and bears_int8:
        return INT8
    return BFLOAT16 if has_bfloat16(device) else FLOAT32


def cpu_network(backbone: nn.Module, crop: int, precision: str = FLOAT32, graph: bytes | None = None) -> Network:
    """`graph` is the int8 graph that the features at hand came from."""
    if precision == INT8:
        with _needed_for_int8():
            return onnx_network(backbone, crop, precision, graph)
    if precision == BFLOAT16 and has_bfloat16(torch.device("cpu")):
        return torch_network(backbone, torch.device("cpu"), precision)
    try:
        return onnx_network(backbone, crop)
    except Exception as error:  # the exporter and the runtime raise many kinds
        log.warning("ONNX Runtime is not usable (%s). Using PyTorch, which is slower.", first_line(error))
        return torch_network(backbone, torch.device("cpu"))


def torch_network(backbone: nn.Module, device: torch.device, precision: str = FLOAT32) -> Network:
    """bfloat16 only rounds what float32 gives, so a device without it computes in float32."""
    module = copy.deepcopy(backbone).eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    rounds = precision == BFLOAT16 and has_bfloat16(device)

    def run(pixels: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16) if rounds else without_tf32(device):
            features: np.ndarray = module(to_device(pixels, device)).cpu().numpy()
        return features

    return run


def onnx_network(backbone: nn.Module, crop: int, precision: str = FLOAT32, graph: bytes | None = None) -> Network:
    """ONNX Runtime folds BatchNorm and fuses ReLU and the residual sums into blocked convolutions."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    graph = graph or (int8_graph if precision == INT8 else _traced)(backbone, crop)
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def int8_graph(backbone: nn.Module, crop: int) -> bytes:
    """Each version of ONNX Runtime calibrates a little differently, so the graph is stored with its features."""
    with _needed_for_int8():
        return _quantised(_traced(backbone, crop), crop)


@contextlib.contextmanager
def _needed_for_int8() -> Iterator[None]:
    try:
        yield
    except CzslError:
        raise
    except Exception as error:  # the exporter and the runtime raise many kinds
        raise CzslError(
            f"int8 features need ONNX Runtime, which failed: {first_line(error)}. "
            "Install it again, or extract and train without extract.fast."
        ) from error


def _traced(backbone: nn.Module, crop: int) -> bytes:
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
    return graph.getvalue()


def _quantised(graph: bytes, crop: int) -> bytes:
    """Weights take seven bits, so that sums cannot overflow without VNNI, and every processor gives the same."""
    import onnx
    from onnxruntime import quantization

    pictures = iter(calibration_pictures(crop))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(({"pixels": picture[None]} for picture in pictures), None)

    level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # it gives advice through the root logger
    try:
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                onnx.load_from_string(graph),
                path := Path(folder) / "int8.onnx",
                Reader(),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                nodes_to_exclude=_pooling_nodes(onnx.load_from_string(graph)),
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
            return path.read_bytes()
    finally:
        logging.disable(level)


def _pooling_nodes(model: Any) -> list[str]:
    """All that follows the convolutions stays in float32."""
    pooled, names = set[str](), []
    for node in model.graph.node:
        if node.op_type in ("GlobalAveragePool", "MatMul", "Shape") or pooled & set(node.input):
            pooled |= set(node.output)
            names.append(node.name)
    return names


def calibration_pictures(crop: int) -> list[np.ndarray]:
    """Seeded patchworks of colour, from coarse to fine, which set the range of each activation.

    They stand in for photos so that a picture's int8 features depend on no other picture.
    """
    generator, pictures = np.random.default_rng(0), []
    for number in range(CALIBRATION_PICTURES):
        picture = np.zeros((crop, crop, 3))
        for side in 3 * 2 ** np.arange(5):
            patches = generator.normal(0, 1, (side, side, 1)) + generator.normal(0, 0.6, (side, side, 3))
            image = Image.fromarray((128 + 40 * patches).clip(0, 255).astype(np.uint8))
            sharp = Image.Resampling.NEAREST if number % 2 else Image.Resampling.BICUBIC
            picture += (np.asarray(image.resize((crop, crop), sharp)) - 128.0) * generator.uniform(0, 1.5)
        pictures.append((picture + generator.uniform(64, 224)).clip(0, 255).astype(np.uint8))
    return pictures
