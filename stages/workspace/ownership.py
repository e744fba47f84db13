"""Tell the files that czsl wrote from the user's, since it deletes only its own."""

import contextlib
import itertools
import logging
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline.core.errors import CzslError
from pipeline.core.storage.digests import file_digest
from pipeline.core.storage.formats import Format
from stages.workspace.layout import Workspace

log = logging.getLogger(__name__)

INDEX_FORMAT = Format("list of the report's files", 1, "Delete it.")
INDEX = ".czsl-files.json"
SET_ASIDE = "%s is not czsl's, and lay where a stage writes. It is now %s."
DATA_FOLDERS = ("checks", "stamps", "features", "models", "scores", "results")
MANAGED = ("reports", ".scratch", ".dvc", *(f"data/{name}" for name in DATA_FOLDERS))
# The names of what the stages write under data/models, data/scores, data/results and data/stamps.
OUTPUT_NAME = re.compile(
    r"(weights|scores|(full|maml)-k\d+)\.safetensors|(skipped|audit|extract|embed|report)\.json"
    r"|[\w-]+-(ff|adapters|end-to-end)-seed\d+\.(json|safetensors)|\..+\.\d+\.partial"
)
# A report of czsl 0.1 has no index, and these paths.
REPORT_OF_0_1 = re.compile(
    r"README\.md|results\.csv|metrics\.json|plots/(template\.json|seen-unseen\.csv|training\.csv)"
    r"|(sad-sp|metacgl)/table[1-7]\.(md|csv)|datasets/[\w-]+/(README\.md|(pairs|confidence|seen-unseen|unseen-errors"
    r"|(meta-)?training|(attention|gallery|gamma-(lines|map)|tsne-(state|object))-(ff|end-to-end))\.png)"
)


def require_unmanaged(workspace: Workspace, paths: Iterable[str | Path]) -> None:
    """Raise if a path lies where the stages write, directly or through a link."""
    managed = [(workspace.root / name).resolve() for name in MANAGED]
    for path in map(Path, paths):
        if any(map(path.resolve().is_relative_to, managed)):
            raise CzslError(f"{path} lies where the pipeline writes and deletes. Move it elsewhere first.")


def files_under(*folders: Path) -> Iterator[Path]:
    """Yield the files at any depth. A link counts as a file, and is not followed."""
    return (path for folder in folders for path in sorted(folder.rglob("*")) if path.is_symlink() or path.is_file())


def remove_empty_folders(*folders: Path) -> None:
    for path in sorted((path for folder in folders for path in (folder, *folder.rglob("*"))), reverse=True):
        with contextlib.suppress(OSError):
            path.rmdir()


def delete_files(paths: Iterable[Path]) -> float:
    """Delete the files, and return the megabytes that they took."""
    freed = 0
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            freed += path.lstat().st_size
            path.unlink()
    return freed / 1e6


def report_files(workspace: Workspace) -> set[Path]:
    """Return the files under reports/ that are still as a report wrote them."""
    folder = workspace.reports
    present = {path.relative_to(folder).as_posix(): path for path in files_under(folder) if path.is_file()}
    with contextlib.suppress(CzslError, KeyError):  # the index is missing or damaged
        digests = INDEX_FORMAT.read_json(folder / INDEX)["files"]
        unchanged = [path for name, path in present.items() if name in digests and digests[name] == file_digest(path)]
        return {folder / INDEX, *unchanged}
    is_report = "plots/template.json" in present
    return {path for name, path in present.items() if is_report and REPORT_OF_0_1.fullmatch(name)}


def replace_report(workspace: Workspace, built: Path) -> None:
    """Move a new report from `built` into reports/. The user's files stay there, unless a new one needs the name."""
    old = report_files(workspace)
    digests = {path.relative_to(built).as_posix(): file_digest(path) for path in files_under(built)}
    INDEX_FORMAT.write_json(built / INDEX, {"files": digests})
    for name in (*digests, INDEX):
        target = workspace.reports / name
        if target.exists() and target not in old:
            log.warning(SET_ASIDE, target, set_aside(workspace, target))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(built / name, target)
        old.discard(target)
    for path in old:
        path.unlink()
        remove_empty_folders(path.parent)


def rescue_users_files(workspace: Workspace, dataset: str) -> None:
    """Move the user's files out of the stages' output folders, which DVC empties before it runs a stage."""
    for kind in ("models", "scores", "results"):
        for path in files_under(*workspace.root.glob(f"data/{kind}/{dataset}/*/*/")):
            if not OUTPUT_NAME.fullmatch(path.name):
                log.warning(SET_ASIDE, path, set_aside(workspace, path))


def set_aside(workspace: Workspace, path: Path) -> Path:
    """Move the file into set-aside/ or, if its name is taken there, set-aside-2/ and so on. Return its new path."""
    relative, numbers = path.relative_to(workspace.root), itertools.count(2)
    target = workspace.root / "set-aside" / relative
    while target.exists():
        target = workspace.root / f"set-aside-{next(numbers)}" / relative
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(path, target))
