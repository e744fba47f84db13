"""DINOv2, on timm's vision transformer: stored weights then keep their names whatever version of transformers is in."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.features.backbone import Normalise, StagedBackbone, evenly

# From the names in a Hugging Face checkpoint to timm's.
RENAMED = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention.query": "attn.qkv",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "weights_in": "fc1",
    "weights_out": "fc2",
    "layernorm": "norm",
}


class DinoV2(StagedBackbone):
    """Its maps are patch tokens, from the embedding to the last block. Its feature is the class token."""

    def __init__(self, config: dict[str, Any], crop: int) -> None:
        import timm

        super().__init__()
        width, options = config["hidden_size"], {"mlp_ratio": config["mlp_ratio"]}
        if config.get("use_swiglu_ffn"):
            gated = (int(width * config["mlp_ratio"] * 2 / 3) + 7) // 8 * 8
            options = {
                "mlp_ratio": (2 * gated + 0.5) / width,
                "mlp_layer": timm.layers.SwiGLUPacked,
                "act_layer": nn.SiLU,
            }
        self.normalise, self._side = Normalise(), crop // config["patch_size"]
        self.net: Any = timm.models.VisionTransformer(
            img_size=crop,
            patch_size=config["patch_size"],
            num_classes=0,
            embed_dim=width,
            depth=config["num_hidden_layers"],
            num_heads=config["num_attention_heads"],
            init_values=1.0,
            **options,
        )

    def load_pretrained(self, tensors: dict[str, Tensor]) -> None:
        own = {}
        for name, tensor in tensors.items():
            if ".query." in name:
                tensor = torch.cat([tensors[name.replace("query", part)] for part in ("query", "key", "value")])
            if not any(part in name for part in (".key.", ".value.", "mask_token")):
                for theirs, ours in RENAMED.items():
                    name = name.replace(theirs, ours)
                own[name] = tensor.float()
        first, places = own["pos_embed"][:, :1], own["pos_embed"][:, 1:].mT
        grid = nn.functional.interpolate(
            places.unflatten(2, (math.isqrt(places.shape[2]), -1)), self._side, mode="bicubic"
        )
        self.net.load_state_dict(own | {"pos_embed": torch.cat([first, grid.flatten(2).mT], dim=1)})

    def stages(self, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        patches = self.net.patch_embed(self.normalise(pixels))
        tokens = [torch.cat([self.net.cls_token.expand(patches.shape[0], -1, -1), patches], dim=1) + self.net.pos_embed]
        for block in self.net.blocks:
            tokens.append(block(tokens[-1]))
        tokens[-1] = self.net.norm(tokens[-1])
        shape = (-1, self.net.embed_dim, self._side, self._side)
        return [tokens[level][:, 1:].transpose(1, 2).reshape(shape) for level in evenly(len(tokens))], tokens[-1][:, 0]
