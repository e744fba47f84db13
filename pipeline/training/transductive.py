"""Score a trained open-world model after it has adapted to a split's unlabelled photos.

No training imports this file, so a change to it retrains nothing.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch

from pipeline.data.manifest import Manifest
from pipeline.evaluation.blend import Blend, revised_probability
from pipeline.evaluation.logit_blocks import product_logits
from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.scores import EVALUATED_SPLITS, ProductScores, SplitScores, TopPairScores
from pipeline.evaluation.space import CLOSED_WORLD, OPEN_WORLD, PairSpace
from pipeline.evaluation.strength import Strength, choose_strength
from pipeline.evaluation.transduction import Unlabelled, fit_scale
from pipeline.models.base import Model, PairModel
from pipeline.models.transductive import Transductive
from pipeline.training.best_pairs import absorb_blanks
from pipeline.training.frozen import head_of, head_source
from pipeline.training.inference import feasible_mask, finite_array, open_world, pair_batches, score_split
from pipeline.training.sources import Source, scoring_inputs

# From a split and a strength to the split's adapted scores.
Method = Callable[[str, float], SplitScores]


@dataclass(frozen=True)
class Transduction:
    """A trained `model` with its `plain` scores of each split. SAD-SP's are adapted at the γ of `blend`.

    `embeddings`, (all rows, width), are the backbone's last features. They help to find the photos that are alike.
    """

    model: Model
    source: Source
    embeddings: np.ndarray
    manifest: Manifest
    plain: dict[str, SplitScores]
    blend: Blend
    seed: int = 0

    def scores(self) -> tuple[Strength, dict[str, SplitScores]]:
        """Return the strength that validation chose, and each split's adapted scores. There are none at strength 0."""
        has_own = isinstance(head_of(self.model), Transductive)
        adapted = cache(self._own_method() if has_own else self._general_method())
        space = PairSpace.of(self.manifest)

        def on_validation(scores: SplitScores) -> Evaluation:
            return Evaluation(scores.top_pairs(space, self.blend), self._validation_truth, space)

        strength = choose_strength(on_validation(self.plain["val"]), lambda value: on_validation(adapted("val", value)))
        return strength, {split: adapted(split, strength.value) for split in EVALUATED_SPLITS if strength.value}

    @property
    def _validation_truth(self) -> np.ndarray:
        return self.manifest.pairs[self.manifest.indices("val")]

    def _general_method(self) -> Method:
        space = open_world(self.manifest, feasible_mask(self.model, self.manifest))
        unlabelled = cache(partial(self._unlabelled, space=space))
        scale = cache(lambda: fit_scale(unlabelled("val"), self._validation_truth))

        def adapted(split: str, strength: float) -> SplitScores:
            # The closed world lists the split's pairs, so it only ever limits the answers of the finished logits.
            worlds = {OPEN_WORLD: space, CLOSED_WORLD: PairSpace.of(self.manifest, CLOSED_WORLD, split)}
            return TopPairScores.of(unlabelled(split).adapted(scale(), strength), worlds)

        return adapted

    def _unlabelled(self, split: str, space: PairSpace) -> Unlabelled:
        plain, rows = self.plain[split], self.manifest.indices(split)
        if isinstance(plain, ProductScores):
            states = revised_probability(plain.state, self.blend.state)
            objects = revised_probability(plain.object, self.blend.object)
            return Unlabelled(partial(product_logits, states, objects), space, self.embeddings[rows])
        source = head_source(self.model, self.source, rows)
        return Unlabelled(partial(_pair_logits, head_of(self.model), source, rows, space), space, self.embeddings[rows])

    def _own_method(self) -> Method:
        @cache
        def source_of(split: str) -> Source:
            return head_source(self.model, self.source, self.manifest.indices(split))

        def adapted(split: str, strength: float) -> SplitScores:
            # A manifest often lists its photos pair by pair. Their hashes say nothing of their labels.
            rows = sorted(self.manifest.indices(split).tolist(), key=lambda row: self.manifest.rows[row].sha256)
            features = torch.cat(list(scoring_inputs(source_of(split), np.array(rows))))
            head = copy.deepcopy(head_of(self.model))
            torch.manual_seed(self.seed)
            with torch.enable_grad():
                head.adapt_to(features, strength)
            return score_split(head, source_of(split), self.manifest, split)

        return adapted


@torch.no_grad()
def _pair_logits(model: PairModel, source: Source, rows: np.ndarray, space: PairSpace) -> Iterator[np.ndarray]:
    for features in pair_batches(source, rows, space):
        yield finite_array(absorb_blanks(model.pair_scores(features).float(), space))
