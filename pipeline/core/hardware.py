"""What can be known of the machine, and set for it, before torch is imported, which takes seconds."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

# The files that GPU drivers create: NVIDIA's, Jetson's, WSL's and AMD's.
GPU_FILES = ("/dev/nvidiactl", "/dev/nvmap", "/dev/dxg", "/dev/kfd")
# How OpenMP's threads wait for work: the standard's setting, GNU's, and Intel's and LLVM's.
WAIT_SETTINGS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


def may_have_gpu() -> bool:
    """Return False only where there is certainly no GPU that torch could use."""
    if sys.platform == "win32":
        return shutil.which("nvidia-smi") is not None
    return sys.platform == "darwin" or any(Path(name).exists() for name in GPU_FILES)


def is_cpu(device: str) -> bool:
    """Return whether the device's name means the CPU here. torch is imported only if there may be a GPU."""
    if device == "cpu":
        return True
    if device == "auto" and "torch" not in sys.modules and not (may_have_gpu() and importlib.util.find_spec("torch")):
        return True
    from pipeline.core.devices import choose_device

    return choose_device(device).type == "cpu"


def let_idle_threads_sleep() -> None:
    """Let idle threads sleep, unless the user has said how they wait. Call it before torch or NumPy is imported.

    By default they spin. When another program takes a core, they then keep the thread that they wait for from running.
    """
    if not any(name in os.environ for name in WAIT_SETTINGS):
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # NumPy's threads then spin for 2⁴ cycles, the least
