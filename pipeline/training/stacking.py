"""Stacking: weigh a model's experts by their cross-entropy on images and pairs that they were not trained on."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor

from pipeline.core.progress import progress_bar
from pipeline.data.manifest import Manifest
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.unseen_share import LEAST_SHARE
from pipeline.models.base import StackedModel, Terms
from pipeline.training.folds import PARTS, folds_outside_test
from pipeline.training.sources import Source, scoring_inputs

# Folds are added until the held-out images show this many unseen pairs.
ENOUGH_PAIRS = 50
# A fold's evidence is for at most this many images, and this many images × (states + objects).
MOST_IMAGES, MOST_LABEL_SCORES = 3000, 4_000_000
# The pull towards the prior weights, which is divided by the number of held-out pairs.
PRIOR_STRENGTH = 3.0
# With fewer held-out images than this the pull grows quickly, since a dozen weights would fit their noise.
FEW_IMAGES = 100
# The pull counts a prior as at most this spread of logits, or an expert that is loud and wrong could not be dropped.
LOUDEST_PRIOR = 3.0
# The pull counts an expert's spread of logits as at least this. Otherwise an expert that gives every pair the same
# logit in the folds could drift to any weight.
LEAST_SPREAD = 0.1


@dataclass(frozen=True)
class HeldOut:
    """A trained model's evidence on images that it never saw, with their pairs, (images,).

    `is_seen` and `is_known`, (states, objects), say whether training showed a pair, and both of its primitives.
    """

    model: StackedModel
    evidence: Tensor
    pairs: Tensor
    is_seen: Tensor
    is_known: Tensor

    @classmethod
    def of(cls, model: StackedModel, source: Source, manifest: Manifest, rows: np.ndarray) -> "HeldOut":
        """Gather the model's evidence on these rows. `manifest` is what the model was trained on."""
        model.eval()
        with torch.no_grad():
            evidence = torch.cat([model.evidence(features) for features in scoring_inputs(source, rows)])
        is_seen = PairSpace.of(manifest).is_seen.reshape(len(manifest.states), -1)
        arrays = (manifest.pairs[rows], is_seen, known_pairs(manifest))
        return cls(model, evidence, *(torch.from_numpy(array).to(source.device) for array in arrays))

    def only(self, images: np.ndarray) -> "HeldOut":
        return replace(self, evidence=self.evidence[images], pairs=self.pairs[images])

    @property
    def shows_seen(self) -> Tensor:
        return self.is_seen.flatten()[self.pairs]

    @property
    def shows_known(self) -> np.ndarray:
        return self.is_known.flatten()[self.pairs].cpu().numpy()

    def count_pairs(self, seen: bool) -> int:
        return len(self.pairs[self.shows_seen == seen].unique())


def held_out_evidence(
    model: StackedModel,
    source: Source,
    manifest: Manifest,
    seed: int,
    train: Callable[[Manifest], StackedModel] | None,
    find_groups: Callable[[], Sequence[str]],
) -> list[HeldOut]:
    """Return the model's evidence on validation, and that of as many folds as it takes to show enough unseen pairs.

    `train` trains a model on a fold, and `find_groups` names the rows that must be held out together.
    """
    generator = np.random.default_rng(seed)
    held_out = list(_held_out(model, source, manifest, manifest.indices("val"), generator))

    def has_enough_pairs() -> bool:
        return sum(part.count_pairs(seen=False) for part in held_out) >= ENOUGH_PAIRS

    if train is not None and model.folds and not has_enough_pairs():
        with progress_bar("cross-validate", min(model.folds, PARTS), "fold") as bar:
            for fold, rows in islice(folds_outside_test(manifest, find_groups()), model.folds):
                experts = train(fold)
                held_out += _held_out(experts, source, fold, rows, generator)
                experts.free_experts()
                bar.update()
                if has_enough_pairs():
                    break
            bar.total = bar.n
    return held_out


def prior_weights(model: StackedModel) -> dict[str, float]:
    """Return the experts' weights, which are their priors until the model has been stacked."""
    return {name: model.get_buffer(name).item() for name in model.stacked()}


def stacked_weights(held_out: list[HeldOut], prior: dict[str, float]) -> dict[str, float]:
    weights = fit_weights(held_out, prior) if held_out else prior
    return {name: float(f"{value:.4g}") for name, value in weights.items()}


def known_pairs(manifest: Manifest) -> np.ndarray:
    """Return which candidates have a training image of their state, and one of their object. (states, objects)."""
    space = PairSpace.of(manifest)
    is_seen = space.is_seen.reshape(space.states, -1)
    return np.outer(is_seen.any(axis=1), is_seen.any(axis=0)) & space.is_candidate.reshape(is_seen.shape)


