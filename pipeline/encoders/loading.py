"""From params to a feature spec, and from a spec to its encoder."""

import importlib
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.encoders.registry import FAMILIES, family_of
from pipeline.encoders.weights import HUB_CONFIG, download, find_weights, local_file
from pipeline.errors import CzslError, first_line
from pipeline.features.spec import FeatureSpec
from pipeline.settings.data import ExtractSettings

if TYPE_CHECKING:
    from pipeline.encoders.base import Encoder


def find_architecture(backbone: str, base: Path) -> tuple[str, str]:
    """A spec's `backbone` and `config`, from a Hugging Face repository or a folder like one."""
    local = local_file(backbone, base)
    if local is None and backbone.startswith("timm/"):  # timm knows its own by name
        name = backbone.removeprefix("timm/")
        return (name.split(".")[0] if name.split(".")[0] in FAMILIES else name), "{}"
    path = download(backbone, HUB_CONFIG) if local is None else local.with_name(HUB_CONFIG)
    remedy = "Set extract.backbone to a timm model (timm/resnet50.a1_in1k) or a DINOv2 (facebook/dinov2-small)."
    try:
        config: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        if (name := config.get("model_type", "")) in FAMILIES:
            return name, json.dumps({key: config[key] for key in FAMILIES[name].config_keys if key in config})
        inputs = {key: value for key, value in config.get("pretrained_cfg", {}).items() if key in ("mean", "std")}
        if re.fullmatch(r"[\w.]+", config["architecture"]):  # timm would follow an address
            return config["architecture"], json.dumps(inputs)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    raise CzslError(f"'{backbone}' has no {HUB_CONFIG} that describes a backbone czsl can build. {remedy}")


def feature_spec(settings: ExtractSettings, base: Path, device: str) -> FeatureSpec:
    """torch is imported only to ask the device what it can do, or an unfamiliar encoder what arrays it gives."""
    (backbone, config), weights = find_architecture(settings.backbone, base), find_weights(settings.weights_name, base)
    family = family_of(backbone)
    spec = FeatureSpec(backbone, weights.name, weights.sha256, *settings.sides, config=config, widths=family.widths)
    if settings.fast:
        from pipeline.devices import choose_device
        from pipeline.features.runtimes import fastest_precision

        precision = fastest_precision(backbone.startswith(family.int8), choose_device(device))
        spec = replace(spec, precision=precision, reduced_decoding=True)
    if family.widths:
        return spec
    widths = array_widths(build_encoder(spec), spec.crop)
    return replace(spec, arrays=list(widths), widths=list(widths.values()))


def build_encoder(spec: FeatureSpec, weights: Path | None = None) -> "Encoder":
    try:
        return importlib.import_module(family_of(spec.backbone).module).build(spec, weights).eval()
    except CzslError:
        raise
    except Exception as error:  # the libraries raise many kinds
        raise CzslError(
            f"The backbone '{spec.backbone}' cannot be built from {weights or 'its stored description'}: "
            f"{first_line(error)}. Check extract.backbone and extract.weights, or fetch the file again."
        ) from error


def pretrained_encoder(spec: FeatureSpec, base: Path) -> "Encoder":
    """With the very weights that the spec names, if it names any. A relative path to them starts at `base`."""
    weights = find_weights(spec.weights, base) if spec.weights_sha256 else None
    if weights and weights.sha256 != spec.weights_sha256:
        raise CzslError(f"{weights.path} has changed since the features were extracted. Run `dvc repro`.")
    return build_encoder(spec, weights.path if weights else None)


def array_widths(encoder: "Encoder", crop: int) -> dict[str, int]:
    import torch

    try:
        with torch.no_grad():
            return {name: x.shape[1] for name, x in encoder.encode_images(torch.zeros(1, crop, crop, 3)).items()}
    except (RuntimeError, AssertionError) as error:
        raise CzslError(f"The backbone cannot read {crop} pixels: {first_line(error)}. Change extract.crop.") from error
