"""The part of model.onnx that goes from the backbone's features to the finished tags."""

import numpy as np
import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from pipeline.encoders.graphs.tracing import traced
from pipeline.runtime.answer import best_answer
from pipeline.runtime.graph import FEATURES
from pipeline.runtime.joint import factors
from pipeline.runtime.model_files import scores_output, value_outputs
from pipeline.runtime.saved_model import SavedModel
from pipeline.training.tagging.probe_head import head_network

# It keeps this part's names apart from the backbone's.
PREFIX = "answer/"


class AnswerNetwork(nn.Module):
    """Runs the heads, and then the very functions with which the runtime finishes their scores."""

    def __init__(self, model: SavedModel) -> None:
        super().__init__()
        self._model = model
        self.heads = nn.ModuleList(head_network(head.card, head.weights) for head in model.heads)

    def output_shapes(self) -> dict[str, list[int]]:
        """Return each output's shape for one image, by its name. docs/onnx.md describes them."""
        spaces, attributes = self._model.open_world, len(self._model.schema.attributes)
        shapes = {scores_output(number): [space.states, space.objects] for number, space in enumerate(spaces)}
        shapes |= {"tags": [attributes], "score": [], "label_scores": [attributes], "unfamiliar": []}
        return shapes | {name: [spaces[x].states] for x in self._model.value_scorers for name in value_outputs(x)}

    def forward(self, features: Tensor) -> list[Tensor]:
        spaces, raw = self._model.default_spaces, [head(features) for head in self.heads]
        probabilities, unfamiliar, values = self._model.probabilities(features, raw, spaces)
        answer = best_answer(factors(probabilities, spaces), values)
        chosen = zip(answer.chosen, answer.probabilities, strict=True)
        tags = [(is_chosen.double() * (1 + own)).argmax(1) for is_chosen, own in chosen]
        outputs = [x.reshape(-1, y.states, y.objects).float() for x, y in zip(probabilities, spaces, strict=True)]
        outputs += [torch.stack(tags, 1), answer.score.float(), torch.stack(answer.scores, 1).float(), unfamiliar]
        for place in values:
            outputs += [answer.chosen[place], answer.probabilities[place].float()]
        return outputs


def trace_answer(model: SavedModel) -> bytes:
    """Return the bytes that `Graph.write` appends to the backbone. There are none if a head cannot be traced."""
    if not all(head.graph for head in model.heads):
        return b""
    network = AnswerNetwork(model)
    shapes, example = network.output_shapes(), np.ones((2, model.spec.total_width), np.float32)
    answer = compose.add_prefix_graph(traced(network, FEATURES, example, list(shapes)).graph, PREFIX)
    part = onnx.ModelProto()
    part.graph.initializer.extend(answer.initializer)
    part.graph.node.extend([helper.make_node("Identity", [FEATURES], [PREFIX + FEATURES]), *answer.node])
    for (name, shape), output in zip(shapes.items(), answer.output, strict=True):
        part.graph.node.append(helper.make_node("Identity", [output.name], [name]))
        kind = output.type.tensor_type.elem_type
        part.graph.output.append(helper.make_tensor_value_info(name, kind, ["images", *shape]))
    return part.SerializeToString()
