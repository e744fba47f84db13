"""add: register a dataset of the user's. Nothing is changed unless all of it can be read."""

import os
from pathlib import Path
from typing import Any

from pipeline.errors import CzslError
from pipeline.reporting.data_views import audit_text
from pipeline.settings.data import Source
from pipeline.settings.params import BUILT_IN, ORIGIN
from pipeline.settings.registry import NAME_PATTERN, NAME_RULE
from stages.download import prepare, save
from stages.workspace.layout import Workspace
from stages.workspace.params import edited_params
from stages.workspace.scratch import exclusively

# DVC or the stages rewrite these, so the user's files must not be in them.
MANAGED = ("reports", ".scratch", "data/checks", "data/features", "data/models", "data/scores", "data/results")


def add(workspace: Workspace, name: str, source: Source) -> str:
    """`source.path` is as the user typed it. Returns the audit, as text."""
    if not NAME_PATTERN.fullmatch(name):
        raise CzslError(f"'{name}' cannot name a dataset. {NAME_RULE}")
    if name in BUILT_IN:
        raise CzslError(
            f"'{name}' is a built-in dataset. Choose another name. To use your own copy of a benchmark, "
            f"put its path under download.addresses in {ORIGIN}."
        )
    entry = source.model_dump(exclude_defaults=True) | {"path": _stored_path(workspace, name, Path(source.path))}

    def register(document: Any) -> None:
        listed = list(workspace.params.datasets)
        if not workspace.params.sources and listed == ["shapes"]:
            listed = []
        document.setdefault("datasets", [])[:] = dict.fromkeys([*listed, name])
        if not document.get("sources"):
            document["sources"] = {}
        document["sources"][name] = entry

    params, _ = edited_params(workspace.root / ORIGIN, register)
    with exclusively(workspace, f"download-{name}"):
        manifest, audit = prepare(Workspace(workspace.root, params), name)
        save(workspace, name, manifest, audit)
    with exclusively(workspace, "params"):  # read again: another `add` may have finished meanwhile
        workspace = Workspace.open(workspace.root)
        _, save_params = edited_params(workspace.root / ORIGIN, register)
        save_params()
    return audit_text(name, manifest, audit, workspace.audit(name))


def _stored_path(workspace: Workspace, name: str, typed: Path) -> str:
    """Relative to the workspace if it lies inside, so that the two can move together."""
    path = Path(os.path.normpath(typed.expanduser().absolute()))
    rewritten = [workspace.root / managed for managed in MANAGED]
    if path == workspace.manifest_path(name) or any(path.is_relative_to(managed) for managed in rewritten):
        raise CzslError(f"{path} lies where the pipeline writes and deletes. Move it elsewhere first.")
    if "${" in str(path):
        raise CzslError(f"{path} has '${{' in it, which DVC would read as a variable. Rename it.")
    return str(path.relative_to(workspace.root) if path.is_relative_to(workspace.root) else path)
