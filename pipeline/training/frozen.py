"""Once a backbone has stopped training, each image goes through it once."""

from typing import Any

import numpy as np
import torch

from pipeline.models.end_to_end import EndToEnd, EndToEndFewShot
from pipeline.training.sources import CachedSource, Source, in_batches


def head_of(model: Any) -> Any:
    """The part that reads features. A backbone that adapts to each support set is never frozen, and stays."""
    return model.head if isinstance(model, EndToEnd | EndToEndFewShot) else model


@torch.no_grad()
def head_source(model: Any, source: Source, rows: np.ndarray) -> Source:
    """What `head_of(model)` reads for those sorted rows. It sets the model to evaluate."""
    if head_of(model.eval()) is model or not len(rows):
        return source
    features = [model.backbone(pixels) for pixels in source.inputs(in_batches(rows, source.scoring_batch))]
    return CachedSource(torch.cat(features), source.device, rows)
