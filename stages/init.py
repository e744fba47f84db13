"""init: make a workspace from the installed package. It never overwrites anything."""

import logging
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

import pipeline
from pipeline.errors import CzslError, first_line
from pipeline.settings.params import ORIGIN
from pipeline.storage.atomic import write_text
from stages.workspace.params import edited_params

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parent
# A wheel carries these beside this file; in a checkout they are the project's own.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent
COPIED = (".dvcignore", "dvc.yaml", ORIGIN)
WRITTEN = {
    ".gitignore": "/data/\n/.scratch/\n/dvc_plots/\n/.venv/\n*.partial\n__pycache__/\n",
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
}
# For a git that has no identity set. It stays in the workspace's own configuration.
FALLBACK_IDENTITY = {"user.name": "czsl", "user.email": "czsl@localhost"}


def init(folder: Path, preset: str | None) -> None:
    folder = folder.absolute()
    links = _links()
    if all((folder / name).exists() for name in COPIED) and any((folder / name).is_symlink() for name in links):
        _mend_links(folder, links)
        return
    _require_room(folder, [*COPIED, ".dvc", "reports", *links])
    for name, text in WRITTEN.items():
        if not (folder / name).exists():
            write_text(folder / name, text)
        else:
            log.warning("%s is left as it is. Add these lines to it:\n%s", folder / name, text)
    for name in COPIED:
        write_text(folder / name, (TEMPLATE / name).read_text(encoding="utf-8"))
    if preset is not None:
        changes = YAML().load(PACKAGE / "presets" / f"{preset}.yaml")
        _, save = edited_params(folder / ORIGIN, lambda document: _apply(document, changes))
        save()
    for name, target in links.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)
    _commit(folder, [*COPIED, *links, *WRITTEN])
    log.info(
        "Made the workspace %s. In it, run `czsl-stage add NAME PATH` for your own photos, and `dvc repro`.", folder
    )


def _links() -> dict[str, Path]:
    """dvc.yaml names the code that each stage depends on, and the program that it runs, by these paths."""
    places = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).parent), os.environ.get("PATH", "")]
    program = shutil.which("czsl-stage", path=os.pathsep.join(places))
    if program is None:
        raise CzslError("The program czsl-stage is not installed. Install the package with pip, and run that.")
    return {"pipeline": Path(pipeline.__file__).parent, "stages": PACKAGE, "bin/czsl-stage": Path(program).absolute()}


def _require_room(folder: Path, names: list[str]) -> None:
    if shutil.which("git") is None:
        raise CzslError("A workspace is a git repository, and git is not installed. Install it, and run this again.")
    if folder.exists() and not folder.is_dir():
        raise CzslError(f"{folder} is a file. Name a folder.")
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise CzslError(f"{folder} already has {', '.join(taken)}, and nothing is overwritten. Name another folder.")


def _mend_links(folder: Path, links: dict[str, Path]) -> None:
    """A workspace that was cloned, or whose installation has moved, has links that lead nowhere."""
    broken = {name: target for name, target in links.items() if not (folder / name).exists()}
    if not broken:
        raise CzslError(f"{folder} is a workspace already, and nothing is overwritten. Name another folder.")
    for name, target in broken.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(target)
    log.info("%s is a workspace already. Linked %s to this installation.", folder, ", ".join(broken))


def _apply(document: Any, changes: Any) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and document.get(key):
            _apply(document[key], value)
        else:
            document[key] = value


def _commit(folder: Path, names: list[str]) -> None:
    """`dvc exp run` needs one commit. It holds the files made here, and none of the user's."""

    def git(*arguments: str, check: bool = True) -> bool:
        done = subprocess.run(["git", "-C", str(folder), *arguments], capture_output=True, text=True, check=False)
        if check and done.returncode:
            cause = first_line(RuntimeError(done.stderr))
            raise CzslError(f"`git {arguments[0]}` failed in {folder}: {cause}. The files are there: commit them.")
        return not done.returncode

    if not (folder / ".git").exists():
        git("init", "--quiet")
    for key, value in FALLBACK_IDENTITY.items():
        if not git("config", key, check=False):
            git("config", key, value)
    git("add", "--force", "--", *names)
    git("commit", "--quiet", "--no-gpg-sign", "--message", "Start a czsl workspace", "--", *names)
