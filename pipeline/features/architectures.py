"""The backbones: ResNet18, Conv-4 and timm's models, and how a recipe picks one."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pipeline.errors import CzslError, first_line, some_of
from pipeline.features.backbone import Normalise, StagedBackbone, evenly
from pipeline.features.dinov2 import DinoV2
from pipeline.features.recipe import Recipe


class ResNet18(StagedBackbone):
    """Its parameters have torchvision's and timm's names."""

    def __init__(self) -> None:
        from torchvision.models import resnet18

        super().__init__()
        net = resnet18()
        self.normalise = Normalise()
        self.conv1, self.bn1, self.maxpool = net.conv1, net.bn1, net.maxpool
        self.layer1, self.layer2, self.layer3, self.layer4 = net.layer1, net.layer2, net.layer3, net.layer4

    def stages(self, pixels: Tensor) -> tuple[list[Tensor], None]:
        maps = [self.maxpool(self.bn1(self.conv1(self.normalise(pixels))).relu())]
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps.append(stage(maps[-1]))
        return maps, None


class Conv4(StagedBackbone):
    """The few-shot literature's small network, trained from scratch. Its first block stands for the stem too.

    It has GroupNorm in place of BatchNorm, which would pass statistics between queries.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [Normalise()]
        for inputs in (3, width, width, width):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.GroupNorm(8, width), nn.MaxPool2d(2), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def stages(self, pixels: Tensor) -> tuple[list[Tensor], None]:
        maps = []
        for layer in self.layers:
            pixels = layer(pixels)
            maps += [pixels] if isinstance(layer, nn.ReLU) else []
        return [maps[0], *maps], None


class TimmBackbone(StagedBackbone):
    """Any model of timm's that gives feature maps. `config` may hold the `mean` and `std` of its inputs."""

    def __init__(self, name: str, config: dict[str, Any], crop: int, weights: Path | None) -> None:
        import timm

        super().__init__()
        listed = timm.get_pretrained_cfg(name, allow_unregistered=True) or timm.models.PretrainedCfg()
        options: dict[str, Any] = {"img_size": crop} if listed.fixed_input_size else {}
        with torch.device("meta"):
            levels = evenly(len(timm.create_model(name, features_only=True, **options).feature_info.info))
        if weights is not None:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights), "custom_load": False}}
        self.net: Any = timm.create_model(name, features_only=True, out_indices=sorted(set(levels)), **options)
        self.normalise = Normalise(config.get("mean", listed.mean), config.get("std", listed.std))
        self._places = [sorted(set(levels)).index(level) for level in levels]

    def stages(self, pixels: Tensor) -> tuple[list[Tensor], None]:
        maps = self.net(self.normalise(pixels))
        if getattr(self.net, "output_fmt", None) == "NHWC":
            maps = [x.permute(0, 3, 1, 2) for x in maps]
        return [maps[place] for place in self._places], None


def build_backbone(recipe: Recipe, weights: Path | None = None) -> StagedBackbone:
    """With random weights, unless given a file of pretrained ones."""
    if recipe.backbone == "conv4":
        return Conv4(recipe.widths[-1])
    if recipe.backbone == "resnet18":
        return ResNet18() if weights is None else load_resnet18(weights)
    try:
        if recipe.backbone != "dinov2":
            return _timm_backbone(recipe, weights)
        backbone = DinoV2(json.loads(recipe.config), recipe.crop)
        if weights is not None:
            backbone.load_pretrained(load_file(weights))
        return backbone.eval()
    except Exception as error:  # the libraries raise many kinds
        raise CzslError(
            f"The backbone '{recipe.backbone}' cannot be built from {weights or 'its stored description'}: "
            f"{first_line(error)}. Check extract.backbone and extract.weights, or fetch the file again."
        ) from error


def _timm_backbone(recipe: Recipe, weights: Path | None) -> TimmBackbone:
    """timm lets missing weights pass, and stay random. They are the ones that differ when the file is loaded twice."""
    if weights is not None and not _is_safetensors(weights):
        raise ValueError("it is no safetensors file")
    backbone = TimmBackbone(recipe.backbone, json.loads(recipe.config), recipe.crop, weights).eval()
    if weights is not None:
        again = TimmBackbone(recipe.backbone, json.loads(recipe.config), recipe.crop, weights).state_dict()
        if missing := [name for name, x in backbone.named_parameters() if not torch.equal(x, again[name])]:
            raise ValueError(f"it lacks {some_of(missing, 3)}")
    return backbone


@torch.no_grad()
def stage_widths(backbone: StagedBackbone, crop: int) -> list[int]:
    try:
        return [maps.shape[1] for maps in backbone.stages(torch.zeros(1, crop, crop, 3))[0]]
    except (RuntimeError, AssertionError) as error:
        raise CzslError(f"The backbone cannot read {crop} pixels: {first_line(error)}. Change extract.crop.") from error


def load_resnet18(path: Path) -> ResNet18:
    """Read safetensors, or a torch file without running anything in it."""
    remedy = "Point extract.weights at a ResNet18 in torchvision's or timm's layout, or set extract.backbone to match."
    try:
        tensors = load_file(path) if _is_safetensors(path) else torch.load(path, map_location="cpu", weights_only=True)
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("fc.")}
    except Exception as error:  # the readers raise many kinds
        raise CzslError(
            f"{path} is cut, or holds more than plain tensors ({type(error).__name__}). Fetch the file again."
        ) from error
    backbone = ResNet18()
    try:
        missing, extra = backbone.load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        raise CzslError(f"{path} is not a ResNet18: its layers have other shapes. {remedy}") from error
    if wrong := [name for name in (*missing, *extra) if not name.endswith("num_batches_tracked")]:
        raise CzslError(f"{path} is not a ResNet18: it differs in {some_of(wrong, 3)}. {remedy}")
    return backbone.eval()


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"
