"""The last step of every training for tagging: trained models become the heads of one saved model."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from pipeline.core.errors import CzslError
from pipeline.core.schema import Schema
from pipeline.core.storage.arrays import under
from pipeline.encoders.features.kept import cached_graph
from pipeline.encoders.features.networks import usable_graph
from pipeline.encoders.features.versions import store_folder
from pipeline.encoders.labels.vectors import LabelVectors
from pipeline.evaluation.blend import Blend
from pipeline.evaluation.calibration import Calibration
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.operating_points import OperatingPoints
from pipeline.evaluation.protocol import Metrics
from pipeline.models.base import LabelEmbeddings
from pipeline.models.registry import model_entry
from pipeline.runtime.familiarity import Familiarity
from pipeline.runtime.head import Head
from pipeline.runtime.saved_model import SavedModel
from pipeline.training.assumed_share import assumed_unseen_share
from pipeline.training.building import TrainedModel
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.dataset import Dataset
from pipeline.training.open_world import build_model
from pipeline.training.state import as_arrays
from pipeline.training.tagging.answer_graph import trace_answer
from pipeline.training.tagging.head_network import TorchHead


class MeasuredModel(NamedTuple):
    """A trained model, with what held-out photos said of it. If it was refitted, they were held out before that."""

    trained: TrainedModel
    operating_points: OperatingPoints
    metrics: dict[str, Metrics]
    gamma: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def on_splits(cls, trained: TrainedModel, evaluator: Evaluator, gamma: tuple[float, float]) -> "MeasuredModel":
        """Take the calibration from the val split, and the metrics from val and test."""
        blend, share = Blend.of(*gamma), assumed_unseen_share(trained, evaluator.manifest)
        val, test = (evaluator.evaluation(split, blend) for split in ("val", "test"))
        if share is None:
            points = OperatingPoints.from_curve(val.exact_curve(), evaluator.outcomes("val", blend))
        else:
            points = OperatingPoints.by_bayes_rule(share, evaluator.outcomes("val", blend))
        return cls(trained, points, {"val": val.metrics(), "test": test.metrics()}, gamma)

    @classmethod
    def unmeasured(cls, trained: TrainedModel) -> "MeasuredModel":
        return cls(trained, OperatingPoints.fixed(Calibration()), {})

    def as_head(self) -> Head:
        metadata, weights = self.trained.metadata, as_arrays(self.trained.model.state_dict())
        if metadata.end_to_end:
            weights = under(weights, "head.")
        network = TorchHead(metadata.as_plain(), weights)
        graph = network.graph() if model_entry(metadata.model).traced else None
        return Head(metadata.as_plain(), weights, self.operating_points, graph, network.feasible_pairs(), self.gamma)


def untrained_head(metadata: CheckpointMetadata, vectors: LabelVectors) -> Head:
    """Return the head of a model that needs nothing but its labels' vectors."""
    labels = LabelEmbeddings(torch.tensor(vectors.state_vectors), torch.tensor(vectors.object_vectors))
    with torch.random.fork_rng(devices=[]):  # building seeds the generator, which is the caller's
        return MeasuredModel.unmeasured(TrainedModel(metadata, build_model(metadata, labels=labels))).as_head()


def finished_model(
    schema: Schema, models: Sequence[MeasuredModel], data: Dataset, familiarity: Familiarity | None = None
) -> SavedModel:
    """Join one model for each state attribute with their backbone. `data` is what the first was trained on."""
    _require_one_backbone(schema, models)
    trained, heads = models[0].trained, [model.as_head() for model in models]
    spec = trained.metadata.recipe
    model = SavedModel(
        schema, spec, heads, familiarity=familiarity, metrics=models[0].metrics, trace_answer=trace_answer
    )
    if trained.metadata.end_to_end:
        encoder = copy.deepcopy(trained.model.backbone.network).cpu()
        graph = usable_graph(encoder, spec.crop, spec.precision)
        return replace(model, graph=graph, backbone_weights={} if graph else as_arrays(encoder.state_dict()))
    data = replace(data, adapters=trained.adapters)
    # In int8, it must be the very graph that gave the features.
    graph = data.graph(spec) or cached_graph(store_folder(data.stores, spec), spec, lambda: data.encoder(spec))
    return replace(model, graph=graph, backbone_weights={} if graph else as_arrays(data.encoder(spec).state_dict()))


def _require_one_backbone(schema: Schema, models: Sequence[MeasuredModel]) -> None:
    cards = [model.trained.metadata for model in models]
    shared = {(tuple(card.objects), card.recipe.digest) for card in cards}
    if len(cards) > 1 and (len(shared) > 1 or any(card.end_to_end for card in cards)):
        raise CzslError(
            f"The models of {' and '.join(schema.names[:-1])} must share their objects and a frozen backbone. "
            "Give them the same `extract` settings, and the mode ff."
        )
