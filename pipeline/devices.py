"""Choose where tensors live."""

import torch

from pipeline.errors import CzslError


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, found in present.items() if found))
    device = torch.device(name)
    if not present[device.type] or (device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()):
        raise CzslError(f"This machine has no device '{name}'. Set `device: auto` in params.yaml.")
    return device
