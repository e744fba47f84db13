"""Save the model that gave the app's tags, so that `predict` gives the same ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.core.errors import CzslError, counted
from pipeline.labelling.learner import Learner
from pipeline.labelling.tagging import Tagging
from pipeline.runtime.graph import Graph
from pipeline.runtime.model_files import write_model
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.value_sets import ValueEvidence, ValueScorer
from pipeline.training.tagging.answer_graph import trace_answer
from pipeline.training.tagging.from_names import with_backbone
from pipeline.training.tagging.probe_head import Side, probe_head

# In protobuf, the key of an ONNX model's graph, and the kind of field that starts with its length.
GRAPH_KEY, HAS_LENGTH = 0x3A, 2


def save_model(learner: Learner, tagging: Tagging, folder: Path) -> None:
    """Write the model of that tagging to the folder, in one step. It replaces only an earlier model."""
    backbone, fitted = learner.backbone, tagging.model
    earlier = backbone.tagger.model if backbone.tagger else None
    labelled = int((tagging.is_given.any(axis=1) & tagging.is_encoded).sum())
    if not (labelled or earlier or backbone.reads_names) or not any(
        own.real_labels for own in fitted.schema.attributes
    ):
        raise CzslError("The model has nothing to tag by yet. Label a few photos, and then save it.")
    origins = backbone.origins(fitted.schema)
    *states, objects = _sides(tagging, [*origins[:-1], 0])
    heads = [
        probe_head([side, objects], pairs, _seen_pairs(tagging, place, side, objects, earlier), backbone.spec, earlier)
        for place, (side, pairs) in enumerate(zip(states, fitted.probe.pairs, strict=True))
    ]
    scorers = {place: _value_scorer(own, len(backbone.embedding)) for place, own in fitted.sets.items()}
    summary = f"The labelling app learnt this model from {counted(labelled, 'labelled product')}. It is not measured."
    model = SavedModel(fitted.schema, backbone.spec, heads, summary=summary, value_scorers=scorers)
    if earlier:
        graph = _without_answer(earlier.graph) if earlier.graph else None
        model = replace(model, graph=graph, backbone_weights=earlier.backbone_weights)
    else:
        model = with_backbone(model, backbone.cache, Path.cwd())
    write_model(replace(model, trace_answer=trace_answer), folder)


def _sides(tagging: Tagging, origins: list[int | None]) -> Iterator[Side]:
    """Yield each attribute's logits as a function of the features themselves, and not of their coordinates."""
    _, axes, priors, probe, _ = tagging.model
    for prior, weights, linear, origin in zip(priors, probe.weights, probe.linear, origins, strict=True):
        slopes = axes.directions @ linear.slopes
        yield Side(prior, weights.prior, slopes, linear.offsets - axes.centre @ slopes, origin)


def _seen_pairs(tagging: Tagging, place: int, states: Side, objects: Side, earlier: SavedModel | None) -> np.ndarray:
    """Return the pairs of that state attribute that were labelled, here or for the earlier model."""
    given = [marks if marks.size else np.ones((len(marks), 1)) for marks in (tagging.given[place], tagging.given[-1])]
    counts = given[0].T.astype(np.float32) @ given[1]
    if (
        earlier
        and states.origin is not None
        and not (states.prior.inherited is None or objects.prior.inherited is None)
    ):
        space = earlier.open_world[states.origin]
        counts += states.prior.inherited.T @ space.is_seen.reshape(space.states, -1) @ objects.prior.inherited
    return np.flatnonzero(counts)


def _value_scorer(sets: ValueEvidence, width: int) -> ValueScorer:
    """Return the scorer that reads nothing from the embedding, and leaves the values to the attribute's head."""
    weights = np.zeros((width, len(sets.logits)), np.float32)
    return ValueScorer(weights, sets.logits, np.array([sets.head_weight]), sets.sizes)


def _without_answer(graph: Graph) -> Graph:
    """Return the backbone's own bytes, by which the cache knows it. `Graph.write` appended a second graph to them."""
    content, place, graphs = graph.content, 0, 0

    def read_number() -> int:
        nonlocal place
        start = place
        while content[place] >= 0x80:
            place += 1
        place += 1
        return sum((byte & 0x7F) << 7 * order for order, byte in enumerate(content[start:place]))

    while place < len(content):
        start, key, number = place, read_number(), read_number()
        graphs += key == GRAPH_KEY
        if graphs > 1:
            return Graph(content[:start])
        if key % 8 == HAS_LENGTH:
            place += number
    return graph
