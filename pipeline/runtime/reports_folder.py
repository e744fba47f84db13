"""The reports on a model. They show photos and paths, so they lie in a folder beside the model's, and never in it."""

import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from pipeline.core.errors import CzslError
from pipeline.core.storage.atomic import atomic_file
from pipeline.core.storage.digests import file_digest
from pipeline.core.storage.formats import Format
from pipeline.core.storage.paths import why_unwritable

log = logging.getLogger(__name__)

PAGE, TABLE, COPIES = "review.html", "held-out.csv", "near-copies.csv"
# It holds the digest of each report as it was written.
INDEX, INDEX_FILE = Format("list of a model's reports", 1, "Delete it."), ".czsl-reports.json"


def reports_folder(model: Path) -> Path:
    """Return `model-reports` for the folder `model`, however its path is written."""
    if model.name in ("", ".."):
        model = Path(os.path.normpath(model.absolute()))
    return model.parent / f"{model.name}-reports"


def write_reports(model: Path, reports: Mapping[str, bytes]) -> dict[str, Path]:
    """Write the named reports beside the model, and return their paths.

    A file that is not as czsl wrote it stays, and the new report takes the next free name, such as `held-out-2.csv`.
    """
    folder = _make_reports_folder(model)
    digests, paths = _read_index(folder).get("files", {}), {}
    unchanged = {name for name in digests if (folder / name).is_file() and file_digest(folder / name) == digests[name]}
    for name, content in reports.items():
        path = _free_path(folder / name, replaceable=unchanged)
        if path.name != name:
            log.warning("%s has been changed, so it is kept. The new report is %s.", folder / name, path)
        with atomic_file(path) as partial:
            partial.write_bytes(content)
        paths[name] = path
        digests[path.name] = file_digest(path)
    INDEX.write_json(folder / INDEX_FILE, {"files": digests})
    return paths


def move_old_reports(model: Path) -> None:
    """Move the reports out of the model's own folder. None is deleted, since the user may have changed them."""
    for report in filter(Path.is_file, (model / PAGE, model / TABLE)):
        target = _free_path(_make_reports_folder(model) / f"earlier-{report.name}")
        shutil.move(report, target)
        log.warning("%s is now %s, so that the model's folder is safe to ship.", report, target)


def _make_reports_folder(model: Path) -> Path:
    """Make the reports' folder as private as the model's, and return it, or a stand-in if it cannot be written."""
    folder = reports_folder(model)
    if cause := why_unwritable(folder):
        stand_in = Path(tempfile.mkdtemp(prefix="czsl-reports-"))
        log.warning("%s cannot be written: %s. The reports are in %s.", folder, cause, stand_in)
        return stand_in
    mode = model.stat().st_mode & 0o777 if model.exists() else 0o777
    folder.resolve().mkdir(mode, parents=True, exist_ok=True)
    return folder


def _read_index(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(CzslError, OSError):
        return INDEX.read_json(folder / INDEX_FILE)
    return {}


def _free_path(wanted: Path, replaceable: Container[str] = ()) -> Path:
    """Return the wanted path or, if that is taken, the first free one with a number."""
    path, number = wanted, 1
    while os.path.lexists(path) and path.name not in replaceable:
        number += 1
        path = wanted.with_stem(f"{wanted.stem}-{number}")
    return path
