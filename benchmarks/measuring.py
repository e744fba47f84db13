"""What the benchmarks share."""

import contextlib
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple


class Timed(NamedTuple):
    """`seconds` and `flop` are for one unit of work. `answer` is what the two ways must agree on."""

    seconds: float
    answer: Any = None
    flop: float | None = None
    megabytes: float = 0.0


class Comparison(NamedTuple):
    job: str
    unit: str
    plain: Timed
    ours: Timed
    agreement: str
    agrees: bool
    # How the two times are compared. `faster` is the plain time over ours, and `slower` ours over the plain one.
    ratio: str = "{faster:,.2f}×"


def peak_megabytes() -> float:
    """This process's largest resident size so far. On Linux, getrusage would count its parent's too."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def alone(way: Callable[..., Timed], *arguments: Any) -> Timed:
    """Run it in a new process, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_memory, way, *arguments).result()


def in_turns(rounds: int, *ways: Callable[[], Iterator[Timed]]) -> list[Timed]:
    """Each way's median, with its first answer. Each has a process of its own, and yields a round whenever asked.

    A shared machine's speed drifts by the second. Taking turns gives every way the same share of that.
    """
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))) for _ in ways]
        turns = [
            [pool.submit(_with_memory, _next_round, way).result() for pool, way in zip(pools, ways, strict=True)]
            for _ in range(rounds)
        ]
    return [
        timings[0]._replace(seconds=statistics.median(x.seconds for x in timings), megabytes=timings[-1].megabytes)
        for timings in zip(*turns, strict=True)
    ]


_started: list[Iterator[Timed]] = []


def _next_round(way: Callable[[], Iterator[Timed]]) -> Timed:
    if not _started:
        _started.append(way())
    time.sleep(0.05)  # the last way's threads spin for a while
    return next(_started[0])


def _with_memory(way: Callable[..., Timed], *arguments: Any) -> Timed:
    return way(*arguments)._replace(megabytes=peak_megabytes())


def timed(work: Callable[[], Any], units: float = 1, flop: float | None = None) -> Timed:
    start = time.perf_counter()
    answer = work()
    return Timed((time.perf_counter() - start) / units, answer, flop)


def flop_of(work: Callable[[], Any]) -> float:
    """What its matrix products and convolutions need."""
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def matrix_product() -> Timed:
    """The machine's peak: the best of a few 2048³ products in float32."""
    import torch

    matrix = torch.randn(2048, 2048)
    return Timed(min(timed(lambda: matrix @ matrix).seconds for _ in range(10)), flop=2 * 2048**3)
