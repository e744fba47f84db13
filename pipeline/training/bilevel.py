"""The bi-level loop, for every few-shot model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam, Optimizer

from pipeline.episodes.metrics import Estimate, episode_outcome, summarise
from pipeline.episodes.sampler import Episode, EpisodeSampler
from pipeline.models.base import Vocabulary
from pipeline.models.episodic import EpisodicModel, Labelled
from pipeline.models.fine_tuned import FineTunedEpisodic
from pipeline.progress import progress_bar
from pipeline.settings.episodic import EpisodeSettings, MetaSchedule
from pipeline.storage.digests import derived_seed
from pipeline.team import ALONE, Team
from pipeline.training.adaptation import adapt, inner_step, logits_with, loss_with
from pipeline.training.inference import finite_array
from pipeline.training.mixup import Mix
from pipeline.training.progress import Progress, Record, parameters_of, require_finite, set_decayed_rates
from pipeline.training.sources import Source

MAX_GRADIENT_NORM = 5.0


@dataclass(frozen=True)
class EpisodicData:
    """A dataset ready for episodes. `labels` holds the vectors of all its states and objects."""

    source: Source
    labels: Vocabulary
    samplers: dict[str, EpisodeSampler]
    settings: EpisodeSettings

    def fixed_episodes(self, split: str, shots: int) -> Iterable[Episode]:
        """The val or test episodes, which are the same for every model and every seed."""
        count = self.settings.test_episodes if split == "test" else self.settings.val_episodes
        return (self.samplers[split].episode(shots, self.settings.seed, index) for index in range(count))

    def load(self, episode: Episode, augment: int | None = None) -> tuple[Labelled, Labelled, Vocabulary]:
        """The support set, the queries and the vocabulary."""
        support, queries = self.source.inputs([episode.support_rows, episode.query_rows], augment)
        indices = (episode.support_labels, episode.query_labels, episode.states, episode.objects)
        support_cells, query_cells, states, objects = (torch.from_numpy(x).to(self.source.device) for x in indices)
        vocabulary = Vocabulary(self.labels.states[states], self.labels.objects[objects])
        return Labelled(support, support_cells), Labelled(queries, query_cells), vocabulary


def meta_loss(
    model: EpisodicModel, support: Labelled, queries: Labelled, vocabulary: Vocabulary, schedule: MetaSchedule
) -> Tensor:
    """L_Q(θ′). Without bi-level optimisation: L_S(θ) + L_Q(θ), which is ordinary training on the same images."""
    if not model.bilevel:
        start = model.starting_point(support.features, vocabulary)
        return loss_with(model, start, support, vocabulary) + loss_with(model, start, queries, vocabulary)
    if (
        own := model.own_meta_loss(support, queries, vocabulary, schedule.inner_step, schedule.second_order)
    ) is not None:
        return own
    adapted = inner_step(model, support, vocabulary, schedule.inner_step, schedule.second_order)
    return model.query_loss(logits_with(model, adapted, queries.features, vocabulary), queries.targets, support.targets)


def meta_train(
    model: EpisodicModel,
    data: EpisodicData,
    shots: int,
    schedule: MetaSchedule,
    seed: int,
    resume: Path | None = None,
    team: Team = ALONE,
) -> Progress:
    """Learn the starting point, and leave the model at the one with the best validation HM.

    Each update takes one episode from each process of the team.
    """
    optimiser = make_optimiser(model, schedule)
    progress = Progress(model, [optimiser], resume, team)
    starts = range(len(progress.history) * schedule.validate_every, schedule.episodes, schedule.validate_every)
    with progress_bar("train", schedule.episodes, "episode", min(starts.start, schedule.episodes)) as bar:
        for start in starts:
            stop = min(start + schedule.validate_every, schedule.episodes)
            torch.manual_seed(derived_seed(seed, start, team.rank))
            generator, losses = np.random.default_rng(derived_seed(seed, start, team.rank)), []
            set_decayed_rates([optimiser], start / schedule.episodes if schedule.cosine_decay else 0)
            model.train()
            for first in range(start, stop, team.size):
                episode = data.samplers["train"].episode(shots, seed, first + team.rank)
                losses.append(train_episode(model, optimiser, data, episode, schedule, generator, team))
                remedy = "Lower train_episodic.inner_step or train_episodic.learning_rate in params.yaml."
                require_finite({"query": losses[-1]}, f"episode {first + 1}", remedy)
                bar.update(min(team.size, stop - first))
            figures = validation_figures(model, data, shots, schedule)
            record: Record = {"episode": stop, "loss/query": float(np.mean(losses))}
            record |= {f"val/{name}": figures[name].value for name in ("UA", "SA", "HM")}
            progress.finish_round(record, figures["HM"].value)
            bar.set_postfix_str(f"val {figures['HM'].value:.2f}", refresh=False)
    progress.restore_best()
    return progress


def make_optimiser(model: EpisodicModel, schedule: MetaSchedule) -> Optimizer:
    head = model.head if isinstance(model, FineTunedEpisodic) else model
    optimiser = Adam(head.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True)
    if isinstance(model, FineTunedEpisodic):
        optimiser.add_param_group(model.backbone.parameter_group())
    return optimiser


def validation_figures(
    model: EpisodicModel, data: EpisodicData, shots: int, schedule: MetaSchedule, meta_learned: bool = True
) -> dict[str, Estimate]:
    return summarise(run_episodes(model, data, data.fixed_episodes("val", shots), schedule, meta_learned))


@torch.no_grad()
def run_episodes(
    model: EpisodicModel,
    data: EpisodicData,
    episodes: Iterable[Episode],
    schedule: MetaSchedule,
    meta_learned: bool = True,
) -> np.ndarray:
    """Adapt to each support set and tag its queries. (episodes, `OUTCOMES`)."""
    model.eval()
    outcomes = []
    for episode in episodes:
        support, queries, vocabulary = data.load(episode)
        parameters = adapt(model, support, vocabulary, schedule, meta_learned)
        logits = finite_array(logits_with(model, parameters, queries.features, vocabulary))
        outcomes.append(episode_outcome(episode, logits.argmax(1)))
    return np.stack(outcomes)


def train_episode(
    model: EpisodicModel,
    optimiser: Optimizer,
    data: EpisodicData,
    episode: Episode,
    schedule: MetaSchedule,
    generator: np.random.Generator,
    team: Team = ALONE,
) -> float:
    support, queries, vocabulary = data.load(episode, augment=int(generator.integers(2**62)))
    if model.mixup_alpha is not None:
        mix = Mix.draw(len(queries.targets), model.mixup_alpha, generator, data.source.device)
        labels = mix.labels(queries.targets, len(episode.states), len(episode.objects))
        queries = Labelled(mix.apply(queries.features), labels)
    loss = meta_loss(model, support, queries, vocabulary, schedule) / team.size
    loss.backward()
    team.sum_gradients(parameters_of(optimiser))
    torch.nn.utils.clip_grad_norm_(parameters_of(optimiser), MAX_GRADIENT_NORM)
    optimiser.step()
    optimiser.zero_grad()
    return team.sum(loss.detach()).item()
