"""Facet's experts other than the discriminants: its networks, its logistic regression, its priors and the text."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pipeline.models.kernel_ridge import KernelRidge
from pipeline.models.moments import picker, principal_axes, principal_axes_in, with_random_axes
from pipeline.models.options import FacetOptions
from pipeline.models.privacy import learnable_axes

# The variance of the Gaussian prior on the regression's weights, which is scikit-learn's C.
REGRESSION_VARIANCE = 0.01
# The regression reads the earlier stages at this scale, so that they need more evidence than the last one.
EARLIER_SCALE = 0.35


def feasibility(is_seen: Tensor, states: Tensor | None = None, objects: Tensor | None = None) -> Tensor:
    """Return how often objects like each one were seen with each state, and the reverse, in logs. (states, objects).

    Two labels are alike if their vectors are or, without vectors, if they were seen with the same partners. A pair is
    left out of its own estimate.
    """

    def by_columns(seen: Tensor, vectors: Tensor | None) -> Tensor:
        vectors = normalize(seen.T if vectors is None else vectors - vectors.mean(0))
        likeness = (vectors @ vectors.T).fill_diagonal_(0).relu().square()
        return ((seen @ likeness + 0.1 * seen.mean(1, keepdim=True)) / (likeness.sum(0) + 0.1) + 0.01).log()

    return (by_columns(is_seen, objects) + by_columns(is_seen.T, states).T) / 2


def by_name_alone(logits: Tensor, text: Tensor, is_known: Tensor) -> Tensor:
    """Give each label that has no photo the odds against the known labels that the text gives it.

    `logits` are (images, labels, partners), `text` (images, labels) and `is_known` (labels,).
    """
    if is_known.all():
        return logits
    odds = text - text[:, is_known].logsumexp(1, keepdim=True)
    return torch.where(is_known[:, None], logits, logits[:, is_known].logsumexp(1, keepdim=True) + odds[:, :, None])


class View(nn.Module):
    """An MLP and a kernel regression over some of the stages. They are whitened, so that faint directions count."""

    columns: Tensor
    whitening: Tensor

    def __init__(self, columns: Tensor, classes: int, options: FacetOptions) -> None:
        super().__init__()
        rank, self._pick = min(len(columns), options.rank), picker(columns)
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("whitening", torch.zeros(len(columns), rank))
        hidden = [nn.Linear(rank, options.width), nn.LayerNorm(options.width), nn.GELU(), nn.Dropout(options.dropout)]
        self.network = nn.Sequential(nn.Dropout(options.dropout), *hidden, nn.Linear(options.width, classes))
        self.kernel = KernelRidge(rank, classes)

    def whiten_by(self, covariance: Tensor, basis: Tensor | None, images: int) -> None:
        """Set the whitening from the `covariance` of so many images, in the coordinates of `basis` if there is one.

        With few images only the leading axes are learnt, and the others are random, so that it reveals none of them.
        """
        rank = self.whitening.shape[1]
        learnt = min(rank, learnable_axes(images))
        if basis is None:
            covariance = covariance[self.columns][:, self.columns]
            axes, variances = principal_axes(covariance, learnt)
            total_variance = covariance.diagonal().sum()
        else:
            basis = basis[self.columns]
            axes, variances = principal_axes_in(basis, covariance, learnt)
            total_variance = (basis @ covariance * basis).sum()
        axes, variances = with_random_axes(axes, variances, total_variance, rank)
        scales = (variances + 0.3).rsqrt()
        self.whitening.copy_(axes * scales / (variances * scales.square()).mean().sqrt().clamp(min=1e-6))

    def random_landmarks(self, count: int) -> Tensor:
        """Draw the kernel's landmarks, (count, rank). They are noise, since a model must not store its images."""
        return torch.randn(count, self.whitening.shape[1]).to(self.whitening)

    def forward(self, values: Tensor) -> Tensor:
        """Return what the network and the kernel read. (images, rank)."""
        return self._pick(values) @ self.whitening


class Regression(nn.Module):
    """A logistic regression for the states and one for the objects. The last `last_width` values are the last stage."""

    scales: Tensor

    def __init__(self, width: int, last_width: int, classes: int) -> None:
        super().__init__()
        is_last = torch.arange(width) >= width - last_width
        self.register_buffer("scales", torch.where(is_last, 1.0, EARLIER_SCALE), persistent=False)
        self.weights, self.offsets = nn.Parameter(torch.zeros(width, classes)), nn.Parameter(torch.zeros(classes))

    def penalty(self, images: int) -> Tensor:
        """Return one image's share of the prior's negative log, in a training set of that many."""
        return self.weights.square().sum() / (2 * REGRESSION_VARIANCE * images)

    def forward(self, values: Tensor) -> Tensor:
        """Return logits. (images, states + objects)."""
        return values @ (self.scales[:, None] * self.weights) + self.offsets
