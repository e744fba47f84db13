"""Post-hoc tuning: after training, set the scalars that a model leaves to validation."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.manifest import Manifest
from pipeline.models.base import Model
from pipeline.models.end_to_end import EndToEnd
from pipeline.training.loop import validate
from pipeline.training.sources import CachedSource, Source, in_batches

MAX_SWEEPS = 2


def tune_on_validation(model: Model, source: Source, manifest: Manifest) -> dict[str, float]:
    """Coordinate ascent on validation AUC. A buffer keeps its value unless another is better."""
    head = head_of(model)
    if not (choices := head.choices()):
        return {}
    with torch.no_grad():  # no choice changes the backbone, so the val split goes through it once
        features = torch.cat(list(head_inputs(model, source, rows := manifest.indices("val"))))
    source = CachedSource(features.cpu().numpy(), source.device, rows)
    chosen = {name: float(f"{head.get_buffer(name).item():.6g}") for name in choices}
    scores: dict[tuple[float, ...], float] = {}

    def score(values: dict[str, float]) -> float:
        if (key := tuple(values.values())) not in scores:
            set_choices(head, values)
            scores[key] = validate(head, source, manifest).validation_score()
        return scores[key]

    for _ in range(MAX_SWEEPS):
        for name, values in choices.items():
            chosen = max([chosen, *(chosen | {name: value} for value in values)], key=score)
    set_choices(head, chosen)
    return chosen


def set_choices(model: Model, chosen: dict[str, float]) -> None:
    for name, value in chosen.items():
        head_of(model).get_buffer(name).fill_(value)


def head_inputs(model: Model, source: Source, rows: np.ndarray) -> Iterator[Tensor]:
    """Batches of what the head reads: cached features, or the backbone's output. It sets the model to evaluate."""
    inputs = source.inputs(in_batches(rows, source.scoring_batch))
    model.eval()
    return map(model.backbone, inputs) if isinstance(model, EndToEnd) else inputs


def head_of(model: Model) -> Model:
    return model.head if isinstance(model, EndToEnd) else model
