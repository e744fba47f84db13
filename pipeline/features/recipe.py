"""What decides a feature, and how a backbone's output is laid out. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline.storage.digests import value_digest

LAST_STAGE = "features"
# Five places along any backbone, from its first layer to its last.
STAGES = ("stem", "stage1", "stage2", "stage3", LAST_STAGE)
# Each stage is pooled by its mean, by its mean where the object is, and by its standard deviation.
POOLINGS = ("", "focus/", "spread/")
ARRAYS = tuple(pooling + stage for pooling in POOLINGS for stage in STAGES)
RESNET18_WIDTHS = (64, 64, 128, 256, 512)
CONV4_WIDTHS = (64,) * len(STAGES)
FLOAT32, BFLOAT16, INT8 = "float32", "bfloat16", "int8"


@dataclass(frozen=True)
class Recipe:
    """Everything but the picture that decides a feature.

    `backbone` is `resnet18`, `conv4`, `dinov2` or a timm model's name, and `config` is what else builds it, as JSON.
    """

    backbone: str
    weights: str
    weights_sha256: str
    resize: int
    crop: int
    precision: str = FLOAT32
    reduced_decoding: bool = False
    config: str = "{}"
    widths: Sequence[int] = RESNET18_WIDTHS

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", CONV4_WIDTHS if self.backbone == "conv4" else tuple(map(int, self.widths)))

    @classmethod
    def conv4(cls, crop: int) -> "Recipe":
        return cls("conv4", "Conv-4 from scratch", "", round(crop * 8 / 7), crop)

    def exact(self) -> "Recipe":
        """Without the short cuts of `fast` but its size: a backbone that is trained takes none of the others."""
        return replace(self, precision=FLOAT32, reduced_decoding=False)

    @property
    def title(self) -> str:
        """The backbone as tables name it: a hub's name, or a file's without its folder."""
        name = Path(self.weights).name if Path(self.weights).is_absolute() else self.weights
        return f"{name}, fast" if self.reduced_decoding else name

    @property
    def transform(self) -> str:
        decoding = "reduced JPEG decoding, " if self.reduced_decoding else ""
        return f"{decoding}upright RGB, bilinear resize {self.resize}, centre crop {self.crop}, normalised"

    @property
    def digest(self) -> str:
        """The same weights under another name give the same features."""
        return value_digest(ARRAYS, self.backbone, self.config, self.weights_sha256, self.transform, self.precision)

    def widths_of(self, arrays: Sequence[str]) -> tuple[int, ...]:
        return tuple(self.widths[ARRAYS.index(name) % len(STAGES)] for name in arrays)

    def columns(self, arrays: Sequence[str]) -> np.ndarray:
        """Where the named arrays lie in the backbone's whole output."""
        starts = np.cumsum([0, *self.widths_of(ARRAYS)])
        return np.concatenate([np.arange(*starts[ARRAYS.index(name) :][:2]) for name in arrays])
