"""The image towers of vision-language models, as transformers has them.

CLIP: Radford et al., "Learning Transferable Visual Models From Natural Language Supervision" (2021). SigLIP: Zhai et
al., "Sigmoid Loss for Language Image Pre-Training" (2023). SigLIP 2: Tschannen et al. (2025).
"""

import json
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers import CLIPVisionConfig, CLIPVisionModel, SiglipVisionConfig, SiglipVisionModel

from pipeline.encoders.base import Normalise, StagedEncoder, evenly, load_part
from pipeline.encoders.registry import family_of
from pipeline.features.spec import STAGES, FeatureSpec


class ImageTower(StagedEncoder):
    """Its maps are the patch tokens of five evenly spaced blocks, and its embedding is the one that text is matched to.

    Tokens are wide, so they are pooled by their mean alone. Weights are stored under the names of the hub's files.
    """

    arrays = STAGES

    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__()
        config, is_clip = json.loads(spec.config), spec.backbone == "clip"
        sizes = family_of(spec.backbone).described(config.get("vision_config", {})) | {"image_size": spec.crop}
        net = CLIPVisionModel(CLIPVisionConfig(**sizes)) if is_clip else SiglipVisionModel(SiglipVisionConfig(**sizes))
        self.normalise = Normalise(config["image_mean"], config["image_std"])
        self.vision_model: Any = getattr(net, "vision_model", net)  # transformers 4 wraps it
        width, self._side = net.config.hidden_size, spec.crop // net.config.patch_size
        projection = nn.Linear(width, config.get("projection_dim", 512), bias=False) if is_clip else nn.Identity()
        self.visual_projection = projection

    def stages(self, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        output = self.vision_model(self.normalise(pixels), output_hidden_states=True)
        patches = [x[:, -(self._side**2) :] for x in (*output.hidden_states[:-1], output.last_hidden_state)]
        maps = [patches[level].transpose(1, 2).unflatten(2, (self._side, -1)) for level in evenly(len(patches))]
        return maps, self.visual_projection(output.pooler_output)

    def _load_from_state_dict(self, weights: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """SigLIP 2's NaFlex embeds a flattened patch linearly. On a square picture that is this convolution."""
        name = f"{prefix}vision_model.embeddings.patch_embedding.weight"
        if name in weights and weights[name].ndim == 2:
            side = self.vision_model.embeddings.patch_size
            weights[name] = weights[name].unflatten(1, (side, side, 3)).permute(0, 3, 1, 2)


def build(spec: FeatureSpec, weights: Path | None) -> ImageTower:
    encoder = ImageTower(spec)
    if weights is not None:
        load_part(encoder, weights, {"": ""})
    return encoder
