"""Write a saved model to its folder, and read it back."""

import re
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.core.schema import Schema
from pipeline.core.storage.arrays import Arrays, arrays_checksum, read_arrays, under, write_arrays
from pipeline.core.storage.digests import value_digest
from pipeline.core.storage.file_sets import current_file, replacing_files
from pipeline.evaluation.operating_points import OperatingPoints
from pipeline.runtime.earlier_formats import upgraded
from pipeline.runtime.familiarity import Familiarity
from pipeline.runtime.graph import Graph
from pipeline.runtime.head import Head
from pipeline.runtime.model_folder import (
    DESCRIPTION,
    EXPORT,
    GRAPH_FILE,
    LABELS,
    LABELS_FILE,
    TENSORS,
    prepare_model_folder,
)
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.spec import FeatureSpec
from pipeline.runtime.thresholds import Thresholds
from pipeline.runtime.value_sets import ValueScorer


def write_model(model: SavedModel, folder: Path) -> None:
    """Write the model in one step. The folder keeps its mode and its other files."""
    prepare_model_folder(folder)
    arrays, about = _arrays_of(model), _description_of(model)
    # The description and the tensors both carry it, so that those of two models never load together.
    about["id"] = value_digest(about, arrays_checksum(arrays))
    answer = model.trace_answer(model) if model.graph and model.trace_answer else b""
    with replacing_files(folder, last=LABELS_FILE) as new:
        write_arrays(new / TENSORS, EXPORT, arrays, {"id": about["id"]})
        if model.graph:
            LABELS.write_json(new / LABELS_FILE, _labels_of_graph(model))
            about["graph"] = model.graph.write(new / GRAPH_FILE, answer)
        EXPORT.write_json(new / DESCRIPTION, about)
    if not model.graph and (folder / LABELS_FILE).exists():  # the earlier model had a graph
        (folder / GRAPH_FILE).unlink(missing_ok=True)
        (folder / LABELS_FILE).unlink()


def read_model(folder: Path) -> SavedModel:
    description, tensors, graph = (current_file(folder, name) for name in (DESCRIPTION, TENSORS, GRAPH_FILE))
    about = EXPORT.read_json(description)
    arrays, about_tensors = read_arrays(tensors, EXPORT)
    if about.get("id") != about_tensors.get("id"):
        raise CzslError(f"{description} and {tensors} belong to different models. {EXPORT.remedy}")
    with EXPORT.reading(description):
        if "heads" not in about:
            arrays, about = upgraded(arrays, about)
        heads = [_read_head(under(arrays, f"heads/{number}/"), head) for number, head in enumerate(about["heads"])]
        schema = Schema.from_plain(about["schema"])
        familiarity, thresholds = under(arrays, "familiarity/"), under(arrays, "thresholds/")
        return SavedModel(
            schema,
            FeatureSpec(**about["features"]),
            heads,
            Graph.read(graph, about["graph"], EXPORT) if "graph" in about else None,
            under(arrays, "backbone/"),
            Familiarity(**familiarity) if familiarity else None,
            about["metrics"],
            about["summary"],
            thresholds=Thresholds(**thresholds) if thresholds else None,
            value_scorers={place: ValueScorer(**under(arrays, f"values/{place}/")) for place in schema.with_several},
        )


def scores_output(head: int) -> str:
    """Return the name of the graph's output for that head: `scores`, `scores2` and so on."""
    return f"scores{head + 1}" if head else "scores"


def value_outputs(head: int) -> tuple[str, str]:
    """Return the names of the graph's outputs for an attribute with several values: its tag and its probabilities."""
    number = str(head + 1) if head else ""
    return f"values{number}", f"value_scores{number}"


def _read_head(arrays: Arrays, about: dict[str, Any]) -> Head:
    graph = Graph(arrays["graph"].tobytes()) if "graph" in arrays else None
    points, (gamma2, gamma3) = OperatingPoints(arrays["operating_points"]), about["gamma"]
    return Head(about["card"], under(arrays, "weights/"), points, graph, arrays.get("feasible"), (gamma2, gamma3))


def _arrays_of(model: SavedModel) -> Arrays:
    groups = {"backbone": model.backbone_weights, "familiarity": vars(model.familiarity) if model.familiarity else {}}
    groups["thresholds"] = vars(model.thresholds) if model.thresholds else {}
    groups |= {f"values/{place}": vars(scorer) for place, scorer in model.value_scorers.items()}
    for number, head in enumerate(model.heads):
        own = {"operating_points": head.operating_points.table}
        if head.graph:
            own["graph"] = np.frombuffer(head.graph.content, np.uint8)
        if head.feasible is not None:
            own["feasible"] = head.feasible
        groups |= {f"heads/{number}": own, f"heads/{number}/weights": head.weights}
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def _description_of(model: SavedModel) -> dict[str, Any]:
    return _without_paths(
        {
            "schema": model.schema.as_plain(),
            "features": asdict(model.spec),
            "metrics": model.metrics,
            "summary": model.summary,
            "heads": [{"card": head.card, "gamma": head.gamma} for head in model.heads],
        }
    )


def _without_paths(content: Any, key: str = "") -> Any:
    """Return a copy in which files of weights and vectors go by their names alone. Tagging opens none of them."""
    if isinstance(content, dict):
        return {name: _without_paths(value, name) for name, value in content.items()}
    if isinstance(content, list):
        return [_without_paths(value) for value in content]
    if key in ("weights", "encoder", "vectors") and isinstance(content, str):
        is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", content)
        return content if is_hub_name else PureWindowsPath(content).name  # it splits at both kinds of slash
    return content


def _labels_of_graph(model: SavedModel) -> dict[str, Any]:
    """Return what a program needs to know to use model.onnx by itself. docs/onnx.md describes it."""
    schema, gives_scores = model.schema, all(head.graph for head in model.heads)
    columns = [
        {"output": scores_output(number), "column": state.name, "states": state.labels}
        for number, state in enumerate(schema.states)
    ]
    attributes = [
        {"name": attribute.name, "labels": list(map(attribute.text_of, range(len(attribute.labels))))}
        for attribute in schema.attributes
    ]
    for place in schema.with_several:
        attributes[place] |= dict(zip(("values", "value_scores"), value_outputs(place), strict=True))
    return {
        **dict(zip(("resize", "crop", "framing", "interpolation"), model.spec.frame, strict=True)),
        "attributes": attributes,
        "states": schema.states[0].labels,
        "objects": schema.object.labels,
        "columns": columns if gives_scores else [],
    }
