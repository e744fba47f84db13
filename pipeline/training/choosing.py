"""After training, set what a model leaves to validation."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pipeline.datasets.manifest import Manifest
from pipeline.models.base import Batch, EvidenceModel, Losses, Model, PairModel
from pipeline.models.fine_tuned import FineTuned
from pipeline.training.loop import validate
from pipeline.training.sources import CachedSource, Source, in_batches

MAX_SWEEPS = 2


def choose_on_validation(model: Model, source: Source, manifest: Manifest) -> dict[str, float]:
    """Coordinate ascent on validation AUC. A buffer keeps its value unless another is better."""
    head = _head(model)
    if not (choices := head.choices()):
        return {}
    rest, source = _shortcut(model, source, manifest)
    chosen = {name: float(f"{head.get_buffer(name).item():.6g}") for name in choices}
    merits: dict[tuple[float, ...], float] = {}

    def merit(values: dict[str, float]) -> float:
        if (key := tuple(values.values())) not in merits:
            set_choices(head, values)
            merits[key] = validate(rest, source, manifest).merit()
        return merits[key]

    for _ in range(MAX_SWEEPS):
        for name, values in choices.items():
            chosen = max([chosen, *(chosen | {name: value} for value in values)], key=merit)
    set_choices(head, chosen)
    return chosen


def set_choices(model: Model, chosen: dict[str, float]) -> None:
    for name, value in chosen.items():
        _head(model).get_buffer(name).fill_(value)


class _Weighing(PairModel):
    """A model's second step alone. It reads evidence."""

    def __init__(self, model: EvidenceModel) -> None:
        super().__init__()
        self.model = model

    def pair_scores(self, features: Tensor) -> Tensor:
        return self.model.weigh(features)

    def losses(self, batch: Batch) -> Iterator[Losses]:
        raise NotImplementedError


@torch.no_grad()
def _shortcut(model: Model, source: Source, manifest: Manifest) -> tuple[Model, Source]:
    """Compute once, for the val split, all that no choice changes. Returns the rest of the model, and what it reads."""
    rows, head = manifest.indices("val"), _head(model.eval())
    inputs = source.inputs(in_batches(rows, source.scoring_batch))
    inputs = map(model.backbone, inputs) if isinstance(model, FineTuned) else inputs
    found = torch.cat(list(map(head.evidence, inputs) if isinstance(head, EvidenceModel) else inputs))
    rest = _Weighing(head) if isinstance(head, EvidenceModel) else head
    return rest, CachedSource(found.cpu().numpy(), source.device, rows)


def _head(model: Model) -> Model:
    return model.head if isinstance(model, FineTuned) else model
