"""Free a workspace's disk, and take a dataset out of it. Both delete only what czsl wrote."""

import contextlib
import json
import logging
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline.core.errors import CzslError
from pipeline.core.storage.atomic import atomic_file
from pipeline.core.wording import PARAMS_FILE
from pipeline.data.listing import WRITTEN_MARK
from pipeline.data.manifest import COLUMNS, IMAGELESS_FILE
from pipeline.encoders.features.cache import open_cache
from pipeline.training.params import BUILT_IN
from stages.workspace.freshness import recorded_stamp
from stages.workspace.layout import Workspace
from stages.workspace.ownership import OUTPUT_NAME, delete_files, files_under, remove_empty_folders, report_files
from stages.workspace.params import edited_params
from stages.workspace.scratch import exclusively
from stages.workspace.splits import splits_file

log = logging.getLogger(__name__)

# The files of a feature store, in the user's cache or under .scratch.
STORE_PATH = r"(features|prompts)/[0-9a-f]{24}/\.?([0-9a-f]{24}\.safetensors|graph\.(onnx|json))(\.\d+\.partial)?"
# What czsl writes under .scratch, except the locks, which another command may hold.
SCRATCH_PATH = re.compile(
    rf"(tuned/)?{STORE_PATH}|tuned/[0-9a-f]{{24}}\.(safetensors|resume|h5)"
    r"|made/[0-9a-f-]{24,37}\.(safetensors|resume)|digests/[0-9a-f]{24}\.txt|plots\.safetensors"
)
# How czsl's stored files begin, which is all that tells them from the user's in DVC's cache.
STORED_START = re.compile(
    rb'.{8}\{"__metadata__":\{"czsl"|\{\n "format_version": \d+,\n "(dataset|layout|pairs|reason)"|'
    + ",".join(COLUMNS).encode(),
    re.DOTALL,
)


def clean(workspace: Workspace, everything: bool) -> None:
    """Delete the work that no output, commit or experiment uses or, with `everything`, that no commit does."""
    kept = () if everything else tuple(_scratch_in_use(workspace))
    scratch = {path: path.relative_to(workspace.scratch).as_posix() for path in files_under(workspace.scratch)}
    unused = [path for path, name in scratch.items() if SCRATCH_PATH.fullmatch(name) and not name.startswith(kept)]
    if everything:
        unused += map(workspace.inventory, workspace.params.datasets)
    unused += _unused_in_dvc_cache(workspace, keep_experiments=not everything)
    log.info("Freed %.1f MB in the workspace.", delete_files(unused))
    remove_empty_folders(*(workspace.scratch / name for name in ("features", "prompts", "tuned")))


def remove(workspace: Workspace, name: str) -> None:
    """Take the dataset out of params.yaml and delete its outputs. Its photos, tables and downloads stay."""
    params = workspace.params
    if name not in (*params.datasets, *params.sources):
        raise CzslError(params.unknown_dataset(name) or f"'{name}' is not among the datasets in {PARAMS_FILE}.")
    for other in params.joining(name):
        remove(workspace, other)

    def unregister(document: Any) -> None:
        listed = document.setdefault("datasets", [])
        listed[:] = [other for other in listed if other != name] or ["shapes"]
        if name not in BUILT_IN:
            for section in ("sources", "overrides"):
                (document.get(section) or {}).pop(name, None)

    raw, pages = workspace.manifest_path(name).parent, workspace.reports / "datasets" / name
    folders = [workspace.root / "data" / kind / name for kind in ("models", "scores", "results", "stamps")]
    with exclusively(workspace, "params"), exclusively(workspace, f"download-{name}"):
        remaining, save = edited_params(workspace.root / PARAMS_FILE, unregister)
        marks = [path for path in files_under(raw) if path.name == WRITTEN_MARK]  # beside the images that czsl made
        files = [path for path in files_under(*folders) if OUTPUT_NAME.fullmatch(path.name)] + marks
        if marks and workspace.manifest_path(name).exists():
            manifest, marked = workspace.manifest(name), {mark.parent for mark in marks}
            files += [path for path in map(manifest.path_of, manifest.rows) if path.parent in marked]
        files += [workspace.manifest_path(name), raw / IMAGELESS_FILE, workspace.inventory(name)]
        files += [workspace.features(name), workspace.label_vectors(name), splits_file(workspace, name)]
        files += [path for path in report_files(workspace) if path.parent == pages]
        save()
        _drop_from_lock(workspace.root / "dvc.lock", name)
        freed = delete_files(files)
    remove_empty_folders(raw, pages, *folders, splits_file(workspace, name).parent)
    log.info("Removed '%s', and freed %.1f MB. The datasets are now %s.", name, freed, ", ".join(remaining.datasets))
    log.info("`dvc repro` updates the report, and `czsl-stage clean` frees more.")


