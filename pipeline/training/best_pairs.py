"""Find a pair model's best candidates on the device, so that only a few numbers for each image go to the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from pipeline.core.devices import to_device
from pipeline.evaluation.calibration import SoftmaxMass
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import NO_PAIR, Best, TopPairs


def absorb_blanks(logits: Tensor, space: PairSpace) -> Tensor:
    """Share the mass of each seen pair with a blank state among its object's real states, and the reverse.

    A photo that looks like those of an object without a state is still of that object. The pairs with the blank keep
    their own logits. (images, pairs).
    """
    grid, is_seen = logits.reshape(-1, space.states, space.objects), space.is_seen.reshape(space.states, -1)
    for axis, blank in enumerate(space.blanks, 1):
        if blank is not None:
            before, own, after = grid.split([blank, 1, is_seen.shape[axis - 1] - blank - 1], axis)
            blank_lead = own - torch.cat([before, after], axis).logsumexp(axis, keepdim=True)
            gains = np.repeat(is_seen.take([blank], axis - 1), is_seen.shape[axis - 1], axis - 1)
            np.moveaxis(gains, axis - 1, 0)[blank] = False
            grid = grid + to_device(gains, grid.device) * softplus(blank_lead)
    return grid.flatten(1)


class Leaders(NamedTuple):
    """Each image's best seen and best unseen candidate, their logits, and their `SoftmaxMass`. (2, images) each."""

    pairs: Tensor
    logits: Tensor
    masses: Tensor


class Candidates:
    """A space's seen and unseen candidates, on a device. Among equal logits the lowest pair wins, as in `top_pairs`."""

    def __init__(self, space: PairSpace, device: torch.device) -> None:
        self._kinds = [to_device(pairs, device) for pairs in (space.seen, space.unseen)]
        # Gathering most of the columns is slower than masking the others.
        masks = (space.is_seen_candidate, space.is_unseen_candidate)
        self._others = [to_device(np.flatnonzero(~mask), device) if mask.mean() > 0.5 else None for mask in masks]

    def leaders(self, logits: Tensor, with_mass: bool = True) -> Leaders:
        """Return the best candidates of logits, (images, pairs). Without `with_mass`, the masses are zero."""
        found, zeros = [], logits.new_zeros(len(logits))
        for pairs, others in zip(self._kinds, self._others, strict=True):
            if not len(pairs):
                found.append((zeros.long() + NO_PAIR, zeros - torch.inf, zeros))
                continue
            allowed = logits.index_select(1, pairs) if others is None else logits.index_fill(1, others, -torch.inf)
            best, places = allowed.max(1)
            mass = allowed.sub_(best[:, None]).exp_().sum(1) if with_mass else zeros
            found.append((pairs[places] if others is None else places, best, mass))
        return Leaders(*map(torch.stack, zip(*found, strict=True)))


def on_host(batches: Sequence[Leaders]) -> tuple[TopPairs, SoftmaxMass]:
    """Join the batches, and fetch them from the device as arrays."""
    pairs, logits, masses = (torch.cat(part, dim=1).cpu().numpy() for part in zip(*batches, strict=True))
    return TopPairs(*map(Best, pairs, logits.astype(np.float64))), SoftmaxMass(*masses.astype(np.float64))
