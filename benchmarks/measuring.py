"""What the benchmarks share."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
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


def peak_megabytes() -> float:
    """This process's largest resident size so far. On Linux, getrusage would count its parent's too."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def alone(way: Callable[..., Timed], *arguments: Any) -> Timed:
    """Run it in a new process, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_memory, way, *arguments).result()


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
