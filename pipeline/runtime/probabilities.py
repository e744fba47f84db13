"""From a model's raw scores to calibrated probabilities of pairs. Each function takes NumPy arrays or torch tensors."""

import numpy as np

from pipeline.core.array_maths import Array, as_float64, constant_for, is_largest, library_of
from pipeline.evaluation.calibration import Calibration, log_odds
from pipeline.evaluation.space import PairSpace

NEWTON_STEPS = 24
# A first tag that is calibrated to below chance keeps this much of its lead, so that tags can still be ranked.
TRACE_OF_LEAD = 0.002


def logit_probabilities(logits: Array, space: PairSpace, bias: float) -> Array:
    """Return the softmax over the candidates, after the unseen ones have gained the bias. (images, pairs)."""
    library = library_of(logits)
    offsets = np.where(space.is_candidate, bias * ~space.is_seen, -np.inf)
    lifted = as_float64(logits) + constant_for(logits, offsets)
    # The floor keeps every candidate's probability above zero.
    gaps = (lifted - library.amax(lifted, axis=1, keepdims=True)).clip(min=-600.0)
    return _normalised(library.exp(gaps) * _mask_for(logits, space.is_candidate))


def product_probabilities(products: Array, space: PairSpace, bias: float) -> Array:
    """Turn products of a state's and an object's probability into a distribution over the candidates. (images, pairs).

    Adding the bias to each of thousands of unseen pairs would give the impossible ones most of the mass. So an image's
    unseen pairs are scaled together until the best of them has gained the bias. The winner is the protocol's.
    """
    library, floored = library_of(products), products.clip(min=1e-200)
    seen = floored * _mask_for(products, space.is_seen_candidate)
    unseen = floored * _mask_for(products, space.is_unseen_candidate)
    if len(space.seen) and len(space.unseen):
        best = library.amax(unseen, axis=1, keepdims=True)
        unseen = unseen * (library.maximum(best + bias, 1e-12 * best) / best)
    return _normalised(seen + unseen)


def tempered(probabilities: Array, calibration: Calibration, lead_kept: Array | float = 1.0) -> Array:
    """Raise each row of (images, pairs) to the power that gives its best pair the calibrated probability.

    The order stays, and the row still sums to one. `lead_kept`, (images, 1), is the share of its lead over chance that
    the best pair keeps.
    """
    library, is_candidate = library_of(probabilities), probabilities > 0
    is_rival = is_candidate & ~is_largest(probabilities)
    rivals, logs = as_float64(is_rival), library.log(probabilities.clip(min=1e-300))
    gaps = (library.amax(logs, axis=1, keepdims=True) - logs) * rivals
    least_gap = library.amin(gaps + 1e4 * (1 - rivals), axis=1, keepdims=True)
    closeness = (least_gap - gaps).clip(max=0.0)

    def odds_at(powers: Array) -> tuple[Array, Array]:
        """Return the best pair's log-odds at these powers, and their slope. (images, 1) each."""
        weights = library.exp(powers * closeness) * rivals
        total = _row_sums(weights).clip(min=1.0)
        return powers * least_gap - library.log(total), _row_sums(weights * gaps) / total

    chance = 1 / (1 + _row_sums(rivals))
    own_odds, _ = odds_at(1.0)
    least_lead = TRACE_OF_LEAD * library.log1p((own_odds - log_odds(chance)).clip(min=0.0))
    lead = library.maximum(calibration.of_odds(own_odds) - chance, least_lead)
    wanted_odds = log_odds((chance + lead_kept * lead).clip(max=1.0))
    # The log-odds are concave in the power, so Newton's method from zero never overshoots.
    powers = 0 * chance
    for _ in range(NEWTON_STEPS):
        odds, slopes = odds_at(powers)
        powers, before = (powers + (wanted_odds - odds) / slopes.clip(min=1e-9)).clip(0.0, 1e5), powers
        if library is np and np.allclose(powers, before, rtol=1e-7):  # a graph cannot stop early
            break
    return _normalised(library.exp(-powers * gaps) * as_float64(is_candidate))


def _mask_for(values: Array, is_kept: np.ndarray) -> Array:
    return constant_for(values, is_kept.astype(np.float64))


def _row_sums(values: Array) -> Array:
    return values.sum(axis=1, keepdims=True)


def _normalised(weights: Array) -> Array:
    return weights / _row_sums(weights)
