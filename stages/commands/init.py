"""`czsl-stage init`: make a workspace, or bring one up to this installation."""

import logging
from pathlib import Path

import click

from pipeline.core.errors import CzslError
from pipeline.encoders.cost import announce
from stages.commands.options import PATH
from stages.dvc.workload import announce_trainings
from stages.workspace.layout import Workspace
from stages.workspace.setup import is_workspace, make_workspace, update_workspace

log = logging.getLogger(__name__)


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option(
    "--preset",
    type=click.Choice(["paper", "photos", "best"]),
    help="Settings for the papers, for your photos, or our strongest for the benchmarks.",
)
def command(folder: Path, preset: str | None) -> None:
    """Make a workspace in DIR or, if it is one, bring it up to this version of czsl. No file of yours is lost.

    A workspace is a git repository in which `dvc repro` trains and compares the models that its params.yaml lists.
    """
    folder = folder.absolute()
    if not is_workspace(folder):
        make_workspace(folder, preset)
        log.info("Made the workspace %s. In it, run `dvc repro`, after `czsl-stage add` for your own photos.", folder)
        workspace = Workspace.open(folder)
        announce(workspace.params.extract, folder)
        if preset in ("paper", "best"):
            announce_trainings(workspace)
    elif preset:
        raise CzslError(f"{folder} is a workspace already. A preset would overwrite its params: name another folder.")
    else:
        changes = "".join(f"\n  {change}" for change in update_workspace(folder))
        log.info("%s is a workspace, and its params are as they were. %s", folder, changes or "It is up to date.")
