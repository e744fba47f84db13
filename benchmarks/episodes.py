"""Second-order MetaCGL training at K = 5, on made-up features of the real sizes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import Comparison, Timed, flop_of, in_turns, timed
from torch import Tensor
from torch.nn.functional import cross_entropy, layer_norm, linear, normalize

from pipeline.datasets.manifest import Manifest, Row
from pipeline.devices import tune_for_training
from pipeline.episodes.sampler import EpisodeSampler
from pipeline.models.base import LabelEmbeddings
from pipeline.models.few_shot import EpisodicProblem, Parameters
from pipeline.models.metacgl import MetaCgl
from pipeline.settings.episodic import EpisodeSettings, MetaCglOptions, EpisodicConfig
from pipeline.training.episodic_loop import MAX_GRADIENT_NORM, EpisodicData, make_optimiser, train_episode
from pipeline.training.mixup import Mix
from pipeline.training.sources import CachedSource

ROUNDS, EPISODES, COMPARED, SHOTS, WAYS = 15, 30, 10, 5, 5
OPTIONS, SCHEDULE = MetaCglOptions(), EpisodicConfig()
# Trains on the episode of that number, and gives its loss.
Way = Callable[[int], float]


def made_up_data() -> EpisodicData:
    generator, settings = np.random.default_rng(0), EpisodeSettings(val_episodes=10)
    pairs = np.argwhere(generator.random((18, 36)) < 0.3)
    rows = [Row("", f"{state}", f"{name}", "", "train") for state, name in pairs for _ in range(30)]
    sampler = EpisodeSampler(Manifest(rows, Path()), "train", settings)
    source = CachedSource(generator.random((len(rows), 512), np.float32), torch.device("cpu"))
    labels = LabelEmbeddings(*(torch.randn(count, 384) / 384**0.5 for count in (18, 36)))
    return EpisodicData(source, labels, {"train": sampler, "val": sampler}, settings)


def adjacency() -> Tensor:
    matrix = torch.eye(2 * WAYS + WAYS**2)
    for pair in range(WAYS**2):
        triangle = torch.tensor([pair // WAYS, WAYS + pair % WAYS, 2 * WAYS + pair])
        matrix[triangle[:, None], triangle] = 1
    scale = matrix.sum(1).rsqrt()
    return scale[:, None] * matrix * scale


def plain_logits(weights: Parameters, features: Tensor, labels: LabelEmbeddings, graph: Tensor) -> Tensor:
    """The paper's equations as they stand: a map for each primitive, and an embedding for each image and pair."""
    states, objects = (OPTIONS.label_scale * (x - x.mean(0)) for x in labels)
    nodes = torch.cat([states, objects, ((states[:, None] + objects) / 2).flatten(0, 1)])
    nodes = linear(graph @ nodes, weights["graph.first.weight"], weights["graph.first.bias"]).relu()
    nodes = linear(graph @ nodes, weights["graph.second.weight"], weights["graph.second.bias"])
    maps = []
    for name, own in (("maps.0", nodes[:WAYS]), ("maps.1", nodes[WAYS : 2 * WAYS])):
        joined = torch.cat([features[:, None].expand(-1, WAYS, -1), own.expand(len(features), -1, -1)], dim=2)
        first = torch.cat([weights[f"{name}.from_image.weight"], weights[f"{name}.from_primitive.weight"]], dim=1)
        hidden = linear(joined, first, weights[f"{name}.from_image.bias"]).relu()
        maps.append(linear(hidden, weights[f"{name}.to_channels.weight"], weights[f"{name}.to_channels.bias"]))
    correlation = torch.sigmoid(maps[0][:, :, None] + maps[1][:, None]).flatten(1, 2)
    pairs = OPTIONS.pair_length * normalize(nodes[2 * WAYS :] - nodes[2 * WAYS :].mean(0))
    return (linear(correlation * features[:, None], weights["embedding.weight"]) * pairs).sum(2)


def plain_way(model: MetaCgl, data: EpisodicData, generator: np.random.Generator) -> Way:
    weights: Parameters = dict(model.named_parameters())
    graph = adjacency()
    optimiser = torch.optim.Adam(weights.values(), SCHEDULE.learning_rate)

    def train(number: int) -> float:
        episode = data.samplers["train"].episode(SHOTS, 0, number)
        support, queries, labels = data.load(episode, int(generator.integers(2**62)))
        mix = Mix.draw(len(queries.targets), OPTIONS.mixup_alpha, generator, data.source.device)
        known, asked = (layer_norm(x, (512,)) for x in (support.features, mix.apply(queries.features)))
        known, asked = known - known.mean(0), asked - known.mean(0)
        inner = cross_entropy(plain_logits(weights, known, labels, graph), support.targets)
        gradients = torch.autograd.grad(inner, list(weights.values()), create_graph=True)
        adapted = {name: weights[name] - SCHEDULE.inner_step * x for name, x in zip(weights, gradients, strict=True)}
        loss = cross_entropy(plain_logits(adapted, asked, labels, graph), mix.labels(queries.targets, WAYS, WAYS))
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), MAX_GRADIENT_NORM)
        optimiser.step()
        return loss.item()

    return train


def our_way(model: MetaCgl, data: EpisodicData, generator: np.random.Generator) -> Way:
    tune_for_training()
    optimiser, sampler = make_optimiser(model, SCHEDULE), data.samplers["train"]
    return lambda number: train_episode(model, optimiser, data, sampler.episode(SHOTS, 0, number), SCHEDULE, generator)


def time_episodes(way: Callable[[MetaCgl, EpisodicData, np.random.Generator], Way]) -> Iterator[Timed]:
    torch.manual_seed(0)
    train = way(MetaCgl(EpisodicProblem(512, 384), OPTIONS), made_up_data(), np.random.default_rng(0))
    losses = list(map(train, range(COMPARED)))
    flop = flop_of(lambda: list(map(train, range(COMPARED)))) / COMPARED
    for first in range(0, ROUNDS * EPISODES, EPISODES):
        yield Timed(timed(partial(list, map(train, range(first, first + EPISODES))), EPISODES).seconds, losses, flop)


def compare() -> Iterator[Comparison]:
    plain, ours = in_turns(ROUNDS, *(partial(time_episodes, way) for way in (plain_way, our_way)))
    gap = np.abs(np.divide(ours.answer, plain.answer) - 1).max()
    yield Comparison("MetaCGL, second order", "episode", plain, ours, f"{COMPARED} losses within {gap:.0e}", gap < 1e-3)
