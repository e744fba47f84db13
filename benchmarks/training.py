"""Training on the cache, at the shape of 18,338 catalogue photos: an epoch of each paper model, and all of Facet."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from made_up import FASHION, features_of, manifest_of
from measuring import Comparison, Timed, alone, flop_of, in_turns, timed
from torch.utils.data import DataLoader, TensorDataset

from pipeline.devices import tune_for_training
from pipeline.features.spec import ARRAYS, RESNET18_WIDTHS
from pipeline.models.base import Batch, Model, Problem
from pipeline.models.layers import Dropout
from pipeline.settings.params import Params
from pipeline.models.registry import MODELS
from pipeline.settings.training import TrainingConfig
from pipeline.training.tuning import tune_on_validation
from pipeline.training.loop import fit, make_optimisers, train_epoch
from pipeline.training.sources import CachedSource, passes_over

EPOCHS = 9
MANIFEST = manifest_of(*FASHION)
CPU = torch.device("cpu")


def build(name: str, **changes: float) -> tuple[Model, TrainingConfig]:
    entry = MODELS[name]
    config, options = Params().open_world(name, entry, changes)
    widths = RESNET18_WIDTHS * 3 if entry.stages == ARRAYS else (512,)
    torch.manual_seed(0)
    problem = Problem(*FASHION[:2], sum(widths), torch.tensor(MANIFEST.pairs_of("train")), None, widths)
    return entry.load()(problem, options), config


def plain_epoch(model: Model, config: TrainingConfig) -> Callable[[int], float]:
    """A DataLoader over single rows, torch's own dropout, and default Adam."""
    for layer in model.modules():
        layer.__class__ = torch.nn.Dropout if isinstance(layer, Dropout) else layer.__class__
    columns = (features_of(MANIFEST, 512), *np.divmod(MANIFEST.pairs, FASHION[1]))
    rows = TensorDataset(*map(torch.from_numpy, columns))
    rates = [(step.parameters, step.learning_rate or config.learning_rate) for step in model.steps()]
    optimisers = [torch.optim.Adam(*rate, weight_decay=config.weight_decay) for rate in rates]

    def epoch(seed: int) -> float:
        order, total = np.random.default_rng(seed).permutation(MANIFEST.indices("train")).tolist(), 0.0
        for features, states, objects in DataLoader(rows, config.batch_size, sampler=order):
            for optimiser, losses in zip(optimisers, model.losses(Batch(features, states, objects)), strict=True):
                loss = torch.stack(list(losses.values())).sum()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                total += loss.item() * len(features) / len(order)
        return total

    return epoch


def our_epoch(model: Model, config: TrainingConfig) -> Callable[[int], float]:
    tune_for_training()
    source, optimisers = CachedSource(features_of(MANIFEST, 512), CPU), make_optimisers(model, config)
    return lambda seed: sum(train_epoch(model, optimisers, source, MANIFEST, config, seed, seed).values())


def time_epochs(way: Callable[[Model, TrainingConfig], Callable[[int], float]], name: str) -> Iterator[Timed]:
    """The answer is an epoch's mean loss without dropout, whose masks the two ways draw differently."""
    loss, epoch = way(*build(name, dropout=0))(0), way(*build(name))
    flop = flop_of(lambda: epoch(0)) if way is our_epoch else None
    for number in range(EPOCHS):
        yield Timed(timed(partial(epoch, 1 + number)).seconds, loss, flop)


def time_facet() -> Timed:
    """The closed form, the networks with their validations, and the choices."""
    (model, config), source = build("facet"), CachedSource(features_of(MANIFEST, 3 * sum(RESNET18_WIDTHS)), CPU)

    def work() -> None:
        tune_for_training()
        with torch.no_grad():
            model.prepare(passes_over(source, MANIFEST, MANIFEST.indices("train")))
        fit(model, source, MANIFEST, config, 0)
        tune_on_validation(model, source, MANIFEST)

    return timed(work)


def compare() -> Iterator[Comparison]:
    for name in ("sad-sp", "visprod-pp"):
        plain, ours = in_turns(EPOCHS, *(partial(time_epochs, way, name) for way in (plain_epoch, our_epoch)))
        gap = abs(ours.answer / plain.answer - 1)
        yield Comparison(
            f"a cached {MODELS[name].title} epoch", "epoch", plain, ours, f"loss within {gap:.0e}", gap < 1e-3
        )
    hundred = plain._replace(seconds=100 * plain.seconds)
    yield Comparison(
        "all of Facet, against 100 VisProd++ epochs", "run", hundred, alone(time_facet), "other models", True
    )
