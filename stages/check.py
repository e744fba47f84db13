"""check: fingerprint the files that params.yaml names, which DVC would otherwise not watch, and the shared code.

It runs first and every time, so a mistake in params.yaml stops `dvc repro` before any slow work.
"""

import os
from pathlib import Path

from pipeline.errors import CzslError
from pipeline.features.weights import local_file
from pipeline.storage.digests import file_digest
from pipeline.storage.formats import Format
from stages.workspace.layout import Workspace
from stages.workspace.plugins import plugin_digests
from stages.workspace.shared_code import SHARED_CODE, shared_code_digests

FINGERPRINT = Format("fingerprint", 1, "Run `dvc repro` to make it again.")
# A file of word vectors runs to gigabytes. Beyond this size its length and date stand in for its content.
HASHED_BYTES = 1 << 28


def check(workspace: Workspace) -> None:
    weights, vectors = {}, {}
    for dataset in workspace.params.datasets:
        settings = workspace.params.for_dataset(dataset)
        for key, name in (("backbone", settings.extract.backbone), ("weights", settings.extract.weights)):
            if name is not None and local_file(name, workspace.root) is not None:
                weights[name] = fingerprint(workspace.resolve(name), f"extract.{key}")
        if settings.embed.vectors is not None:
            vectors[settings.embed.vectors] = fingerprint(workspace.resolve(settings.embed.vectors), "embed.vectors")
        elif (folder := workspace.resolve(settings.embed.encoder)).is_dir():
            vectors[settings.embed.encoder] = fingerprint(folder, "embed.encoder")
    for name, files in (("weights", weights), ("vectors", vectors), ("plugins", plugin_digests(workspace))):
        FINGERPRINT.write_json(workspace.fingerprint(name), {"files": files})
    for group in SHARED_CODE:
        FINGERPRINT.write_json(workspace.fingerprint(f"{group}-code"), {"files": shared_code_digests(group)})


def fingerprint(path: Path, key: str) -> list[str]:
    if not path.exists():
        raise CzslError(f"{path} does not exist. Put it there, or correct {key} in params.yaml.")
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    return [_of_file(file, file.stat()) for file in files]


def _of_file(path: Path, status: os.stat_result) -> str:
    return file_digest(path) if status.st_size <= HASHED_BYTES else f"{status.st_size} {status.st_mtime_ns}"
