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
from pipeline.models.base import Batch, Losses, Model
from pipeline.models.fine_tuned import FineTuned
from pipeline.progress import progress_bar
from pipeline.settings.training import Schedule
from pipeline.storage.digests import derived_seed
from pipeline.team import ALONE, Team
from pipeline.training.inference import score_split
from pipeline.training.progress import Progress, Record, parameters_of, require_finite, set_decayed_rates
from pipeline.training.sources import Source, in_batches, labelled


def fit(
    model: Model,
    source: Source,
    manifest: Manifest,
    schedule: Schedule,
    seed: int,
    resume: Path | None = None,
    team: Team = ALONE,
) -> Progress:
    """Train on the train split, and leave the model at the epoch with the best open-world validation AUC.

    A manifest without a val split trains for all the epochs, and keeps the last.
    """
    optimisers = make_optimisers(model, schedule)
    progress = Progress(model, optimisers, resume, team)
    has_val = len(manifest.indices("val")) > 0
    with progress_bar("train", schedule.epochs, "epoch", len(progress.history)) as bar:
        while (epoch := len(progress.history)) < schedule.epochs:
            if 0 < schedule.patience <= epoch - progress.best_round:
                break
            set_decayed_rates(optimisers, epoch / schedule.epochs if schedule.cosine_decay else 0)
            losses = train_epoch(model, optimisers, source, manifest, schedule, derived_seed(seed, epoch), epoch, team)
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
    rates = [(step.parameters, step.learning_rate or schedule.learning_rate) for step in model.steps()]
    optimisers: list[Optimizer] = [Adam(*rate, weight_decay=schedule.weight_decay, fused=True) for rate in rates]
    if isinstance(model, FineTuned):
        optimisers[-1].add_param_group(model.backbone.parameter_group())
    return optimisers


def train_batch(
    model: Model, optimisers: Sequence[Optimizer], batch: Batch, team: Team = ALONE, share: float = 1.0
) -> dict[str, float]:
    """Take each of the model's steps. A step's gradient reaches its own parameters alone.

    In a team, `batch` is this process's part of the batch, and `share` its size as a share of the whole.
    """
    terms: Losses = {}
    for optimiser, losses in zip(optimisers, model.losses(batch), strict=True):
        own = [parameter for parameter in parameters_of(optimiser) if parameter.requires_grad]
        (share * torch.stack(list(losses.values())).sum()).backward(inputs=own)
        team.sum_gradients(own)
        optimiser.step()
        optimiser.zero_grad()
        terms |= losses
    values = team.sum(share * torch.stack(list(terms.values())).detach())
    return dict(zip(terms, values.tolist(), strict=True))


def validate(model: Model, source: Source, manifest: Manifest) -> Evaluation:
    space = PairSpace.of(manifest)
    leaders = score_split(model, source, manifest, "val", whole=False).leaders(space, PAPER_BLEND)
    return Evaluation(leaders, manifest.pairs[manifest.indices("val")], space)


def train_epoch(
    model: Model,
    optimisers: Sequence[Optimizer],
    source: Source,
    manifest: Manifest,
    schedule: Schedule,
    seed: int,
    epoch: int,
    team: Team = ALONE,
) -> dict[str, float]:
    """The mean of each loss."""
    torch.manual_seed(seed + team.rank)
    order = np.random.default_rng(seed).permutation(manifest.indices("train"))
    batches = in_batches(order, schedule.batch_size)
    model.train()
    means: dict[str, float] = defaultdict(float)
    parts = [team.part_of(batch) for batch in batches]
    for batch, (rows, share), inputs in zip(
        batches, parts, source.inputs((rows for rows, _ in parts), seed), strict=True
    ):
        losses = train_batch(model, optimisers, labelled(inputs, manifest, rows, epoch), team, share)
        require_finite(losses, f"epoch {epoch + 1}", "Lower train.learning_rate, or the model's own, in params.yaml.")
        for name, value in losses.items():
            means[name] += value * len(batch) / len(order)
    return means
