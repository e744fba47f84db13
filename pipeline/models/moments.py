"""What the two Facet models learn from the training set in closed form."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pipeline.models.base import Batch
from pipeline.models.layers import pair_sums
from pipeline.runtime.spec import ARRAYS, POOLINGS, STAGES

# A covariance is symmetric, so only its upper half is summed, in blocks of this many rows.
BLOCK = 768


class Standardise(nn.Module):
    """A signed square root, which evens out rectified activations, and then zero mean and unit variance."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, batches: Iterable[Tensor]) -> int:
        """Set the mean and the scale, and return the number of images."""
        count, sums, squares = 0, torch.zeros_like(self.mean), torch.zeros_like(self.mean)
        for values in map(self._signed_root, batches):
            if not count:
                shift = values.mean(0)  # so that the sums of squares lose no digits
            count += len(values)
            sums += (values - shift).sum(0)
            squares += (values - shift).square().sum(0)
        spread = (squares / count - (sums / count).square()).relu().sqrt()
        self.mean.copy_(shift + sums / count)
        self.scale.copy_(1 / (spread + 0.01 * spread.mean() + 1e-6))  # a channel that never fired stays small
        return count

    def forward(self, values: Tensor) -> Tensor:
        return (self._signed_root(values) - self.mean) * self.scale

    def _signed_root(self, values: Tensor) -> Tensor:
        return values * (values.abs() + 1e-4).rsqrt()


class Effects(NamedTuple):
    """x ≈ a state's effect + an object's, by least squares: (states, width) and (objects, width).

    They are fitted jointly, so that co-occurrence does not confound them. `noise` is the covariance of the
    residuals, (width, width), and `counts` the images of each pair, (states, objects).
    """

    states: Tensor
    objects: Tensor
    noise: Tensor
    counts: Tensor

    def fits(self, pairs: Tensor) -> Tensor:
        """Return each pair's state effect plus its object effect. (pairs, width)."""
        return pair_sums(self.states, self.objects, pairs)


class Interactions(NamedTuple):
    """Some `pairs`, their `counts` of images, and the `residuals` of their means from the fits, (pairs, width)."""

    pairs: Tensor
    counts: Tensor
    residuals: Tensor

    def covariance_factor(self) -> Tensor:
        """Return F, (at most width, width), for which FᵀF is the covariance of the residuals over the images."""
        factor = self.residuals * (self.counts / self.counts.sum()).sqrt()[:, None]
        return torch.linalg.qr(factor.cpu(), mode="r").R.to(factor) if len(factor) > factor.shape[1] else factor


class Moments:
    """The sums that `Effects` follow from. Memory does not grow with the images."""

    def __init__(self, states: int, objects: int, width: int, device: torch.device) -> None:
        self._counts = torch.zeros(states, objects, device=device)
        self._sums = torch.zeros(states + objects, width, device=device)
        self._products = torch.zeros(width, width, device=device)

    def add(self, values: Tensor, batch: Batch) -> None:
        self._counts.index_put_((batch.states, batch.objects), values.new_ones(()), accumulate=True)
        self._sums.index_add_(0, batch.states, values).index_add_(0, len(self._counts) + batch.objects, values)
        for start in range(0, values.shape[1], BLOCK):
            rows = slice(start, start + BLOCK)
            self._products[rows, start:].addmm_(values[:, rows].T, values[:, start:])

    def covariance(self) -> Tensor:
        """Return the covariance of the values, whose mean must be zero. (width, width)."""
        for start in range(BLOCK, len(self._products), BLOCK):
            self._products[start : start + BLOCK, :start] = self._products[:start, start : start + BLOCK].T
        return self._products / self._counts.sum()

    def effects(self) -> Effects:
        """Fit the effects by ridge regression. The penalty is one image's weight, and makes the solution unique."""
        counts, states = self._counts.cpu().double(), len(self._counts)
        design = torch.diag(torch.cat([counts.sum(1), counts.sum(0)]))
        design[:states, states:], design[states:, :states] = counts, counts.T
        effects = torch.linalg.solve(design + torch.eye(len(design)), self._sums.cpu().double()).to(self._sums)
        noise = self.covariance().addmm_(effects.T, self._sums + effects, alpha=-1 / counts.sum().item())
        return Effects(effects[:states], effects[states:], noise, self._counts)


class PairSums:
    """The sum of the values of each seen pair. `seen_pairs` must be sorted."""

    def __init__(self, seen_pairs: Tensor, objects: int, width: int) -> None:
        self._pairs, self._objects = seen_pairs, objects
        self._sums = torch.zeros(len(seen_pairs), width, device=seen_pairs.device)

    def add(self, values: Tensor, batch: Batch) -> None:
        self._sums.index_add_(0, torch.searchsorted(self._pairs, batch.states * self._objects + batch.objects), values)

    def interactions(self, effects: Effects) -> Interactions:
        counts = effects.counts.flatten()[self._pairs]
        means = self._sums / counts.clamp(min=1)[:, None]
        return Interactions(self._pairs, counts, means - effects.fits(self._pairs))


def principal_axes(covariance: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return the `rank` directions of most variance, (width, rank), and those variances."""
    axes, variances, _ = torch.svd_lowrank(covariance.cpu(), rank, niter=2)
    return axes.to(covariance), variances.to(covariance)


def principal_axes_in(basis: Tensor, covariance: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return the `principal_axes` of basis · covariance · basisᵀ, without forming that large matrix."""
    frame, coordinates = torch.linalg.qr(basis.cpu())
    variances, axes = torch.linalg.eigh((coordinates @ covariance.cpu() @ coordinates.T).double())
    axes, variances = axes.flip(1)[:, :rank].float(), variances.flip(0)[:rank].relu().float()
    return (frame @ axes).to(covariance), variances.to(covariance)


def with_random_axes(axes: Tensor, variances: Tensor, total_variance: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Add random orthogonal axes until there are `rank`. Each gets the mean variance of the directions left over.

    `axes` is (width, any) and `variances` (any,). Returns (width, rank) and (rank,).
    """
    width, given = axes.shape
    if given == rank:
        return axes, variances
    frame = torch.linalg.qr(torch.cat([axes.cpu(), torch.randn(width, rank - given)], dim=1)).Q
    leftover = (total_variance - variances.sum()).relu() / (width - given)
    return frame.to(axes), torch.cat([variances, leftover.expand(rank - given)])


def chosen_columns(array_widths: Sequence[int], stages: Sequence[str], poolings: Sequence[str]) -> dict[str, Tensor]:
    """Return the columns of each stage's chosen poolings. If the feature has none of those, its means serve."""
    columns = dict(zip(ARRAYS, torch.arange(sum(array_widths)).split(list(array_widths)), strict=False))
    available = [prefix for prefix in POOLINGS if prefix + STAGES[0] in columns]
    prefixes = [prefix for prefix in available if (prefix.rstrip("/") or "mean") in poolings] or [""]
    return {stage: torch.cat([columns[prefix + stage] for prefix in prefixes]) for stage in STAGES if stage in stages}


def picker(columns: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that takes these columns of (images, width). It slices runs, since gathering is far slower."""
    runs = columns.tensor_split(((columns.diff() != 1).nonzero()[:, 0] + 1).tolist())
    return partial(_sliced, slices=[slice(int(run[0]), int(run[-1]) + 1) for run in runs])


def _sliced(values: Tensor, slices: list[slice]) -> Tensor:
    return values[:, slices[0]] if len(slices) == 1 else torch.cat([values[:, part] for part in slices], dim=1)
