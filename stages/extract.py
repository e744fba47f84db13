"""extract: cache the backbone's features of every image."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pipeline.datasets.manifest import streamed_manifest
from pipeline.features.extraction import extract_features
from pipeline.features.recipe import Recipe
from pipeline.features.weights import Weights, find_architecture, find_weights
from pipeline.settings.data import ExtractSettings
from pipeline.team import ALONE, Team
from stages.workspace.layout import Workspace
from stages.workspace.scratch import exclusively

if TYPE_CHECKING:
    from pipeline.features.encoder import Encoder


def extract(workspace: Workspace, dataset: str, team: Team = ALONE) -> None:
    settings = workspace.params.for_dataset(dataset).extract
    weights = find_weights(settings.weights_name, workspace.root)
    recipe = team.leaders_value(make_recipe(workspace, settings, weights))

    def make_encoder() -> "Encoder":
        from pipeline.devices import choose_device
        from pipeline.features.architectures import build_backbone
        from pipeline.features.encoder import Encoder

        return Encoder(build_backbone(recipe, weights.path), recipe, choose_device(workspace.params.device))

    with exclusively(workspace, f"extract-{dataset}", team):
        team.wait()
        with streamed_manifest(workspace.manifest_path(dataset)) as pictures:
            stores = workspace.scratch / "features"
            extract_features(pictures, recipe, make_encoder, stores, workspace.features(dataset), team)


def make_recipe(workspace: Workspace, settings: ExtractSettings, weights: Weights) -> Recipe:
    """torch is imported only to ask the processor what it can do, or an unfamiliar backbone how wide it is."""
    backbone, config = find_architecture(settings.backbone, workspace.root)
    recipe = Recipe(backbone, weights.name, weights.sha256, *settings.sides, config=config)
    if settings.fast:
        from pipeline.devices import choose_device
        from pipeline.features.runtimes import fastest_precision

        precision = fastest_precision(backbone, choose_device(workspace.params.device))
        recipe = replace(recipe, precision=precision, reduced_decoding=True)
    if backbone != "resnet18":
        from pipeline.features.architectures import build_backbone, stage_widths

        recipe = replace(recipe, widths=stage_widths(build_backbone(recipe), recipe.crop))
    return recipe
