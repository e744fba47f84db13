"""add: register a dataset of the user's. Nothing is changed unless all of it can be read."""

import logging
import os
from pathlib import Path
from typing import Any

from pipeline.errors import CzslError
from pipeline.models.registry import NAME_PATTERN, NAME_RULE
from pipeline.reporting.data_views import audit_text
from pipeline.settings.data import Source
from pipeline.settings.params import BUILT_IN, ORIGIN
from stages.download import prepare, save
from stages.workspace.layout import Workspace
from stages.workspace.ownership import require_unmanaged
from stages.workspace.params import edited_params
from stages.workspace.scratch import exclusively

log = logging.getLogger(__name__)


def add(workspace: Workspace, name: str, source: Source) -> str:
    """`source.path` is as the user typed it. Returns the audit, as text."""
    if not NAME_PATTERN.fullmatch(name):
        raise CzslError(f"'{name}' cannot name a dataset. {NAME_RULE}")
    if name in BUILT_IN:
        raise CzslError(
            f"'{name}' is a built-in dataset. Choose another name. To use your own copy of a benchmark, "
            f"put its path under download.addresses in {ORIGIN}."
        )
    path = Path(os.path.normpath(Path(source.path).expanduser().absolute()))
    entry = source.model_dump(exclude_defaults=True) | _stored_place(workspace, name, path)

    def register(document: Any) -> None:
        listed = list(workspace.params.datasets)
        if not workspace.params.sources and listed == ["shapes"]:
            listed = []
        document.setdefault("datasets", [])[:] = dict.fromkeys([*listed, name])
        if not document.get("sources"):
            document["sources"] = {}
        document["sources"][name] = entry

    is_new = getattr(workspace.params.sources.get(name), "path", None) != entry["path"]
    params, _ = edited_params(workspace.root / ORIGIN, register)
    with exclusively(workspace, f"download-{name}"):
        manifest, audit = prepare(Workspace(workspace.root, params), name)
        save(workspace, name, manifest, audit)
    with exclusively(workspace, "params"):  # read again: another `add` may have finished meanwhile
        workspace = Workspace.open(workspace.root)
        _, save_params = edited_params(workspace.root / ORIGIN, register)
        save_params()
    if is_new and path.is_relative_to(workspace.root):
        log.warning(
            "%s lies inside the workspace. If git tracks it, `dvc exp apply` puts back that experiment's version, and "
            "only stashes your later edits. Keep it outside, or commit your edits first.",
            path,
        )
    return audit_text(name, manifest, audit, workspace.audit(name))


def _stored_place(workspace: Workspace, name: str, path: Path) -> dict[str, str]:
    """The data is found again after the workspace has moved, whether it moved too or not."""
    require_unmanaged(workspace, [path])
    if path == workspace.manifest_path(name):
        raise CzslError(f"{path} is where the pipeline writes the dataset's manifest. Move it elsewhere first.")
    inside = path.is_relative_to(workspace.root)
    place = (
        {"path": str(path.relative_to(workspace.root))}
        if inside
        else {"path": str(path), "added_in": str(workspace.root)}
    )
    for text in (text for text in place.values() if "${" in text):
        raise CzslError(f"{text} has '${{' in it, which DVC would read as a variable. Rename it.")
    return place
