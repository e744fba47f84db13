"""From a card to its network, freshly seeded or with stored weights."""

from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from pipeline.errors import CzslError
from pipeline.features.architectures import build_backbone
from pipeline.features.backbone import StagedBackbone
from pipeline.models.base import Model, PairModel, Problem, ProductModel, Vocabulary
from pipeline.models.episodic import EpisodicModel, EpisodicProblem
from pipeline.models.fine_tuned import Backbone, FineTunedEpisodic, fine_tuned
from pipeline.settings.base import parse
from pipeline.settings.registry import episodic_entry, model_entry
from pipeline.settings.training import EndToEndSettings
from pipeline.storage.arrays import Arrays
from pipeline.training.checkpoint import CHECKPOINT, Card
from pipeline.training.progress import as_tensors

N = TypeVar("N", bound=nn.Module)
# Conv-4 learns at its model's rate, unless that is one meant for a handful of scalars.
MOST_CONV4_RATE = 1e-3


def build_model(card: Card, pretrained: StagedBackbone | None = None, labels: Vocabulary | None = None) -> Model:
    """`pretrained` starts the backbone of an end-to-end model. Stored weights need neither it nor `labels`."""
    entry = model_entry(card.model)
    widths = card.recipe.widths_of(entry.stages)
    if labels is None and card.labels:
        labels = Vocabulary(*(torch.zeros(len(names), card.labels["width"]) for names in (card.states, card.objects)))
    problem = Problem(len(card.states), len(card.objects), sum(widths), torch.tensor(card.seen_pairs), labels, widths)
    torch.manual_seed(card.seed)
    model = entry.load()(problem, parse(entry.options, card.options, f"The options of '{card.model}'"))
    if not isinstance(model, ProductModel | PairModel):
        raise CzslError(f"The model '{card.model}' must be a subclass of ProductModel or PairModel.")
    if card.end_to_end is None:
        return model
    settings = EndToEndSettings(**card.end_to_end)
    frozen = settings.batch_norm == "frozen"
    network = pretrained or build_backbone(card.recipe)
    return fine_tuned(Backbone(network, entry.stages, settings.backbone_learning_rate, frozen), model)


def build_episodic_model(card: Card, pretrained: StagedBackbone | None = None) -> EpisodicModel:
    entry = episodic_entry(card.model)
    from_scratch = card.recipe.backbone == "conv4"
    widths = card.recipe.widths_of(entry.stages)
    torch.manual_seed(card.seed)
    options = parse(entry.options, card.options, f"The options of '{card.model}'")
    model: EpisodicModel = entry.load()(EpisodicProblem(sum(widths), card.labels["width"], widths), options)
    if card.end_to_end is None:
        return model
    settings = EndToEndSettings(**card.end_to_end)
    rate = min(card.schedule["learning_rate"], MOST_CONV4_RATE) if from_scratch else settings.backbone_learning_rate
    # Statistics are always frozen here: they would pass between queries.
    backbone = Backbone(pretrained or build_backbone(card.recipe), entry.stages, rate, frozen_statistics=True)
    return FineTunedEpisodic(backbone, model, settings.adapt_backbone)


def with_weights(network: N, weights: Arrays, path: Path) -> N:
    """`path` is where the weights came from."""
    try:
        network.load_state_dict(as_tensors(weights))
    except RuntimeError as error:
        raise CHECKPOINT.damaged(path, "its weights do not fit the model's layers") from error
    return network.eval()
