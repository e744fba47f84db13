"""Make a tagger of a saved model. The runtime does it alone on a CPU, and torch is imported only where it cannot."""

import contextlib
from pathlib import Path

from pipeline.core.errors import CzslError
from pipeline.core.hardware import is_cpu
from pipeline.encoders.features.cached_extractor import CachedExtractor
from pipeline.encoders.features.store import FeatureStore, stored_graph
from pipeline.encoders.features.versions import store_folder
from pipeline.runtime.extractor import Extractor, FeatureExtractor, graph_network
from pipeline.runtime.graph import FEATURES
from pipeline.runtime.head import Head
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.spec import INT8
from pipeline.runtime.tagger import HeadNetwork, Tagger, images_at_once


def open_tagger(
    model: SavedModel, device: str = "auto", cache: Path | None = None, adds: bool = False, origin: Path = Path()
) -> Tagger:
    """Return a tagger that takes features from the `cache` if there is one and, with `adds`, puts new ones there.

    `origin` is the folder to name if the model's weights turn out to be damaged.
    """
    extractor = _extractor(model, device, origin)
    store = _shared_store(model, cache) if cache else None
    if store is not None and (adds or store.folder.exists()):
        extractor = CachedExtractor(extractor, store, adds)
    return Tagger(model, extractor, [_head_network(head, origin) for head in model.heads])


def _extractor(model: SavedModel, device: str, origin: Path) -> Extractor:
    if model.graph and model.spec.runs_as_graph(is_cpu(device)):
        return FeatureExtractor(graph_network(model.graph), model.spec, most_images=images_at_once(model))
    from pipeline.encoders.features.networks import torch_extractor
    from pipeline.encoders.saved_backbone import saved_backbone

    return torch_extractor(saved_backbone(model, origin), model.spec, device, model.graph, images_at_once(model))


def _head_network(head: Head, origin: Path) -> HeadNetwork:
    if head.graph:
        return head.graph.runner(FEATURES)
    from pipeline.training.tagging.probe_head import head_network

    return head_network(head.card, head.weights, origin).run


def _shared_store(model: SavedModel, cache: Path) -> FeatureStore | None:
    """Return the store of the model's features. A fine-tuned backbone has none, and nor has another int8 graph."""
    if model.is_fine_tuned:
        return None
    with contextlib.suppress(CzslError, OSError):  # tagging needs no cache
        folder = store_folder(cache, model.spec)
        if model.spec.precision != INT8:
            return FeatureStore(folder)
        graph_of_store = stored_graph(folder)
        if model.graph and graph_of_store and model.graph.starts_with(graph_of_store):
            return FeatureStore(folder)
    return None
