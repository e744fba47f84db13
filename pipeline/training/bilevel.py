"""The bi-level loop, for every few-shot model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pipeline.episodes.metrics import episode_outcome, summarise
from pipeline.episodes.sampler import Episode, EpisodeSampler
from pipeline.models.episodic import EpisodicModel, Vocabulary
from pipeline.progress import progress_bar
from pipeline.settings.episodic import EpisodeSettings, MetaSchedule
from pipeline.storage.digests import derived_seed
from pipeline.training.adaptation import Labelled, adapt, inner_step, logits_with, loss_with
from pipeline.training.inference import finite_array
from pipeline.training.mixup import Mix
from pipeline.training.progress import Progress, Record, require_finite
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
        return self.samplers[split].episodes(shots, self.settings.seed, 0, count)

    def load(self, episode: Episode) -> tuple[Labelled, Labelled, Vocabulary]:
        """The support set, the queries and the vocabulary."""
        support, queries = self.source.features([episode.support_rows, episode.query_rows])
        indices = (episode.support_labels, episode.query_labels, episode.states, episode.objects)
        support_cells, query_cells, states, objects = (torch.from_numpy(x).to(self.source.device) for x in indices)
        vocabulary = Vocabulary(self.labels.states[states], self.labels.objects[objects])
        return Labelled(support, support_cells), Labelled(queries, query_cells), vocabulary


def meta_loss(
    model: EpisodicModel, support: Labelled, queries: Labelled, vocabulary: Vocabulary, schedule: MetaSchedule
) -> Tensor:
    """L_Q(θ′). Without bi-level optimisation: L_S(θ) + L_Q(θ), which is ordinary training on the same images."""
    if not model.bilevel:
        start = model.starting_point(vocabulary)
        return loss_with(model, start, support, vocabulary) + loss_with(model, start, queries, vocabulary)
    adapted = inner_step(model, support, vocabulary, schedule.inner_step, schedule.second_order)
    return loss_with(model, adapted, queries, vocabulary)


def meta_train(
    model: EpisodicModel, data: EpisodicData, shots: int, schedule: MetaSchedule, seed: int, resume: Path | None = None
) -> Progress:
    """Learn the starting point, and leave the model at the one with the best validation HM."""
    optimiser = torch.optim.Adam(
        model.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    progress = Progress(model, [optimiser], resume)
    starts = range(len(progress.history) * schedule.validate_every, schedule.episodes, schedule.validate_every)
    with progress_bar("train", schedule.episodes, "episode", min(starts.start, schedule.episodes)) as bar:
        for start in starts:
            stop = min(start + schedule.validate_every, schedule.episodes)
            torch.manual_seed(derived_seed(seed, start))
            generator, total = np.random.default_rng(derived_seed(seed, start)), 0.0
            model.train()
            for number, episode in enumerate(data.samplers["train"].episodes(shots, seed, start, stop), start + 1):
                loss = _train_episode(model, optimiser, data, episode, schedule, generator)
                remedy = "Lower train_episodic.inner_step or train_episodic.learning_rate in params.yaml."
                require_finite({"query": loss}, f"episode {number}", remedy)
                total += loss
                bar.update()
            figures = summarise(run_episodes(model, data, data.fixed_episodes("val", shots), schedule))
            record: Record = {"episode": stop, "loss/query": total / (stop - start)}
            record |= {f"val/{name}": figures[name].value for name in ("UA", "SA", "HM")}
            progress.finish_round(record, figures["HM"].value)
            bar.set_postfix_str(f"val {figures['HM'].value:.2f}", refresh=False)
    progress.restore_best()
    return progress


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


def _train_episode(
    model: EpisodicModel,
    optimiser: torch.optim.Optimizer,
    data: EpisodicData,
    episode: Episode,
    schedule: MetaSchedule,
    generator: np.random.Generator,
) -> float:
    support, queries, vocabulary = data.load(episode)
    if model.mixup_alpha is not None:
        mix = Mix.draw(len(queries.targets), model.mixup_alpha, generator, data.source.device)
        labels = mix.labels(queries.targets, len(episode.states), len(episode.objects))
        queries = Labelled(mix.apply(queries.features), labels)
    loss = meta_loss(model, support, queries, vocabulary, schedule)
    loss.backward()
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=True)
    optimiser.step()
    optimiser.zero_grad()
    return loss.item()
