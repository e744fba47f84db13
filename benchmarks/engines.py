"""SigLIP's image tower in transformers, ONNX Runtime and OpenVINO, on all cores and the same pixels, as CSV.

Only the network is timed. czsl does not depend on OpenVINO, so run `pip install --no-deps openvino` first.
"""

import csv
import itertools
import statistics
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import onnx
import torch
from measuring import timed
from onnx.helper import make_graph, make_node
from transformers import SiglipVisionModel

from pipeline.core.parallel import usable_cores
from pipeline.core.settings.data import SIGLIP, ExtractSettings
from pipeline.core.storage.caches import user_cache
from pipeline.data.images.decoding import decode, framed
from pipeline.data.images.files import find_images
from pipeline.encoders.features.kept import cached_graph, cached_spec
from pipeline.encoders.features.versions import store_folder
from pipeline.encoders.loading import pretrained_encoder
from pipeline.runtime.extractor import Network, graph_network
from pipeline.runtime.graph import Graph

IMAGES, BATCH, ROUNDS, SIDE, WIDTH = 16, 4, 3, 224, 768


def czsl_graph(fast: bool) -> Graph:
    spec = cached_spec(ExtractSettings(backbone=SIGLIP, fast=fast), Path(), user_cache(), "cpu")
    graph = cached_graph(store_folder(user_cache(), spec), spec, lambda: pretrained_encoder(spec, Path()))
    assert graph
    return graph


def in_transformers(precision: torch.dtype) -> Network:
    model = SiglipVisionModel.from_pretrained(SIGLIP, dtype=precision)

    @torch.inference_mode()
    def run(pixels: np.ndarray) -> np.ndarray:
        return (
            model((torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1).to(precision))
            .pooler_output.float()
            .numpy()
        )

    return run


def in_openvino(graph: Graph) -> Network:
    """Return the graph as OpenVINO runs it, on one core for each thread that calls it."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so it cannot be imported
    import openvino  # type: ignore[import-not-found]

    core, own = openvino.Core(), threading.local()
    model = core.read_model(with_standard_operators(graph))
    model.reshape([BATCH, SIDE, SIDE, 3])
    settings = {"NUM_STREAMS": usable_cores(), "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(model, "CPU", settings)

    def run(pixels: np.ndarray) -> np.ndarray:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        own.request.start_async([pixels])
        own.request.wait()
        return own.request.get_output_tensor().data.copy()

    return run


def with_standard_operators(graph: Graph) -> bytes:
    """Return the graph with ONNX Runtime's own integer product in the standard form, which OpenVINO runs in int8."""
    model, nodes = onnx.load_from_string(bytes(graph.content)), dict[str, onnx.NodeProto]()
    for node in model.graph.node:
        equivalent = [node]
        if node.op_type == "MatMulIntegerToFloat":
            values, weights, one, scales, zero = node.input
            equivalent = [
                make_node("DequantizeLinear", [values, one, zero], [f"{values}/float"]),
                make_node("DequantizeLinear", [weights, scales], [f"{weights}/float"], axis=1),
                make_node("MatMul", [f"{values}/float", f"{weights}/float"], node.output),
            ]
        nodes |= {x.output[0]: x for x in equivalent}
    old = model.graph
    old.CopyFrom(make_graph(list(nodes.values()), old.name, old.input, old.output, old.initializer))
    return model.SerializeToString()


def on_all_cores(network: Network) -> Network:
    pool = ThreadPoolExecutor(usable_cores())
    return lambda pixels: np.concatenate(list(pool.map(network, np.split(pixels, len(pixels) // BATCH))))[:, -WIDTH:]


def engines() -> Iterator[tuple[str, str, Callable[[], Network]]]:
    yield "transformers", "float32", lambda: in_transformers(torch.float32)
    yield "transformers", "bfloat16", lambda: in_transformers(torch.bfloat16)
    yield "ONNX Runtime", "float32", lambda: on_all_cores(graph_network(czsl_graph(fast=False)))
    yield "OpenVINO", "float32", lambda: on_all_cores(in_openvino(czsl_graph(fast=False)))
    yield "ONNX Runtime", "`fast`", lambda: on_all_cores(graph_network(czsl_graph(fast=True)))
    yield "OpenVINO", "`fast`", lambda: on_all_cores(in_openvino(czsl_graph(fast=True)))


def measured(network: Network, pixels: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the median seconds for an image, and the embeddings as unit vectors."""
    network(pixels[: 2 * BATCH])
    rounds = [timed(lambda: network(pixels), len(pixels)) for _ in range(ROUNDS)]
    embeddings = rounds[0].answer
    return statistics.median(x.seconds for x in rounds), embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


@click.command(help=__doc__)
@click.argument("photos", type=click.Path(exists=True, path_type=Path))
def main(photos: Path) -> None:
    paths = itertools.islice(find_images([photos]), IMAGES)
    pixels = np.stack([framed(decode(path.read_bytes()), SIDE, SIDE, "squash", "bicubic") for path in paths])
    results = {(engine, form): measured(make(), pixels) for engine, form, make in engines()}
    (plain_seconds, exact), (_, fast) = results["transformers", "float32"], results["ONNX Runtime", "`fast`"]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["Engine", "Network", "Per image", "Speed", "Cosine to float32", "Cosine to czsl's `fast`"])
    for names, (seconds, embeddings) in results.items():
        cosines = (f"{(embeddings * other).sum(axis=1).mean():.3f}" for other in (exact, fast))
        writer.writerow([*names, f"{1000 * seconds:.1f} ms", f"{plain_seconds / seconds:.1f}×", *cosines])


if __name__ == "__main__":
    main()
