"""What the stages that run a model share: its inputs, and the pretrained backbone that it may start from."""

import torch

from pipeline.datasets.manifest import Manifest
from pipeline.devices import choose_device
from pipeline.errors import CzslError
from pipeline.features.backbone import ResNet18, load_resnet18
from pipeline.features.cache import Recipe, open_cache
from pipeline.features.weights import find_weights
from pipeline.settings.registry import Entry
from pipeline.training.checkpoint import Card
from pipeline.training.image_source import ImageSource
from pipeline.training.sources import CachedSource, Source
from stages.workspace.layout import Workspace


def open_source(workspace: Workspace, dataset: str, manifest: Manifest, card: Card, entry: Entry) -> Source:
    # Weight decay drives idle weights towards zero, and CPUs compute with such numbers many times slower.
    torch.set_flush_denormal(True)
    device = choose_device(workspace.params.device)
    if card.end_to_end is None:
        return CachedSource(open_cache(workspace.features(dataset), manifest).read(entry.stages), device)
    area, batch_size = card.end_to_end["least_crop_area"], card.end_to_end["batch_size"]
    return ImageSource(manifest, card.recipe.resize, card.recipe.crop, area, batch_size, device)


def pretrained_backbone(workspace: Workspace, recipe: Recipe) -> ResNet18:
    """The very weights that the recipe names."""
    weights = find_weights(recipe.weights, workspace.root)
    if weights.sha256 != recipe.weights_sha256:
        raise CzslError(f"{weights.path} has changed since the features were extracted. Run `dvc repro`.")
    return load_resnet18(weights.path)
