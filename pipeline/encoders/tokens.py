"""The patch tokens of an image tower, as one more array of its feature spec. Nothing here imports torch."""

import json
from dataclasses import replace
from typing import NamedTuple

from pipeline.core.errors import CzslError
from pipeline.core.hardware import is_cpu
from pipeline.core.settings.data import SIGLIP
from pipeline.core.wording import extract_setting
from pipeline.encoders.registry import family_of
from pipeline.runtime.spec import FeatureSpec

TOKENS = "tokens"
# transformers' default, which a config.json leaves out.
USUAL_BLOCKS = 12
# How many of the last blocks a CPU tunes, unless it is told.
CPU_BLOCKS = 4


class TokenShape(NamedTuple):
    """How many tokens a photo has at some level, how wide they are, and how many there were before any were merged."""

    tokens: int
    width: int
    original_tokens: int

    @property
    def packed_width(self) -> int:
        """The length of a photo's row in `Tokens.packed`."""
        return self.tokens * self.width + (self.original_tokens if self.tokens < self.original_tokens else 0)


def require_tower(backbone: str, user: str) -> None:
    """Raise unless the architecture is an image tower, which alone has tokens. `user` names what needs them."""
    if not family_of(backbone).text:
        raise CzslError(
            f"{user} needs a SigLIP or a CLIP as the backbone, and this one is a {backbone}. "
            f"Use {extract_setting('backbone', SIGLIP)}."
        )


def block_count(spec: FeatureSpec) -> int:
    return int(json.loads(spec.config).get("vision_config", {}).get("num_hidden_layers", USUAL_BLOCKS))


def first_tuned_level(spec: FeatureSpec, blocks: int | str, device: str) -> int:
    """Return the level whose tokens enter the first tuned block, for that value of `adapters.blocks`."""
    if blocks == "auto":
        blocks = CPU_BLOCKS if is_cpu(device) else "all"
    return 0 if blocks == "all" else max(0, block_count(spec) - int(blocks))


def token_shape(spec: FeatureSpec, level: int) -> TokenShape:
    """Return the shape of what block number `level` leaves. Level 0 is the embedded patches."""
    config, is_clip = json.loads(spec.config), spec.backbone == "clip"
    patches = (spec.crop // config.get("vision_config", {}).get("patch_size", 32 if is_clip else 16)) ** 2
    kept = [patches, *config.get("kept_tokens", [patches] * level)][level]
    class_tokens = 1 if is_clip else 0
    return TokenShape(class_tokens + kept, spec.widths[0], class_tokens + patches)


def with_tokens(spec: FeatureSpec, level: int) -> FeatureSpec:
    """Return the spec of an encoder that gives the same arrays, and after them the tokens of this level."""
    arrays = [name for name in spec.arrays if name != TOKENS]
    widths = [*spec.widths_of(arrays), token_shape(spec, level).packed_width]
    config = json.dumps(json.loads(spec.config) | {"token_level": level})
    return replace(spec, arrays=[*arrays, TOKENS], widths=widths, config=config)
