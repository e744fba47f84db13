"""Where a loop gets its features. The loops are the same whatever the source."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor


class Source(Protocol):
    device: torch.device
    width: int

    def features(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """For each batch of manifest rows, its features. (rows, width)."""


class CachedSource:
    """The feature cache, held on the device."""

    def __init__(self, features: np.ndarray, device: torch.device) -> None:
        self.device = device
        self.width = features.shape[1]
        self._features = torch.from_numpy(features).to(device)

    def features(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        return (self._features[torch.from_numpy(rows).to(self.device)] for rows in batches)


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