def _drop_from_lock(path: Path, dataset: str) -> None:
    """Take the dataset's stages out of dvc.lock. DVC would leave them there, and `clean` keeps whatever they name."""
    if path.exists():
        lock = YAML().load(path)
        for name, stage in list(lock.get("stages", {}).items()):
            if re.search(rf"czsl-stage \S+ --dataset {dataset}(?![\w-])", str(stage["cmd"])):
                del lock["stages"][name]
        with atomic_file(path) as partial:
            YAML().dump(lock, partial)


def _scratch_in_use(workspace: Workspace) -> Iterator[str]:
    """Yield the starts of the paths under .scratch that belong to the present outputs, or to unfinished training."""
    yield "prompts/"  # they are small, and serve every dataset
    yield from (path.relative_to(workspace.scratch).as_posix() for path in workspace.scratch.glob("*/*.resume"))
    for path in files_under(*(workspace.root / "data" / kind for kind in ("features", "models", "scores", "results"))):
        with contextlib.suppress(CzslError):  # a file of the user's, or a damaged one
            stamp = recorded_stamp(path) if path.suffix in (".h5", ".safetensors", ".json") else None
            if stamp and path.suffix == ".h5":  # finding its folder also marks it as in use in the user's cache
                yield f"features/{workspace.store_folder(open_cache(path).spec).name}"
            elif stamp:
                yield f"made/{stamp.scratch_key}"


def _unused_in_dvc_cache(workspace: Workspace, keep_experiments: bool) -> Iterator[Path]:
    """Yield czsl's files in DVC's cache that no commit names. `dvc gc` would also take the user's own data."""
    refs = ["--all"] if keep_experiments else ["--exclude=refs/exps/*", "--all"]
    command = ["git", "log", "--patch", "--cc", "--no-color", "--full-history", *refs, "--", "*dvc.lock", "*.dvc"]
    history = subprocess.run(command, cwd=workspace.root, capture_output=True, check=False)
    lock = workspace.root / "dvc.lock"
    if history.returncode or not lock.exists():
        return
    cached = {path.parent.name + path.name: path for path in workspace.root.glob(".dvc/cache/files/md5/*/*")}
    pointers = b"".join(path.read_bytes() for path in (lock, *workspace.root.rglob("?*.dvc")) if path.is_file())
    used = set(re.findall(r"md5: ([0-9a-f]{32}(?:\.dir)?)", (history.stdout + pointers).decode(errors="replace")))
    for listing in [name for name in used if name.endswith(".dir") and name in cached]:
        used |= {entry["md5"] for entry in json.loads(cached[listing].read_bytes())}
    for name in cached.keys() - used:
        with cached[name].open("rb") as file, contextlib.suppress(CzslError):  # `open_cache` refuses the user's HDF5
            start = file.read(100)
            if STORED_START.match(start) or (start.startswith(b"\x89HDF") and open_cache(cached[name])):
                yield cached[name]
