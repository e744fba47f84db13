"""Adaptation at test time for the scores of another program."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.evaluation.protocol import Evaluation, Metrics
from pipeline.evaluation.results import transductive_title
from pipeline.evaluation.score_arrays import ScoredImages
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.strength import choose_strength
from pipeline.evaluation.top_pairs import dense_top_pairs
from pipeline.evaluation.transduction import LogitScale, Unlabelled, fit_scale

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adaptation:
    """The `scale` and the `strength` that validation chose, in the open world `space`."""

    space: PairSpace
    scale: LogitScale
    strength: float

    @classmethod
    def chosen_on(cls, validation: ScoredImages) -> "Adaptation":
        space = replace(validation.space, candidates=None)
        unlabelled = Unlabelled(validation.blocks, space, validation.features)
        scale = fit_scale(unlabelled, validation.truth)

        def adapted(strength: float) -> Evaluation:
            return Evaluation(dense_top_pairs(unlabelled.adapted(scale, strength), space), validation.truth, space)

        plain = Evaluation(replace(validation, space=space).top_pairs(), validation.truth, space)
        strength = choose_strength(plain, adapted)
        log.info("The scores adapt at test time with strength %g. %s", *strength)
        return cls(space, scale, strength.value)

    def metrics(self, images: ScoredImages, plain: Evaluation) -> Metrics:
        """Return the images' figures after adaptation, and its strength, under names that say so."""
        if self.space.objects != images.space.objects or not np.array_equal(self.space.is_seen, images.space.is_seen):
            raise CzslError("the validation scores have other states, objects or 'train_pairs'. Give the same to both.")
        adapted = plain
        if self.strength:  # a closed world lists the images' pairs, so it only masks the finished logits
            logits = Unlabelled(images.blocks, self.space, images.features).adapted(self.scale, self.strength)
            adapted = replace(plain, top_pairs=dense_top_pairs(logits, images.space))
        figures = adapted.metrics() | {"strength": self.strength}
        return {transductive_title(name): value for name, value in figures.items()}
