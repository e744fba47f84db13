"""Tag photos in a new vocabulary, learnt from a few labelled ones."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from pipeline.datasets.manifest import Manifest
from pipeline.evaluation.space import PairSpace
from pipeline.features.encoder import Encoder
from pipeline.labels.vectors import LabelVectors
from pipeline.models.base import Vocabulary
from pipeline.models.episodic import EpisodicModel, Labelled
from pipeline.settings.episodic import MetaSchedule
from pipeline.tagging.stream import feature_batches, refuse
from pipeline.tagging.tags import OnError, Tag, logit_probabilities, ranked_tags
from pipeline.training.adaptation import adapt, logits_with
from pipeline.training.inference import finite_array


class FewShotTagger:
    """Its candidates are the support set's states × objects. `model` reads `columns` of the encoder's output."""

    def __init__(
        self,
        model: EpisodicModel,
        encoder: Encoder,
        columns: np.ndarray,
        support: Manifest,
        vectors: LabelVectors,
        schedule: MetaSchedule,
        meta_learned: bool,
    ) -> None:
        self._model, self._encoder, self._columns = model, encoder, columns
        self._names = (support.states, support.objects)
        self._space = PairSpace(len(support.states), len(support.objects), np.unique(support.pairs))
        self._vocabulary = Vocabulary(torch.tensor(vectors.state_vectors), torch.tensor(vectors.object_vectors))
        features = torch.cat([x for _, x in self._features(map(support.path_of, support.rows), refuse)])
        labelled = Labelled(features, balanced_targets(torch.from_numpy(support.pairs), self._space.size))
        self._parameters = adapt(model, labelled, self._vocabulary, schedule, meta_learned)

    def stream(self, files: Iterable[Path], top_k: int, on_error: OnError) -> Iterator[Tag]:
        for images, features in self._features(files, on_error):
            with torch.no_grad():
                logits = finite_array(logits_with(self._model, self._parameters, features, self._vocabulary))
            yield from ranked_tags(
                images, logit_probabilities(logits, self._space, 0.0), self._space, self._names, top_k
            )

    def _features(self, files: Iterable[Path], on_error: OnError) -> Iterator[tuple[list[Path], torch.Tensor]]:
        return feature_batches(self._encoder, files, self._columns, self._space.size * len(self._columns), on_error)


def balanced_targets(cells: torch.Tensor, size: int) -> torch.Tensor:
    """One-hot rows, (images, size), weighted so that each pair counts the same however many photos it has.

    Training episodes have even shots, and a pair with many photos would otherwise draw every tag to itself.
    """
    counts = torch.bincount(cells, minlength=size)
    weights = len(cells) / (counts[cells] * counts.count_nonzero())
    return torch.nn.functional.one_hot(cells, size) * weights[:, None]
