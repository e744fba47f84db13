"""Find a backbone's description and its pretrained weights. There is no fallback: others would give other figures."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import CzslError, first_line
from pipeline.storage.digests import file_digest

TORCHVISION = "torchvision/IMAGENET1K_V1"
TORCHVISION_URL = "https://download.pytorch.org/models/resnet18-f37072fd.pth"
TORCHVISION_SHA256 = "f37072fd47e89c5e827621c5baffa7500819f7896bbacec160b1a16c560e07ec"
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
HUB_FILE, HUB_CONFIG = "model.safetensors", "config.json"
TIMM = "timm/"
# What a DINOv2 is built from. The rest of its config.json is never read.
DINOV2_KEYS = ("hidden_size", "num_hidden_layers", "num_attention_heads", "mlp_ratio", "patch_size", "use_swiglu_ffn")


@dataclass(frozen=True)
class Weights:
    name: str
    path: Path
    sha256: str


def local_file(name: str, base: Path) -> Path | None:
    """The file that `name` means, which need not exist, or None if it names something to download."""
    path = base / Path(name).expanduser()
    if path.is_dir():
        return path / HUB_FILE
    is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not name.endswith(FILE_SUFFIXES)
    return None if is_hub_name and not path.exists() else path


def find_weights(name: str, base: Path) -> Weights:
    """`name` is a file or a folder (relative to `base`), a Hugging Face repository, or `TORCHVISION`."""
    path = local_file(name, base)
    if path is None:
        path = _download(name, HUB_FILE)
    elif not path.is_file():
        raise CzslError(
            f"The weights file {path} does not exist. Put it there, or correct extract.backbone or extract.weights."
        )
    weights = Weights(name, path, file_digest(path))
    if name == TORCHVISION and weights.sha256 != TORCHVISION_SHA256:
        raise CzslError(f"{path} is not torchvision's ResNet18: its checksum differs. Delete it and run again.")
    return weights


def find_architecture(backbone: str, base: Path) -> tuple[str, str]:
    """A recipe's `backbone` and `config`, from a Hugging Face repository or a folder like one."""
    local = local_file(backbone, base)
    if local is None and backbone.startswith(TIMM):  # timm knows its own by name
        name = backbone.removeprefix(TIMM)
        return ("resnet18" if name.split(".")[0] == "resnet18" else name), "{}"
    path = _download(backbone, HUB_CONFIG) if local is None else local.with_name(HUB_CONFIG)
    remedy = "Set extract.backbone to a timm model (timm/resnet50.a1_in1k) or a DINOv2 (facebook/dinov2-small)."
    try:
        config: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        if config.get("model_type") == "dinov2":
            return "dinov2", json.dumps({key: config[key] for key in DINOV2_KEYS if key in config})
        inputs = {key: value for key, value in config.get("pretrained_cfg", {}).items() if key in ("mean", "std")}
        if re.fullmatch(r"[\w.]+", config["architecture"]):  # timm would follow an address
            return config["architecture"], json.dumps(inputs)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    raise CzslError(f"'{backbone}' has no {HUB_CONFIG} that describes a backbone czsl can build. {remedy}")


def _download(name: str, file: str) -> Path:
    try:
        return _from_torchvision() if name == TORCHVISION else _from_hub(name, file)
    except Exception as error:  # each HTTP client and hub version has errors of its own
        address = TORCHVISION_URL if name == TORCHVISION else f"https://huggingface.co/{name}/resolve/main/{file}"
        remedy = "extract.weights in params.yaml to that file's path"
        if file == HUB_CONFIG:
            remedy = f"extract.backbone in params.yaml to a folder that holds it and {HUB_FILE}"
        raise CzslError(
            f"The backbone '{name}' could not be downloaded: {first_line(error)}. Check the name and the "
            f"network, or fetch {address} elsewhere and set {remedy}."
        ) from error


def _from_hub(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))


def _from_torchvision() -> Path:
    import torch

    path = Path(torch.hub.get_dir()) / "checkpoints" / TORCHVISION_URL.rsplit("/", 1)[1]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(TORCHVISION_URL, os.fspath(path), hash_prefix=TORCHVISION_SHA256)
    return path
