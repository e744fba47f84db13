"""Choose where tensors live."""

import contextlib
import os
from pathlib import Path

import torch

from pipeline.distributed import under_torchrun
from pipeline.errors import CzslError
from pipeline.settings.base import known_device

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. Under `torchrun` each process takes its own GPU."""
    try:
        known_device(name)
    except ValueError as error:
        raise CzslError(f"device: {error}") from error
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, usable in present.items() if usable and not (kind == "mps" and under_torchrun()))
    if name.startswith("cuda") and under_torchrun():
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    device = torch.device(name)
    if not present[device.type] or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise CzslError(
            f"This machine has no device '{name}'. In params.yaml set `device: auto`, "
            "and distributed.processes to at most the number of GPUs."
        )
    return device


def memory_bytes() -> int:
    """The machine's, or its container's if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def room_on(device: torch.device) -> int:
    """How many bytes of features to hold at once: half the memory, and half of what a GPU has free."""
    return min([memory_bytes(), *(torch.cuda.mem_get_info(device)[:1] if device.type == "cuda" else ())]) // 2


def tune_for_training() -> None:
    """It holds for the whole process, so stages call it and the library does not."""
    # Weight decay drives idle weights towards zero, and CPUs compute with such numbers many times slower.
    torch.set_flush_denormal(True)


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on the CUDA devices that have it. It has float32's range, so losses need no scaling."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda" if enabled else "cpu", torch.bfloat16, enabled)
