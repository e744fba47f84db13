"""Find an encoder's pretrained weights. No others stand in for them, since those would give other figures."""

import functools
import logging
import os
import re
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

from pipeline.errors import CzslError, first_line
from pipeline.storage.digests import file_digest

log = logging.getLogger(__name__)

TORCHVISION = "torchvision/IMAGENET1K_V1"
TORCHVISION_URL = "https://download.pytorch.org/models/resnet18-f37072fd.pth"
TORCHVISION_SHA256 = "f37072fd47e89c5e827621c5baffa7500819f7896bbacec160b1a16c560e07ec"
# timm's copy of the same tensors, for machines that reach the hub and not torchvision's host.
TORCHVISION_COPY = "timm/resnet18.tv_in1k"
TORCHVISION_COPY_SHA256 = "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81"
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
HUB_FILE, HUB_CONFIG = "model.safetensors", "config.json"


@dataclass(frozen=True)
class Weights:
    """`revision` is the hub's commit, for weights that came from there."""

    name: str
    path: Path
    sha256: str
    revision: str = ""


def local_file(name: str, base: Path) -> Path | None:
    """The file that `name` means, which need not exist, or None if it names something to download."""
    path = base / Path(name).expanduser()
    if path.is_dir():
        return path / HUB_FILE
    is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not name.endswith(FILE_SUFFIXES)
    return None if is_hub_name and not path.exists() else path


def find_weights(name: str, base: Path, revision: str = "") -> Weights:
    """`name` is a file or a folder (relative to `base`), a Hugging Face repository, or `TORCHVISION`."""
    path = local_file(name, base)
    if path is None:
        path = download(name, HUB_FILE, revision)
        revision = path.parent.name if path.name == HUB_FILE else ""
    elif not path.is_file():
        raise CzslError(
            f"The weights file {path} does not exist. Put it there, or correct extract.backbone or extract.weights."
        )
    if name != TORCHVISION and (blob := path.resolve()).parent.name == "blobs" and len(blob.name) == 64:
        return Weights(name, path, blob.name, revision)  # the hub's cache names a large file by its SHA-256
    weights = Weights(name, path, _digest(path, (status := path.stat()).st_ino, status.st_ctime_ns), revision)
    if name != TORCHVISION:
        return weights
    if weights.sha256 not in (TORCHVISION_SHA256, TORCHVISION_COPY_SHA256):
        raise CzslError(f"{path} is not torchvision's ResNet18: its checksum differs. Delete it and run again.")
    return replace(weights, sha256=TORCHVISION_SHA256)  # so that either file serves what the other has given


@functools.cache
def _digest(path: Path, *version: int) -> str:
    """A process reads a file again only if it has been touched."""
    return file_digest(path)


def repository_file(name: str, base: Path, file: str, revision: str = "") -> Path:
    """A file of a Hugging Face repository, or of a folder like one, where it need not exist."""
    local = local_file(name, base)
    return download(name, file, revision) if local is None else local.with_name(file)


def is_at_hand(name: str, base: Path) -> bool:
    """Whether a repository's weights need no download."""
    from huggingface_hub import try_to_load_from_cache

    return local_file(name, base) is not None or isinstance(try_to_load_from_cache(name, HUB_FILE), str)


def is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def download(name: str, file: str, revision: str = "") -> Path:
    try:
        return _from_torchvision() if name == TORCHVISION else _from_hub(name, file, revision or None)
    except Exception as error:  # each HTTP client and hub version has errors of its own
        address = TORCHVISION_URL if name == TORCHVISION else f"https://huggingface.co/{name}/resolve/main/{file}"
        remedy = "extract.weights in params.yaml to that file's path"
        if file != HUB_FILE:
            remedy = f"extract.backbone in params.yaml to a folder that holds it and {HUB_FILE}"
        raise CzslError(
            f"The backbone '{name}' could not be downloaded: {first_line(error)}. Check the name and the "
            f"network, or fetch {address} elsewhere and set {remedy}."
        ) from error


def _from_hub(repository: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, file, revision=revision)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file, revision=revision))


def _from_torchvision() -> Path:
    import torch

    path = Path(torch.hub.get_dir()) / "checkpoints" / TORCHVISION_URL.rsplit("/", 1)[1]
    if not path.exists() and not is_at_hand(TORCHVISION_COPY, path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(TORCHVISION_URL, os.fspath(path), hash_prefix=TORCHVISION_SHA256)
        except (OSError, RuntimeError, HTTPException) as error:
            log.info("%s: %s. Fetching the same weights as %s.", TORCHVISION_URL, first_line(error), TORCHVISION_COPY)
    return path if path.exists() else _from_hub(TORCHVISION_COPY, HUB_FILE, None)
