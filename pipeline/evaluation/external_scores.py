"""Evaluate anyone's scores, given as arrays or as an .npz file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from pipeline.core.errors import CzslError
from pipeline.evaluation.protocol import Evaluation, Metrics
from pipeline.evaluation.score_arrays import ARRAYS, ScoredImages, opened_scores

if TYPE_CHECKING:
    from pipeline.evaluation.external_adaptation import Adaptation

log = logging.getLogger(__name__)


def evaluate(
    states: ArrayLike,
    objects: ArrayLike,
    train_pairs: ArrayLike,
    *,
    state_scores: ArrayLike | None = None,
    object_scores: ArrayLike | None = None,
    pair_scores: ArrayLike | None = None,
    candidate_pairs: ArrayLike | None = None,
    features: ArrayLike | None = None,
    transductive: Mapping[str, ArrayLike] | None = None,
) -> Metrics:
    """Return S, U, HM and AUC by the standard protocol, and `AUC-exact`. Each is in percent, or None if undefined.

    `states` and `objects`, (images,), are the true indices, and `train_pairs`, (pairs, 2), the seen (state, object).
    Give `state_scores` (images, states) and `object_scores` (images, objects), whose product is a pair's score, or
    `pair_scores` (images, states, objects). `candidate_pairs`, (pairs, 2), and the seen pairs make a closed world.

    `transductive` holds the validation images' labels and scores, under the same names. With it, the result also has
    the figures after adaptation to the unlabelled images, such as "AUC (transductive)". `features`, (images, width),
    help it to find the images that are alike.
    """
    given = (states, objects, train_pairs, state_scores, object_scores, pair_scores, candidate_pairs, features)
    images, adaptation = ScoredImages.of(dict(zip(ARRAYS, given, strict=True))), None
    if transductive is not None:
        if not isinstance(transductive, Mapping):
            raise CzslError("`transductive` must be a dict of the validation images' 'states', 'objects' and scores.")
        try:
            adaptation = _chosen_on(ScoredImages.of({"train_pairs": train_pairs, **transductive}))
        except CzslError as error:
            raise CzslError(f"In `transductive`, {error}") from error
    return _figures(images, adaptation)


def evaluate_file(path: Path, validation: Path | None = None) -> Metrics:
    """Return `evaluate` of the arrays in an .npz file. Those in `validation` are its `transductive`."""
    adaptation = None
    if validation:
        with opened_scores(validation) as images:
            adaptation = _chosen_on(images)
    with opened_scores(path) as images:
        return _figures(images, adaptation)


def _chosen_on(validation: ScoredImages) -> "Adaptation":
    from pipeline.evaluation.external_adaptation import Adaptation  # it needs SciPy, which `import czsl` must not

    return Adaptation.chosen_on(validation)


def _figures(images: ScoredImages, adaptation: "Adaptation | None") -> Metrics:
    plain = Evaluation(images.top_pairs(), images.truth, images.space)
    _warn_of_pitfalls(images, plain)
    return plain.metrics() | (adaptation.metrics(images, plain) if adaptation else {})


def _warn_of_pitfalls(images: ScoredImages, evaluation: Evaluation) -> None:
    top_pairs, truth, space = evaluation.top_pairs, evaluation.truth, evaluation.space
    if images.factors and min(scores.min() for scores in images.factors) < 0:
        log.warning(
            "'state_scores' or 'object_scores' hold negative numbers, as logits and log-probabilities do. A pair's "
            "score is their product, so the figures mean little. Give probabilities, or sums as 'pair_scores'."
        )
    if tied := int((top_pairs.seen.score == top_pairs.unseen.score).sum()):
        log.warning(
            "For %d of %d images the best seen and unseen pairs are tied. Among equal scores the lowest pair wins, "
            "whatever the image shows. Check that the scores are not constant, rounded or clipped.",
            tied,
            len(truth),
        )
    if outside := int((~space.is_candidate[truth]).sum()):
        log.warning("%d images show a pair that is no candidate. They count as wrong.", outside)
    if space.is_seen[truth].all():
        log.warning("No image shows an unseen pair, so U, HM and AUC are undefined.")
    elif not (top_pairs.unseen.pair == truth).any():
        log.warning("No image of an unseen pair is right at any bias. The standard protocol then gives S as 0 too.")
