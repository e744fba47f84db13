"""Small jobs in several processes at once. Their steps are too short to keep two cores busy.

A helper is a fork with one thread. It leaves its results in the scratch folder and says nothing. The stage then makes
whatever is missing, and so meets any error itself.
"""

import contextlib
import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pipeline.hardware import is_cpu
from pipeline.parallel import usable_cores
from pipeline.settings.params import CACHED
from stages.workspace.layout import Run, Workspace

log = logging.getLogger(__name__)

MOST_PROCESSES = 4


def may_be_helped(workspace: Workspace, run: Run) -> bool:
    """Forking is safe on Linux alone, and not once a GPU has been used."""
    is_alone = run.mode == CACHED and "RANK" not in os.environ
    return is_alone and sys.platform == "linux" and usable_cores() > 1 and is_cpu(workspace.params.device)


@contextlib.contextmanager
def helpers(jobs: Sequence[Callable[[], object]]) -> Iterator[None]:
    """One for each job. The block's end waits for them, and an error in it stops them."""
    processes = [multiprocessing.get_context("fork").Process(target=_help, args=(job,)) for job in jobs]
    with contextlib.ExitStack() as stack:
        for process in processes:
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield
        for process in processes:
            process.join()


def side_by_side(workspace: Workspace, run: Run, jobs: Mapping[Path, Callable[[], Path]], what: str) -> list[Path]:
    """Each job makes the file that is its key, unless that is there. Each has one thread, whoever takes it."""
    missing = [path for path in jobs if not path.exists()]
    if len(jobs) > 1 and missing and may_be_helped(workspace, run):
        _share(workspace, run, [jobs[path] for path in missing], what)
    return [path if path in missing and path.exists() else job() for path, job in jobs.items()]


def _share(workspace: Workspace, run: Run, jobs: list[Callable[[], Path]], what: str) -> None:
    import torch

    from pipeline.devices import room_on

    room = room_on(torch.device("cpu"), workspace.params.memory_gb)
    copies = int(room // workspace.features(run.dataset).stat().st_size)
    if (count := max(1, min(len(jobs), usable_cores(), MOST_PROCESSES, copies))) > 1:
        log.info("%s on %s: %d %s, %d at a time.", run.name, run.dataset, len(jobs), what, count)
    taken, threads = multiprocessing.get_context("fork").Value("i", 0), torch.get_num_threads()

    def work() -> None:
        while True:
            with taken.get_lock():
                taken.value = (number := taken.value) + 1
            if number >= len(jobs):
                return
            jobs[number]()

    torch.set_num_threads(1)
    try:
        with helpers([work] * (count - 1)):
            work()
    finally:
        torch.set_num_threads(threads)


def _help(job: Callable[[], object]) -> None:
    """More threads than one would hang, if the process that forked has used its own."""
    os.environ["OMP_NUM_THREADS"] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    logging.disable()
    sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    threading.Thread(target=_end_with_the_stage, daemon=True).start()
    job()


def _end_with_the_stage() -> None:
    """Even if that is killed."""
    if stage := multiprocessing.parent_process():
        stage.join()
        os._exit(1)
