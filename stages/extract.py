"""extract: cache the backbone's features of every image."""

from typing import TYPE_CHECKING

from pipeline.features.cache import Recipe
from pipeline.features.extraction import extract_features
from pipeline.features.weights import find_weights
from pipeline.team import ALONE, Team
from stages.workspace.layout import Workspace
from stages.workspace.scratch import exclusively

if TYPE_CHECKING:
    from pipeline.features.encoder import Encoder


def extract(workspace: Workspace, dataset: str, team: Team = ALONE) -> None:
    settings = workspace.params.for_dataset(dataset).extract
    weights = find_weights(settings.weights, workspace.root)
    recipe = Recipe("resnet18", weights.name, weights.sha256, settings.resize, settings.crop)

    def make_encoder() -> "Encoder":
        from pipeline.devices import choose_device
        from pipeline.features.backbone import load_resnet18
        from pipeline.features.encoder import Encoder

        return Encoder(load_resnet18(weights.path), recipe.resize, recipe.crop, choose_device(workspace.params.device))

    with exclusively(workspace, f"extract-{dataset}", team):
        team.wait()
        stores = workspace.scratch / "features"
        extract_features(workspace.manifest(dataset), recipe, make_encoder, stores, workspace.features(dataset), team)
