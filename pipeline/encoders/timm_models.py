"""Any model of timm's that gives feature maps."""

import json
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from pipeline.encoders.base import Normalise, StagedEncoder, evenly
from pipeline.encoders.weights import is_safetensors
from pipeline.errors import some_of
from pipeline.features.spec import FeatureSpec


class TimmEncoder(StagedEncoder):
    """`config` may hold the `mean` and `std` of its inputs."""

    def __init__(self, name: str, config: dict[str, Any], crop: int, weights: Path | None) -> None:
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


def build(spec: FeatureSpec, weights: Path | None) -> TimmEncoder:
    """timm silently leaves missing weights random, so the file is loaded twice to find those that differ."""
    if weights is not None and not is_safetensors(weights):
        raise ValueError("it is no safetensors file")
    backbone = TimmEncoder(spec.backbone, json.loads(spec.config), spec.crop, weights).eval()
    if weights is not None:
        again = TimmEncoder(spec.backbone, json.loads(spec.config), spec.crop, weights).state_dict()
        if missing := [name for name, x in backbone.named_parameters() if not torch.equal(x, again[name])]:
            raise ValueError(f"it lacks {some_of(missing, 3)}")
    return backbone
