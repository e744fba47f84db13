"""Where a loop gets its inputs. The loops are the same whatever the source."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor


class Source(Protocol):
    device: torch.device
    # How many inputs to score at once.
    scoring_batch: int

    def inputs(self, batches: Iterable[np.ndarray], augment: int | None = None) -> Iterator[Tensor]:
        """For each batch of manifest rows, what the model reads. `augment` seeds the augmentation, if there is any."""


class CachedSource:
    """The feature cache, held on the device. Its inputs are (rows, width)."""

    scoring_batch = 512

    def __init__(self, features: np.ndarray, device: torch.device) -> None:
        self.device = device
        self._features = torch.from_numpy(features).to(device)

    def inputs(self, batches: Iterable[np.ndarray], augment: int | None = None) -> Iterator[Tensor]:
        return (self._features[torch.from_numpy(rows).to(self.device)] for rows in batches)


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
