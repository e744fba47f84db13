"""Choose how strongly a model adapts at test time, on the validation split. Not adapting is one of the choices."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.bootstrap import resampled_metrics
from pipeline.evaluation.protocol import Evaluation

STRENGTHS = (0.25, 0.5, 1.0)
# Adaptation wins or loses a pair as a whole. With fewer pairs than this, winning them all may well be chance.
LEAST_UNSEEN_PAIRS = 5
# A strength must gain on this share of the resamples of the validation pairs.
CONFIDENCE = 0.95


class Strength(NamedTuple):
    """The chosen `value`, which is 0 for no adaptation, and the `reason` for it in a sentence."""

    value: float
    reason: str


def choose_strength(plain: Evaluation, adapted: Callable[[float], Evaluation]) -> Strength:
    """Return the strength with the best validation AUC, among those whose gain over `plain` is not chance."""
    unseen_pairs = len(np.setdiff1d(plain.truth, plain.space.train_pairs))
    plain_areas = resampled_metrics(plain).get("AUC")
    if unseen_pairs < LEAST_UNSEEN_PAIRS or not plain_areas:
        needed = f"{LEAST_UNSEEN_PAIRS} unseen pairs and 2 seen ones"
        return Strength(0.0, f"Validation needs {needed} to show a gain, and has fewer.")
    scores = {0.0: plain.validation_score()}
    for strength in STRENGTHS:
        evaluation = adapted(strength)
        if np.greater(resampled_metrics(evaluation)["AUC"], plain_areas).mean() >= CONFIDENCE:
            scores[strength] = evaluation.validation_score()
    best = max(scores, key=scores.__getitem__)
    if not best:
        return Strength(0.0, "No strength gains more on validation than chance would.")
    return Strength(best, f"It takes the validation AUC from {scores[0.0]:.1f} to {scores[best]:.1f}.")
