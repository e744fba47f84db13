"""Facet, czsl's own open-world model. docs/facet.md gives the method.

It is linear discriminant analysis with additive class means, plus two small networks trained with logit adjustment.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pipeline.models.base import Batch, Choices, EvidenceModel, Losses, Passes, Problem
from pipeline.models.moments import Effects, Moments, Standardise, chosen_columns, principal_axes
from pipeline.models.options import FacetOptions

RIDGES = (0.004, 0.02, 0.1, 0.5, 2.5, 12.5)
WEIGHTS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
VIEWS = {"early": ("stem", "stage1", "stage2"), "late": ("stage3", "features")}
# The discriminant is overconfident. Its logits are divided by this, which changes no ranking.
TEMPERATURE = 8.0


def discriminant(effects: Effects, ridge: float) -> tuple[Tensor, Tensor]:
    """log N(x; a_s + b_o, Σ + ridge·I) = x·w_s + x·w_o + c_so + a term that all pairs share.

    Returns w, (width, states + objects), and c, (states, objects).
    """
    means, states = torch.cat([effects.states, effects.objects]), len(effects.states)
    covariance = effects.noise.clone()
    covariance.diagonal().add_(ridge)
    weights = torch.cholesky_solve(means.T, torch.linalg.cholesky(covariance))
    lengths = (means.T * weights).sum(0)
    return weights, -(lengths[:states, None] + lengths[states:]) / 2 - effects.states @ weights[:, states:]


def feasibility(is_seen: Tensor) -> Tensor:
    """How often objects like this one were seen with this state, and the reverse, as a mean of logs. (states, objects).

    Two objects are alike if they were seen with the same states. A pair is left out of its own estimate.
    """

    def by_columns(seen: Tensor) -> Tensor:
        likeness = (normalize(seen, dim=0).T @ normalize(seen, dim=0)).fill_diagonal_(0).square()
        return ((seen @ likeness + 0.1 * seen.mean(1, keepdim=True)) / (likeness.sum(0) + 0.1) + 0.01).log()

    return (by_columns(is_seen) + by_columns(is_seen.T).T) / 2


class View(nn.Module):
    """An MLP over some of the stages. They are whitened, so that directions of low variance are learnt as fast."""

    columns: Tensor
    whitening: Tensor

    def __init__(self, columns: Tensor, classes: int, options: FacetOptions) -> None:
        super().__init__()
        rank = min(len(columns), options.rank)
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("whitening", torch.zeros(len(columns), rank))
        hidden = [nn.Linear(rank, options.width), nn.LayerNorm(options.width), nn.GELU(), nn.Dropout(options.dropout)]
        self.network = nn.Sequential(nn.Dropout(options.dropout), *hidden, nn.Linear(options.width, classes))

    def whiten_by(self, covariance: Tensor) -> None:
        axes, variances = principal_axes(covariance[self.columns][:, self.columns], self.whitening.shape[1])
        scales = (variances + 0.3).rsqrt()
        self.whitening.copy_(axes * scales / (variances * scales.square()).mean().sqrt().clamp(min=1e-6))

    def forward(self, values: Tensor) -> Tensor:
        """(images, states + objects)."""
        return self.network(values.index_select(1, self.columns) @ self.whitening)


class Facet(EvidenceModel):
    columns: Tensor
    weights: Tensor
    offsets: Tensor
    habits: Tensor  # the log prior, log P(state, object), under its stored name
    feasible: Tensor
    ridge: Tensor
    feasibility: Tensor

    def __init__(self, problem: Problem, options: FacetOptions) -> None:
        super().__init__()
        self._options, self._shape = options, (problem.states, problem.objects)
        stages = chosen_columns(problem.array_widths, options.stages, options.poolings)
        columns, classes = torch.cat(list(stages.values())), sum(self._shape)
        self.register_buffer("columns", columns, persistent=False)
        self.standardise, self.views = Standardise(len(columns)), nn.ModuleDict()
        places = dict(zip(stages, torch.arange(len(columns)).split([len(x) for x in stages.values()]), strict=True))
        for name, members in VIEWS.items():
            if read := [places[stage] for stage in members if stage in places]:
                self.views[name] = View(torch.cat(read), classes, options)
        self.register_buffer("weights", torch.zeros(len(columns), len(RIDGES) * classes))
        self.register_buffer("offsets", torch.zeros(len(RIDGES), *self._shape))
        self.register_buffer("habits", torch.zeros(self._shape))
        is_seen = torch.zeros(self._shape).flatten().index_fill(0, problem.seen_pairs, 1).view(self._shape)
        self.register_buffer("feasible", feasibility(is_seen))
        for name, values in self.choices().items():
            self.register_buffer(name, torch.tensor(values[(len(values) - 1) // 2]))

    def choices(self) -> Choices:
        options = self._options
        weights = WEIGHTS if options.networks else (0.0,)
        mixing = {f"{view}_{primitive}": weights for primitive in ("state", "object") for view in self.views}
        return {"ridge": RIDGES, **mixing, "feasibility": WEIGHTS if options.feasibility else (0.0,)}

    def prepare(self, passes: Passes) -> None:
        self.standardise.fit(batch.features[:, self.columns] for batch in passes())
        moments = Moments(*self._shape, len(self.columns), self.columns.device)
        for batch in passes():
            moments.add(self._values(batch.features), batch)
        effects, covariance = moments.effects(), moments.covariance()
        for view in self.views.values():
            assert isinstance(view, View)
            view.whiten_by(covariance)
        del moments, covariance
        weights, offsets = zip(*(discriminant(effects, ridge) for ridge in RIDGES), strict=True)
        if self._options.discriminant:
            self.weights.copy_(torch.cat(weights, dim=1))
            self.offsets.copy_(torch.stack(offsets))
        if self._options.habit_removal:
            self.habits.copy_((effects.counts + 0.1 * effects.counts.sum() / effects.counts.count_nonzero()).log())

    def losses(self, batch: Batch) -> Iterator[Losses]:
        """Logit adjustment: the log prior is added to each network's logits in training, so that it is not learnt."""
        values, losses = self._values(batch.features), {}
        for name, view in self.views.items():
            losses[name] = self._conditional_loss(view(values), self.habits, batch)
        if batch.features.requires_grad:  # end to end, the backbone is also trained to suit the fixed discriminant
            logits = (values @ self.weights).unflatten(1, (len(RIDGES), -1))[:, self._ridge_index]
            offsets = self.habits + self.offsets[self._ridge_index] / TEMPERATURE
            losses["discriminant"] = self._conditional_loss(logits / TEMPERATURE, offsets, batch)
        yield losses

    def evidence(self, features: Tensor) -> Tensor:
        """The discriminant at each ridge, and then each network. (images, their number × (states + objects))."""
        values = self._values(features)
        return torch.cat([values @ self.weights, *(view(values) for view in self.views.values())], dim=1)

    def weigh(self, evidence: Tensor) -> Tensor:
        parts = evidence.unflatten(1, (-1, sum(self._shape)))
        states, objects = parts[:, self._ridge_index].split(self._shape, dim=1)
        for place, view in enumerate(self.views, len(RIDGES)):
            states = states + self.get_buffer(f"{view}_state") * parts[:, place, : self._shape[0]]
            objects = objects + self.get_buffer(f"{view}_object") * parts[:, place, self._shape[0] :]
        prior = self.offsets[self._ridge_index] + self.feasibility * self.feasible
        return (states[:, :, None] / TEMPERATURE + prior / TEMPERATURE).add_(objects[:, None] / TEMPERATURE).flatten(1)

    @property
    def _ridge_index(self) -> int:
        return min(range(len(RIDGES)), key=lambda index: abs(RIDGES[index] - self.ridge.item()))

    def _values(self, features: Tensor) -> Tensor:
        return self.standardise(features.index_select(1, self.columns))

    def _conditional_loss(self, logits: Tensor, offsets: Tensor, batch: Batch) -> Tensor:
        """The cross-entropy of the state given the true object, and of the object given the true state."""
        states, objects = logits.split(self._shape, dim=1)
        state_loss = cross_entropy(states + offsets.T[batch.objects], batch.states)
        return state_loss + cross_entropy(objects + offsets[batch.states], batch.objects)
