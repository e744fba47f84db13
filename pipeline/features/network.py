"""A backbone as a function of arrays, and whether its graph will do. Nothing here imports torch."""

from collections.abc import Callable

import numpy as np

from pipeline.features.spec import BFLOAT16, INT8, FeatureSpec
from pipeline.graphs.graph import FEATURES, PIXELS, Graph
from pipeline.hardware import is_cpu

# From pixels, uint8 (images, crop, crop, 3), to features, float32 (images, width).
Network = Callable[[np.ndarray], np.ndarray]


def graph_network(graph: Graph) -> Network:
    """ONNX Runtime folds BatchNorm and fuses ReLU and the residual sums into blocked convolutions."""
    run = graph.runner(PIXELS, [FEATURES])
    return lambda pixels: run(pixels)[0]


def runs_as_graph(spec: FeatureSpec, device: str) -> bool:
    """A GPU needs torch, and so does bfloat16. int8 runs on the CPU, whatever the device."""
    return (is_cpu(device) and spec.precision != BFLOAT16) or spec.precision == INT8
