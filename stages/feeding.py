"""What the stages that run a model share: its inputs, its label vectors, and the pretrained backbone."""

import logging

import torch

from pipeline.datasets.manifest import Manifest
from pipeline.devices import choose_device, room_on, tune_for_training
from pipeline.errors import CzslError
from pipeline.features.architectures import build_backbone
from pipeline.features.backbone import StagedBackbone
from pipeline.features.cache import open_cache
from pipeline.features.recipe import Recipe
from pipeline.features.weights import find_weights
from pipeline.labels.vectors import LabelVectors
from pipeline.models.base import Vocabulary
from pipeline.settings.registry import Entry
from pipeline.storage.digests import file_digest
from pipeline.training.checkpoint import Card
from pipeline.training.image_source import ImageSource
from pipeline.training.sources import CachedSource, DiskSource, Source
from stages.workspace.layout import Workspace

log = logging.getLogger(__name__)


def open_source(workspace: Workspace, dataset: str, manifest: Manifest, card: Card, entry: Entry) -> Source:
    tune_for_training()
    device = choose_device(workspace.params.device)
    if card.end_to_end is None:
        cache, allowed = open_cache(workspace.features(dataset), manifest), workspace.params.memory_gb
        if 4 * cache.rows * sum(cache.recipe.widths_of(entry.stages)) > (1e9 * allowed if allowed else room_on(device)):
            log.info("The features are larger than the memory that they may take, and are read from disk.")
            return DiskSource(cache.blocks(entry.stages), workspace.scratch, device)
        return CachedSource(cache.read(entry.stages), device)
    area, batch_size = card.end_to_end["least_crop_area"], card.end_to_end["batch_size"]
    return ImageSource(manifest, card.recipe.resize, card.recipe.crop, area, batch_size, device)


def label_vectors(workspace: Workspace, dataset: str, card: Card) -> Vocabulary:
    """The very vectors that the card describes."""
    path = workspace.label_vectors(dataset)
    if file_digest(path) != card.labels["sha256"]:
        raise CzslError(f"{path} has changed since '{card.model}' was trained. Run `dvc repro`.")
    vectors = LabelVectors.read(path)
    return Vocabulary(torch.tensor(vectors.state_vectors), torch.tensor(vectors.object_vectors))


def pretrained_backbone(workspace: Workspace, recipe: Recipe) -> StagedBackbone:
    """The very weights that the recipe names."""
    weights = find_weights(recipe.weights, workspace.root)
    if weights.sha256 != recipe.weights_sha256:
        raise CzslError(f"{weights.path} has changed since the features were extracted. Run `dvc repro`.")
    return build_backbone(recipe, weights.path)
