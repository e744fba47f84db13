"""What the benchmarks share."""

import resource
import sys


def peak_megabytes(who: int = resource.RUSAGE_SELF) -> float:
    """The largest resident size so far."""
    return resource.getrusage(who).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
