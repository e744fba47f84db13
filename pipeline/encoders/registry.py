"""Every family of encoders by name. An entry names its module as text, so that reading params never imports torch."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.features.spec import RESNET18_WIDTHS, FeatureSpec


class Family(NamedTuple):
    """`module` has a function `build(spec, weights)`, which leaves the weights random if it is given no file.

    A repository belongs to the family that its `model_type` names, and `config_keys` of its config.json go into the
    spec. Known `widths` save building the network to measure them. Backbones whose names start with `int8` bear it.
    """

    module: str
    config_keys: tuple[str, ...] = ()
    widths: Sequence[int] = ()
    int8: tuple[str, ...] = ()


_DINOV2 = ("hidden_size", "num_hidden_layers", "num_attention_heads", "mlp_ratio", "patch_size", "use_swiglu_ffn")
FAMILIES = {
    "resnet18": Family("pipeline.encoders.resnet18", widths=RESNET18_WIDTHS, int8=("resnet",)),
    "conv4": Family("pipeline.encoders.conv4", widths=FeatureSpec.conv4(84).widths),
    "dinov2": Family("pipeline.encoders.dinov2", _DINOV2),
    "timm": Family("pipeline.encoders.timm_models", int8=("resnet",)),
}


def family_of(backbone: str) -> Family:
    return FAMILIES.get(backbone, FAMILIES["timm"])
