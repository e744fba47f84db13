"""Do slow work once. Its result waits in the scratch folder under a hash of its inputs.

So a stage run by hand is not repeated by `dvc repro`, and neither is one that DVC runs again for a param that it
does not use.
"""

import contextlib
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

import pipeline
from pipeline.errors import CzslError
from pipeline.storage.arrays import read_arrays
from pipeline.storage.atomic import atomic_file
from pipeline.storage.digests import code_digest, value_digest
from pipeline.storage.formats import Format
from pipeline.team import ALONE, Team
from stages.workspace.layout import Workspace

log = logging.getLogger(__name__)

SKIPPED = Format("note", 1, "")


@contextlib.contextmanager
def exclusively(workspace: Workspace, name: str, team: Team = ALONE) -> Iterator[None]:
    """Keep other commands from the same work. The lock dies with its process."""
    if not team.leads:
        yield
        return
    (folder := workspace.scratch / "locks").mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / name)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Another command is at the same work. Waiting for it.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def made_once(
    workspace: Workspace, kind: Format, inputs: object, make: Callable[[Path, Path], None], team: Team = ALONE
) -> Path:
    """The array file that `make(result, resume)` writes. `resume` is a path where it may keep unfinished work."""
    key = value_digest(kind.name, kind.version, inputs)[:24]
    result = workspace.scratch / "made" / f"{key}.safetensors"
    resume = result.with_suffix(".resume")
    with exclusively(workspace, key, team):
        if team.leaders_value(team.leads and _is_whole(result, kind)):
            log.info("Nothing that it depends on has changed: reusing the %s.", kind.name)
        else:
            team.require_started()
            make(result, resume)
            team.wait()
        if team.leads:
            resume.unlink(missing_ok=True)
    return result


def library_code(*subpackages: str) -> str:
    """The digest of the code that a result depends on."""
    return code_digest(*(Path(pipeline.__file__).parent / name for name in subpackages))


def publish(made: Path, output: Path) -> None:
    with atomic_file(output) as partial:
        shutil.copyfile(made, partial)


def skip(folder: Path, what: str, reason: str) -> None:
    """DVC wants every output to exist, so a stage with nothing to do leaves its reason."""
    log.info("%s is skipped. %s", what, reason)
    SKIPPED.write_json(folder / "skipped.json", {"reason": reason})


def _is_whole(path: Path, kind: Format) -> bool:
    try:
        read_arrays(path, kind)
    except CzslError:
        return False
    return True
