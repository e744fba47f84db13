"""Put heads after a backbone, so that one graph goes from pixels to the scores of pairs."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from pipeline.graphs.graph import FEATURES, Graph


def scoring_part(heads: Mapping[str, tuple[Graph, np.ndarray]]) -> bytes:
    """What `Graph.write` adds to a backbone. Each head gives logits, and has offsets, (states, objects).

    The output of its name is the softmax of their sum over all pairs, (images, states, objects).
    """
    part = onnx.ModelProto()
    for name, (graph, offsets) in heads.items():
        head = compose.add_prefix_graph(onnx.load_from_string(bytes(graph.content)).graph, f"{name}/")
        constants = {
            f"{name}.offsets": offsets.astype(np.float32).ravel(),
            f"{name}.shape": np.array([-1, *offsets.shape]),
        }
        part.graph.initializer.extend(
            [*head.initializer, *(numpy_helper.from_array(x, key) for key, x in constants.items())]
        )
        part.graph.node.extend(
            [
                helper.make_node("Identity", [FEATURES], [head.input[0].name]),
                *head.node,
                helper.make_node("Add", [head.output[0].name, f"{name}.offsets"], [f"{name}.logits"]),
                helper.make_node("Softmax", [f"{name}.logits"], [f"{name}.flat"]),
                helper.make_node("Reshape", [f"{name}.flat", f"{name}.shape"], [name]),
            ]
        )
        part.graph.output.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["images", *offsets.shape])
        )
    return part.SerializeToString()
