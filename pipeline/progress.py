"""Progress bars. They go to stderr, and redraw seldom when that is a log file."""

import os
import sys

from tqdm import tqdm


def progress_bar(description: str, total: int | None, unit: str, initial: int = 0, hidden: bool = False) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 15.0
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        initial=initial,
        mininterval=interval,
        maxinterval=60,
        file=sys.stderr,
        disable=hidden or os.environ.get("RANK", "0") != "0",  # under torchrun, only the main process draws
    )
