"""Weigh the experts on an attribute's values by the likelihood of held-out photos' sets. It is convex."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln

from pipeline.runtime.value_sets import HIGHEST_LOGIT, LARGEST_SET, LOWEST_LOGIT, ValueEvidence, ValueScorer, ValueSets
from pipeline.training.tagging.value_experts import ValueExperts

# The pull towards the prior, which is the attribute's head alone, in photos. Each weight counts by its logits' spread.
PRIOR_STRENGTH = 1.0
# The weights are fitted to about this many photos × values × sizes at most, but to no fewer photos than that.
MOST_TERMS, LEAST_PHOTOS = 3_000_000, 500
MOST_STEPS = 100
# A step of the search may overshoot, and must not overflow.
LOUDEST_SIZE = 100


class HeldOutSets(NamedTuple):
    """The `evidence` of the experts on held-out photos, (photos, experts, values), and that of their `head`.

    `head` and `truth`, which masks each photo's labelled values, are (photos, values).
    """

    evidence: np.ndarray
    head: np.ndarray
    truth: np.ndarray


class ValueWeights(NamedTuple):
    """The weights of the experts, (experts,), and of the head, and the logits of the sizes from 1 on, (sizes,)."""

    experts: np.ndarray
    head: float
    sizes: np.ndarray

    @classmethod
    def prior(cls, experts: ValueExperts, set_sizes: np.ndarray) -> "ValueWeights":
        """Return the weights at which a set's values are drawn from the head, and its size is like those labelled."""
        expert_count, values = experts.offsets.shape
        counts = np.bincount(set_sizes.clip(max=LARGEST_SET), minlength=3)[1 : 1 + values] + 0.1
        return cls(np.zeros(expert_count), 1.0, np.log(counts / counts.sum()) + gammaln(np.arange(len(counts)) + 2))

    def weigh(self, evidence: np.ndarray) -> ValueEvidence:
        """Add up the experts' logits, (images, experts, values)."""
        return ValueEvidence(np.einsum("iev,e->iv", evidence, self.experts), self.head, self.sizes)

    def merge(self, experts: ValueExperts) -> ValueScorer:
        """Return the experts' weighted sum, which is one linear map."""
        weights = np.tensordot(self.experts, experts.weights, 1).astype(np.float32)
        return ValueScorer(weights, self.experts @ experts.offsets, np.array([self.head]), self.sizes)


def stacked_value_weights(held_out: HeldOutSets, is_value: np.ndarray, prior: ValueWeights) -> ValueWeights:
    """Return the weights that make the labelled sets likeliest. `is_value`, (values,), leaves out the blank."""
    sizes, most = held_out.truth.sum(axis=1), max(LEAST_PHOTOS, MOST_TERMS // (len(is_value) * len(prior.sizes)))
    usable = np.flatnonzero((sizes > 0) & (sizes <= len(prior.sizes)))
    if not len(usable):
        return prior
    evidence, head, truth = (array[np.random.default_rng(0).permutation(usable)[:most]] for array in held_out)
    head_logits = ValueEvidence(np.zeros(truth.shape), 1.0, prior.sizes).sets(head, is_value).logits
    terms = np.concatenate([evidence, head_logits[:, None]], axis=1).swapaxes(1, 2)[:, is_value]
    truth, count = truth[:, is_value], terms.shape[2]
    size_counts = np.bincount(truth.sum(axis=1) - 1, minlength=len(prior.sizes))
    # The gradient is what the model expects of these sums, less what the labels give.
    observed = np.concatenate([terms[truth].sum(axis=0), size_counts])
    start = np.concatenate([prior.experts, [prior.head], prior.sizes])
    spreads = np.concatenate([terms.std(axis=(0, 1)), np.ones(len(prior.sizes))])
    pulls = PRIOR_STRENGTH * spreads**2
    basis = _whitening(terms[truth], truth.sum(axis=1), len(prior.sizes), pulls)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        change = basis @ point
        weights = start + change
        logits = terms @ weights[:count]
        sets = ValueSets(logits.clip(LOWEST_LOGIT, HIGHEST_LOGIT), weights[count:].clip(-LOUDEST_SIZE, LOUDEST_SIZE))
        by_size = [np.sum(own / sets.total) for own in sets.size_weights]
        expected = np.concatenate([np.tensordot(sets.value_probabilities(), terms, 2), by_size])
        likelihood = sets.logits[truth].sum() + size_counts @ sets.sizes - np.log(sets.total).sum()
        return pulls @ change**2 / 2 - likelihood, (expected - observed + pulls * change) @ basis

    options = {"maxiter": MOST_STEPS, "ftol": 1e-6}
    best = start + basis @ minimize(objective, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options).x
    return ValueWeights(best[: count - 1], float(best[count - 1]), best[count:])


def _whitening(true_terms: np.ndarray, set_sizes: np.ndarray, largest: int, pulls: np.ndarray) -> np.ndarray:
    """Return a basis of the weights in which the loss is about round. The experts are alike, so it is far from that."""
    sums = np.add.reduceat(true_terms, np.cumsum(set_sizes) - set_sizes)
    statistics = np.concatenate([sums, np.eye(largest)[set_sizes - 1]], axis=1)
    centred = statistics - statistics.mean(axis=0)
    curvatures, axes = np.linalg.eigh(centred.T @ centred + np.diag(pulls + PRIOR_STRENGTH * (pulls < 1e-9)))
    return axes / np.sqrt(curvatures.clip(min=1e-12))
