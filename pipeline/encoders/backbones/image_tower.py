"""The image towers of vision-language models, as transformers has them.

CLIP: Radford et al., "Learning Transferable Visual Models From Natural Language Supervision" (2021). SigLIP: Zhai et
al., "Sigmoid Loss for Language Image Pre-Training" (2023). SigLIP 2: Tschannen et al. (2025).
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import CLIPVisionConfig, CLIPVisionModel, SiglipVisionConfig, SiglipVisionModel

from pipeline.encoders.backbones.token_merging import Tokens
from pipeline.encoders.base import Encoder, Normalise, stage_levels
from pipeline.encoders.registry import family_of
from pipeline.encoders.tokens import TOKENS
from pipeline.encoders.weight_files import load_part
from pipeline.runtime.spec import LAST_STAGE, STAGES, FeatureSpec


class ImageTower(Encoder):
    """Its arrays are the mean patch token at four evenly spaced levels, and the embedding that text is matched to.

    Level n is what block n leaves, and level 0 the embedded patches. Weights are stored under the names of the hub's
    files. If the spec's config has `kept_tokens`, each block merges the patch tokens down to its number there. If it
    has `token_level`, the tokens of that level are one more array.
    """

    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__()
        config, is_clip = json.loads(spec.config), spec.backbone == "clip"
        sizes = family_of(spec.backbone).allowed_config(config.get("vision_config", {}))
        sizes |= {"image_size": spec.crop, "attn_implementation": "sdpa"}  # fused attention
        net = CLIPVisionModel(CLIPVisionConfig(**sizes)) if is_clip else SiglipVisionModel(SiglipVisionConfig(**sizes))
        self.normalise = Normalise(config["image_mean"], config["image_std"])
        self.vision_model: Any = getattr(net, "vision_model", net)  # transformers 4 wraps it
        width, projected = net.config.hidden_size, config.get("projection_dim", 512)
        self.visual_projection = nn.Linear(width, projected, bias=False) if is_clip else nn.Identity()
        self.widths = dict.fromkeys(STAGES, width) | {LAST_STAGE: projected if is_clip else width}
        self._is_clip, self._class_tokens = is_clip, 1 if is_clip else 0
        patches = (spec.crop // net.config.patch_size) ** 2
        self._kept_tokens = config.get("kept_tokens") or [patches] * net.config.num_hidden_layers
        self._token_level = config.get("token_level")

    def encode_images(self, pixels: Tensor, arrays: Sequence[str] | None = None) -> dict[str, Tensor]:
        return self.encode_tokens(self.embedded(pixels), 0)

    def embedded(self, pixels: Tensor) -> Tokens:
        """Return the tokens of level 0."""
        embedded = self.vision_model.embeddings(self.normalise(pixels))
        return Tokens(self.vision_model.pre_layrnorm(embedded) if self._is_clip else embedded)

    def encode_tokens(self, tokens: Tokens, level: int) -> dict[str, Tensor]:
        """Run the blocks that follow the tokens' level, and return the arrays of that level and of later ones."""
        levels, last = {level: tokens}, len(self._kept_tokens)
        for number in range(level, last):
            block, count = self.vision_model.encoder.layers[number], self._class_tokens + self._kept_tokens[number]
            levels[number + 1] = self._run_block(block, levels[number], count)
        early_stages = zip(STAGES[:-1], stage_levels(last + 1), strict=False)
        arrays = {name: levels[own].mean(self._class_tokens) for name, own in early_stages if own in levels}
        arrays[LAST_STAGE] = self._embedding(levels[last]).float()
        if self._token_level in levels:
            arrays[TOKENS] = levels[self._token_level].packed()
        return arrays

    def _embedding(self, tokens: Tokens) -> Tensor:
        """Pool the last tokens. In SigLIP's attention pooling, a merged token counts for all those that it holds."""
        model = self.vision_model
        if self._is_clip:
            return self.visual_projection(model.post_layernorm(tokens.values[:, 0]))
        head, values = model.head, model.post_layernorm(tokens.values)
        bias = None if tokens.places is None else tokens.sizes().log().to(values.dtype)
        # torch's attention puts the tokens first. Unless they lie so, it copies its weights for each of them.
        values = values.transpose(0, 1).contiguous().transpose(0, 1)
        queries = head.probe.repeat(values.shape[0], 1, 1)
        pooled = head.attention(queries, values, values, key_padding_mask=bias, need_weights=False)[0]
        return (pooled + head.mlp(head.layernorm(pooled)))[:, 0]

    def _run_block(self, block: Any, tokens: Tokens, count: int) -> Tokens:
        """Run a block, and merge the tokens down to `count` between its attention and its MLP."""
        normalised = block.layer_norm1(tokens.values)
        attended = block.self_attn(hidden_states=normalised, attention_mask=tokens.attention_bias())[0]
        tokens = tokens._replace(values=tokens.values + attended)
        if count < int(normalised.shape[1]):
            tokens = tokens.merged(count, protected=self._class_tokens)
        return tokens._replace(values=tokens.values + block.mlp(block.layer_norm2(tokens.values)))

    def _load_from_state_dict(self, weights: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Turn the linear patch embedding of SigLIP 2's NaFlex into the convolution that it equals on a square."""
        name = f"{prefix}vision_model.embeddings.patch_embedding.weight"
        if name in weights and weights[name].ndim == 2:
            side = self.vision_model.embeddings.patch_size
            weights[name] = weights[name].unflatten(1, (side, side, 3)).permute(0, 3, 1, 2).contiguous()


def build(spec: FeatureSpec, weights: Path | None) -> ImageTower:
    if weights is None:
        return ImageTower(spec)
    with torch.device("meta"):
        tower = ImageTower(spec)
    load_part(tower, weights)
    return tower