def _held_out(
    model: StackedModel, source: Source, manifest: Manifest, rows: np.ndarray, generator: np.random.Generator
) -> Iterator[HeldOut]:
    """Yield the evidence on a sample of the rows, if any can count. An unlearnt label says nothing of the weights."""
    most = min(MOST_IMAGES, MOST_LABEL_SCORES // (len(manifest.states) + len(manifest.objects)))
    is_known = known_pairs(manifest).flat[manifest.pairs[rows]]
    rows = np.sort(generator.permutation(rows[is_known])[:most])
    if len(rows):
        yield HeldOut.of(model, source, manifest, rows)


def _centred(terms: Terms) -> Terms:
    """Return the same logits, with the table's means for each state and each object moved into the other two terms."""
    by_state, by_object = terms.pairs.mean(1), terms.pairs.mean(0)
    table = terms.pairs - by_state[:, None] - by_object
    return terms._replace(states=terms.states + by_state, objects=terms.objects + by_object, pairs=table)


def cross_entropies(terms: Terms, pairs: Tensor, is_candidate: Tensor) -> Tensor:
    """Return each image's loss over the candidates, (images,).

    The softmax factorises, so only the pairs with an effect of their own need a logit for each image.
    """
    in_double = Terms(*(term.cpu().double() if term.is_floating_point() else term.cpu() for term in terms))
    states, objects, table, own, own_pairs = _centred(in_double)  # so that nothing underflows
    table, pairs = table.masked_fill(~is_candidate.cpu(), -torch.inf), pairs.cpu()
    # The largest of each part is taken off, so that nothing overflows.
    states, objects = (logits - logits.detach().amax(1, keepdim=True) for logits in (states, objects))
    table, count = table - table.detach().max(), table.shape[1]
    other_pairs = table.exp().flatten().index_fill(0, own_pairs, 0).view_as(table)
    others = (states.exp() @ other_pairs * objects.exp()).sum(1, keepdim=True).clamp(min=1e-300).log()
    own_logits = own + states[:, own_pairs // count] + objects[:, own_pairs % count] + table.flatten()[own_pairs]
    images = torch.arange(len(pairs))
    true_logits = states[images, pairs // count] + objects[images, pairs % count] + table.flatten()[pairs]
    true_logits = true_logits + (own * (pairs[:, None] == own_pairs)).sum(1)
    return torch.cat([others, own_logits], dim=1).logsumexp(1) - true_logits


def fit_weights(held_out: list[HeldOut], prior: dict[str, float]) -> dict[str, float]:
    """Return the weights with the least cross-entropy, which is convex in them.

    The images count as if `LEAST_SHARE` of them showed unseen pairs, since a model mostly tags at that share. Its
    log-odds are added here and are no part of the weights, which leave seen and unseen pairs weighing alike.
    """
    seen = sum(int(part.shows_seen.sum()) for part in held_out)
    unseen = sum(len(part.pairs) for part in held_out) - seen
    candidates = [part.is_known for part in held_out]
    if not (seen and unseen):  # a kind of pair that no image shows would only be pushed down
        candidates = [part.is_known & (part.is_seen == bool(seen)) for part in held_out]
    per_image = 2 * (1 - LEAST_SHARE) / max(1, seen), 2 * LEAST_SHARE / max(1, unseen)
    shares = [torch.where(part.shows_seen, *per_image).cpu().double() for part in held_out]
    bias = math.log(LEAST_SHARE / (1 - LEAST_SHARE))
    strength = PRIOR_STRENGTH / sum(len(part.pairs.unique()) for part in held_out)
    strength *= 1 + (FEW_IMAGES / (seen + unseen)) ** 2
    # Each weight is measured by the spread of the logits that it gives, so that one strength suits all.
    spreads = torch.tensor([np.mean([_spread(part, prior, name) for part in held_out]) for name in prior])
    priors = torch.tensor(list(prior.values()), dtype=torch.float64)
    spreads = spreads.clamp(min=LEAST_SPREAD).minimum(LOUDEST_PRIOR / priors)
    start = priors * spreads

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = torch.tensor(point, requires_grad=True)
        weights = dict(zip(prior, (scaled / spreads).float().to(held_out[0].evidence.device), strict=True))
        loss = strength * (scaled - start).square().sum()
        for part, is_candidate, share in zip(held_out, candidates, shares, strict=True):
            terms = part.model.terms(part.evidence, weights)
            terms = terms._replace(pairs=terms.pairs + bias * ~part.is_seen)
            loss = loss + share @ cross_entropies(terms, part.pairs, is_candidate)
        bar.update()
        return loss.item(), torch.autograd.grad(loss, scaled)[0].numpy()

    # The steps are small, and SciPy's threads and torch's would only wait for each other.
    with torch.enable_grad(), threadpool_limits(1), progress_bar("stack", None, "step", if_slow=True) as bar:
        best = minimize(objective, start.numpy(), jac=True, bounds=[(0, None)] * len(prior), tol=1e-6)
    return dict(zip(prior, (best.x / spreads.numpy()).tolist(), strict=True))


@torch.no_grad()
def _spread(part: HeldOut, names: dict[str, float], name: str) -> float:
    """Return the standard deviation of one expert's logits over an image's pairs."""
    alone = {other: part.evidence.new_tensor(float(other == name)) for other in names}
    states, objects, table, own, _ = _centred(part.model.terms(part.evidence, alone))
    variances = [term.var(1, correction=0).mean() for term in (states, objects, table.view(1, -1))]
    return float((sum(variances) + own.square().sum(1).mean() / table.numel()) ** 0.5)
