"""Post-hoc tuning: after training, set the scalars that a model leaves to validation."""

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.manifest import Manifest
from pipeline.models.base import EvidenceModel, Model, PairModel
from pipeline.models.end_to_end import EndToEnd
from pipeline.training.loop import validate
from pipeline.training.sources import CachedSource, Source, in_batches

MAX_SWEEPS = 2


def tune_on_validation(model: Model, source: Source, manifest: Manifest) -> dict[str, float]:
    """Coordinate ascent on validation AUC. A buffer keeps its value unless another is better."""
    head = head_of(model)
    if not (choices := head.choices()):
        return {}
    rest, source = _shortcut(model, source, manifest)
    chosen = {name: float(f"{head.get_buffer(name).item():.6g}") for name in choices}
    scores: dict[tuple[float, ...], float] = {}

    def score(values: dict[str, float]) -> float:
        if (key := tuple(values.values())) not in scores:
            set_choices(head, values)
            scores[key] = validate(rest, source, manifest).validation_score()
        return scores[key]

    for _ in range(MAX_SWEEPS):
        for name, values in choices.items():
            chosen = max([chosen, *(chosen | {name: value} for value in values)], key=score)
    set_choices(head, chosen)
    return chosen


def set_choices(model: Model, chosen: dict[str, float]) -> None:
    for name, value in chosen.items():
        head_of(model).get_buffer(name).fill_(value)


class _Weighing(PairModel):
    """The `weigh` half of an `EvidenceModel`, as a model whose features are the evidence."""

    def __init__(self, model: EvidenceModel) -> None:
        super().__init__()
        self.model = model

    def pair_scores(self, features: Tensor) -> Tensor:
        return self.model.weigh(features)


def _shortcut(model: Model, source: Source, manifest: Manifest) -> tuple[Model, Source]:
    """Run the val split once through all that no choice changes. Returns the rest of the model, and its inputs."""
    rows, head = manifest.indices("val"), head_of(model)
    rest = _Weighing(head) if isinstance(head, EvidenceModel) else head
    return rest, CachedSource(evidence_of(model, source, rows).cpu().numpy(), source.device, rows)


@torch.no_grad()
def evidence_of(model: Model, source: Source, rows: np.ndarray) -> Tensor:
    """The head's evidence, or the head's inputs if it is no `EvidenceModel`. (rows, any width)."""
    head, inputs = head_of(model.eval()), source.inputs(in_batches(rows, source.scoring_batch))
    inputs = map(model.backbone, inputs) if isinstance(model, EndToEnd) else inputs
    return torch.cat(list(map(head.evidence, inputs) if isinstance(head, EvidenceModel) else inputs))


def head_of(model: Model) -> Model:
    return model.head if isinstance(model, EndToEnd) else model
