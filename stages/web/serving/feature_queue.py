"""Encode the photos of all requests in one queue, so that photos which arrive together share a batch."""

import contextlib
import math
import queue
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from pipeline.core.parallel import usable_cores
from pipeline.data.images import codecs
from pipeline.data.images.decoding import BadImageError, InMemory
from pipeline.runtime.extractor import ACCELERATOR_BATCH, MAX_THREADS
from pipeline.runtime.tagger import Tagger
from stages.web.serving.limits import MEGA

CPU_BATCH = 4


class TooManyPixelsError(BadImageError):
    """A photo that is over the server's limit."""


class _Job(NamedTuple):
    content: bytes
    result: Future[np.ndarray]


class FeatureQueue:
    """Threads that encode photos in the order of their arrival: one for each core, or one in all for an accelerator.

    A thread takes whatever is waiting, up to a batch, and never waits for a batch to fill.
    """

    def __init__(self, tagger: Tagger, on_cpu: bool, megapixels: int) -> None:
        self._tagger, self._megapixels = tagger, megapixels
        self._batch_size = CPU_BATCH if on_cpu else ACCELERATOR_BATCH
        self._waiting: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        count = min(usable_cores(), MAX_THREADS) if on_cpu else 1
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Return once the photos that are waiting have been encoded."""
        self._waiting.put(None)
        for thread in self._threads:
            thread.join()

    def submit(self, content: bytes) -> Future[np.ndarray]:
        """Return a file's future features, (all arrays,), or its `BadImageError`. Cancelling saves the work."""
        job = _Job(content, Future())
        self._waiting.put(job)
        return job.result

    def _work(self) -> None:
        while jobs := self._next_batch():
            self._finish(jobs)
            del jobs  # or an idle thread would hold their files

    def _next_batch(self) -> list[_Job]:
        """Wait for a job that is still wanted, and return it with those behind it. After `stop`, return none."""
        jobs: list[_Job] = []
        with contextlib.suppress(queue.Empty):
            while len(jobs) < self._batch_size:
                job = self._waiting.get(block=not jobs)
                if job is None:
                    self._waiting.put(None)  # for the other threads
                    break
                if job.result.set_running_or_notify_cancel():
                    jobs.append(job)
        return jobs

    def _finish(self, jobs: list[_Job]) -> None:
        """Give every job a result. A failure that was not foreseen goes only to the job that causes it."""
        try:
            self._encode(jobs)
        except Exception as error:
            unfinished = [job for job in jobs if not job.result.done()]
            for job in unfinished:
                if len(jobs) == 1:
                    job.result.set_exception(error)
                else:
                    self._finish([job])

    def _encode(self, jobs: list[_Job]) -> None:
        results, photos = {}, []
        for place, job in enumerate(jobs):
            if _stated_pixels(job.content) > self._megapixels * MEGA:
                job.result.set_exception(TooManyPixelsError(f"more than the limit of {self._megapixels} megapixels"))
            else:
                photos.append(InMemory(Path(f"<upload {place}>"), job.content))
                results[photos[-1].name] = job.result

        def unreadable(name: Path, cause: str) -> None:
            results[name].set_exception(BadImageError(cause))

        for names, features in self._tagger.features(photos, unreadable):
            for name, row in zip(names, features, strict=True):
                results[name].set_result(row)


def _stated_pixels(content: bytes) -> float:
    """Return the number of pixels in a file's header. An unreadable file has none, and decoding will say why."""
    try:
        return math.prod(codecs.open_file(content).size)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        return math.inf
    except (*codecs.DAMAGE, ImportError):
        return 0
