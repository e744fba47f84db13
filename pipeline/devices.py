"""Choose where tensors live, and work there without waiting for the device or disturbing the caller."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pipeline.distributed import under_torchrun
from pipeline.errors import CzslError
from pipeline.settings.base import known_device

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def device_counts() -> dict[str, int]:
    cuda = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {"cuda": cuda, "mps": int(torch.backends.mps.is_available()), "cpu": 1}


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. Under `torchrun` each process takes its own GPU."""
    try:
        known_device(name)
    except ValueError as error:
        raise CzslError(f"device: {error}") from error
    present = device_counts()
    if name == "auto":
        name = next(kind for kind, usable in present.items() if usable and not (kind == "mps" and under_torchrun()))
    if name.startswith("cuda") and under_torchrun():
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    device = torch.device(name)
    if (device.index or 0) >= present[device.type]:
        raise CzslError(
            f"This machine has no device '{name}'. In params.yaml set `device: auto`, "
            "and distributed.processes to at most the number of GPUs."
        )
    return device


def pinned(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """On the host still, but in memory that the device can fetch from by itself."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """From the host. A plain `to` would wait until CUDA has finished all the work that is queued."""
    return pinned(values, device).to(device, non_blocking=device.type == "cuda")


def seed_draws(seed: int, device: torch.device) -> None:
    """Seed the host's generator and this device's. `torch.manual_seed` would seed every other device's too."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def keeping_generators(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Put back the generators that `seed_draws` seeds, which are the caller's."""
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(devices=[device], device_type=device.type)


def memory_bytes() -> int:
    """The machine's, or its container's if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def room_on(device: torch.device, memory_gb: float | None = None) -> float:
    """The bytes of features to hold at once: `memory_gb`, or half the memory and half of what a GPU has free."""
    if memory_gb:
        return 1e9 * memory_gb
    return min([memory_bytes(), *(torch.cuda.mem_get_info(device)[:1] if device.type == "cuda" else ())]) // 2


def tune_for_training() -> None:
    """It holds for the whole process, so stages call it and the library does not."""
    # Weight decay drives idle weights towards zero, and CPUs compute with such numbers many times slower.
    torch.set_flush_denormal(True)


def has_bfloat16(device: torch.device) -> bool:
    """Whether it has instructions for it. Emulated bfloat16 is several times slower than float32."""
    if device.type == "cpu":
        return bool(torch.cpu._is_avx512_bf16_supported())
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on the CUDA devices that have it. It has float32's range, so losses need no scaling."""
    enabled = device.type == "cuda" and has_bfloat16(device)
    return torch.autocast("cuda" if enabled else "cpu", torch.bfloat16, enabled)


@contextlib.contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """cuDNN rounds a float32 convolution to ten bits, unless it is told not to.

    torch 2.9 has a new switch for that, and refuses the old one once a caller has used the new.
    """
    if device.type != "cuda":
        yield
        return
    cudnn = torch.backends.cudnn
    owner, name, off = (
        (cudnn.conv, "fp32_precision", "ieee") if hasattr(cudnn, "conv") else (cudnn, "allow_tf32", False)
    )
    before = getattr(owner, name)
    setattr(owner, name, off)
    try:
        yield
    finally:
        setattr(owner, name, before)
