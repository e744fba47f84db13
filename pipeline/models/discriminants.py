"""Facet's closed-form experts: linear discriminants in which a pair's mean is a state's effect plus an object's."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pipeline.models.kernel_ridge import solve_positive
from pipeline.models.layers import SizedByData
from pipeline.models.moments import Effects, Interactions

RIDGES = (0.4, 2.0)
# A wary discriminant adds the interactions' covariance to the noise, this many times. An unseen pair has an interaction
# of its own, so the directions in which the seen pairs depart from the sum of their parts are best ignored.
WARINESS = 100.0
DISCRIMINANTS = tuple(
    f"{kind}_{ridge:g}".replace(".", "_") for ridge in RIDGES for kind in ("discriminant", "wary_discriminant")
)
# A pair with this many images has an effect of its own, at half strength. It nears full strength with more.
IMAGES_FOR_OWN_EFFECT = 10
MOST_OWN_EFFECTS = 512


class Linear(NamedTuple):
    """Weights, (width, outputs), and the offsets that go with them."""

    weights: Tensor
    offsets: Tensor


class Discriminants:
    """The discriminants at one ridge. They share one factorisation of Σ + ridge·I, which is most of their cost.

    `factor`, (rank, width), is that of the interactions' covariance, and `own` are the pairs with their own effects.
    """

    def __init__(self, effects: Effects, factor: Tensor, own: Interactions, ridge: float) -> None:
        self._effects, self._factor, self._own = effects, WARINESS**0.5 * factor, own
        self._means = torch.cat([effects.states, effects.objects])
        covariance = effects.noise.clone()
        covariance.diagonal().add_(ridge)
        targets = self._means, self._factor, own.residuals
        solved = solve_positive(covariance, torch.cat(targets).T).split(list(map(len, targets)), dim=1)
        self._solved_means, self._solved_factor, self._solved_residuals = solved

    def plain(self) -> Linear:
        """Return the weights w, (width, states + objects), and the offsets c, (states, objects).

        They follow from log N(x; a_s + b_o, Σ + ridge·I) = x·w_s + x·w_o + c_so + a term that all pairs share.
        """
        return self._with_offsets(self._solved_means)

    def wary(self) -> Linear:
        """Return the same with the interactions' covariance added to Σ, by Woodbury's identity."""
        capacitance = self._factor @ self._solved_factor
        capacitance.diagonal().add_(1)
        correction = self._solved_factor @ torch.linalg.solve(capacitance, self._factor @ self._solved_means)
        return self._with_offsets(self._solved_means - correction)

    def own_effects(self) -> Linear:
        """Return what each of the `own` pairs gains in log-likelihood: weights, (width, pairs), and offsets, (pairs,).

        A pair's mean moves from the additive fit m to m + r, where r is its residual, shrunk. The gain is
        (x − m − r/2) · Σ⁻¹ r.
        """
        pairs, counts, residuals = self._own
        strengths = counts / (counts + IMAGES_FOR_OWN_EFFECT)
        weights = self._solved_residuals * strengths
        midpoints = self._effects.fits(pairs) + residuals * strengths[:, None] / 2
        return Linear(weights, -(midpoints * weights.T).sum(1))

    def _with_offsets(self, weights: Tensor) -> Linear:
        states = len(self._effects.states)
        lengths = (self._means.T * weights).sum(0)
        overlaps = self._effects.states @ weights[:, states:]
        return Linear(weights, -(lengths[:states, None] + lengths[states:]) / 2 - overlaps)


def with_own_effects(interactions: Interactions, most: int = MOST_OWN_EFFECTS) -> Interactions:
    """Return the interactions of the commonest pairs, if they have enough images for an effect of their own."""
    counts = interactions.counts.cpu()
    commonest = counts.argsort(descending=True, stable=True)[:most]
    places = commonest[counts[commonest] >= IMAGES_FOR_OWN_EFFECT].to(interactions.counts.device)
    return Interactions(*(part[places] for part in interactions))


class OwnEffects(SizedByData):
    """Maps values, (images, width), to what each of the `pairs` gains from its own effect, (images, pairs)."""

    pairs: Tensor
    weights: Tensor
    offsets: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("pairs", torch.zeros(0, dtype=torch.long))
        self.register_buffer("weights", torch.zeros(width, 0))
        self.register_buffer("offsets", torch.zeros(0))

    def forward(self, values: Tensor) -> Tensor:
        return values @ self.weights + self.offsets

    def on_all_pairs(self, gains: Tensor, pairs: int) -> Tensor:
        """Spread the gains of these pairs over all pairs, with zero for the others. (images, all pairs)."""
        places = self.pairs.new_zeros(pairs)
        places[self.pairs] = torch.arange(1, len(self.pairs) + 1, device=places.device)
        return pad(gains, (1, 0)).index_select(1, places)
