"""Files to features for tagging, in batches small enough for a score per pair."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import CzslError
from pipeline.features.encoder import Encoder
from pipeline.tagging.tags import OnError

SCORES_AT_ONCE = 1 << 22


def refuse(path: Path, cause: str) -> None:
    raise CzslError(f"{path}: {cause}. Mend or remove it.")


def feature_batches(
    encoder: Encoder, files: Iterable[Path], columns: np.ndarray, pairs: int, on_error: OnError
) -> Iterator[tuple[list[Path], Tensor]]:
    """Some readable files, and their features, (files, columns)."""
    step = max(1, SCORES_AT_ONCE // pairs)
    for batch in encoder.encode(files):
        for path, cause in batch.failures:
            on_error(path, cause)
        for start in range(0, len(batch.paths), step):
            yield batch.paths[start : start + step], torch.from_numpy(batch.features[start : start + step, columns])
