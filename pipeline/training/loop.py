"""The open-world training loop, for every model and every source of features."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.optim import Adam, Optimizer

from pipeline.datasets.manifest import Manifest
from pipeline.evaluation.blend import PAPER_BLEND
from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.space import PairSpace
from pipeline.models.base import Batch, Model
from pipeline.progress import progress_bar
from pipeline.settings.training import Schedule
from pipeline.storage.digests import derived_seed
from pipeline.training.inference import score_split
from pipeline.training.progress import Progress, Record, require_finite
from pipeline.training.sources import Source, in_batches


def fit(
    model: Model, source: Source, manifest: Manifest, schedule: Schedule, seed: int, resume: Path | None = None
) -> Progress:
    """Train on the train split, and leave the model at the epoch with the best open-world validation AUC.

    A manifest without a val split trains for all the epochs, and keeps the last.
    """
    optimisers = make_optimisers(model, schedule)
    progress = Progress(model, optimisers, resume)
    has_val = len(manifest.indices("val")) > 0
    with progress_bar("train", schedule.epochs, "epoch", len(progress.history)) as bar:
        while (epoch := len(progress.history)) < schedule.epochs:
            if 0 < schedule.patience <= epoch - progress.best_round:
                break
            losses = _train_epoch(model, optimisers, source, manifest, schedule, seed, epoch)
            record: Record = {"epoch": epoch + 1} | {f"loss/{name}": value for name, value in losses.items()}
            merit = float(epoch)
            if has_val:
                evaluation = validate(model, source, manifest)
                record |= {f"val/{name}": value for name, value in evaluation.standard_curve().figures().items()}
                merit = evaluation.merit()
                bar.set_postfix_str(f"val {merit:.2f}", refresh=False)
            progress.finish_round(record, merit)
            bar.update()
    progress.restore_best()
    return progress


def make_optimisers(model: Model, schedule: Schedule) -> list[Optimizer]:
    return [
        Adam(step.parameters, step.learning_rate or schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True)
        for step in model.steps()
    ]


def train_batch(model: Model, optimisers: Sequence[Optimizer], batch: Batch) -> dict[str, float]:
    """Take each of the model's steps. A step's gradient reaches its own parameters alone."""
    terms = {}
    for optimiser, losses in zip(optimisers, model.losses(batch), strict=True):
        own = [parameter for group in optimiser.param_groups for parameter in group["params"] if parameter.requires_grad]
        torch.stack(list(losses.values())).sum().backward(inputs=own)
        optimiser.step()
        optimiser.zero_grad()
        terms |= losses
    return dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True))


def validate(model: Model, source: Source, manifest: Manifest) -> Evaluation:
    space = PairSpace.of(manifest)
    leaders = score_split(model, source, manifest, "val").leaders(space, PAPER_BLEND)
    return Evaluation(leaders, manifest.pairs[manifest.indices("val")], space)


def _train_epoch(
    model: Model,
    optimisers: Sequence[Optimizer],
    source: Source,
    manifest: Manifest,
    schedule: Schedule,
    seed: int,
    epoch: int,
) -> dict[str, float]:
    """The mean of each loss."""
    epoch_seed = derived_seed(seed, epoch)
    torch.manual_seed(epoch_seed)
    order = np.random.default_rng(epoch_seed).permutation(manifest.indices("train"))
    batches = in_batches(order, schedule.batch_size)
    model.train()
    means: dict[str, float] = defaultdict(float)
    for rows, features in zip(batches, source.features(batches), strict=True):
        labels = np.divmod(manifest.pairs[rows], len(manifest.objects))
        states, objects = (torch.from_numpy(indices).to(source.device) for indices in labels)
        losses = train_batch(model, optimisers, Batch(features, states, objects, epoch))
        require_finite(losses, f"epoch {epoch + 1}", "Lower train.learning_rate, or the model's own, in params.yaml.")
        for name, value in losses.items():
            means[name] += value * len(rows) / len(order)
    return means
