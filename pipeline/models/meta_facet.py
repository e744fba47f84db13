"""MetaFacet, czsl's own few-shot model: ridge regression on the support set, in a metric learnt for each primitive.

docs/facet.md gives the method.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from pipeline.models.base import Passes, Vocabulary
from pipeline.models.episodic import EpisodicModel, EpisodicProblem, Parameters, weighted_cells
from pipeline.models.moments import Moments, Standardise, chosen_columns, principal_axes
from pipeline.settings.facet import MetaFacetOptions

LABEL_RIDGE = 0.2
# The bias learns from a softmax this much sharper than the model's, which is close to counting right answers.
SHARPNESS = 3.0


def ridge_weights(values: Tensor, classes: Tensor, count: int, ridge: Tensor, weights: Tensor) -> Tensor:
    """The W, (width, count), with the least Σ_i weights_i·|x_i W − y_i|² + ridge·|W|², solved among the images."""
    targets = one_hot(classes, count).to(values.dtype) - 1 / count
    return values.T @ torch.linalg.solve(values @ values.T + torch.diag(ridge / weights), targets)


def label_regression(labels: Tensor, effects: Tensor) -> Tensor:
    """From a label's vector to its class's look. (label width, width)."""
    labels = labels - labels.mean(0)
    return labels.T @ torch.linalg.solve(labels @ labels.T + LABEL_RIDGE * torch.eye(len(labels)).to(labels), effects)


class Known(NamedTuple):
    """The training classes' label vectors, and their effects on a reader's axes."""

    labels: Tensor
    effects: Tensor


class Reader(nn.Module):
    """One primitive's metric and classifier. Its few parameters are logarithms, but for the labels' weight."""

    variances: Tensor
    stage_of: Tensor
    from_labels: Tensor
    centre: Tensor
    classifier: Tensor

    def __init__(self, widths: list[int], label_width: int, options: MetaFacetOptions) -> None:
        super().__init__()
        self._options, ranks = options, [min(width, options.rank) for width in widths]
        self._known: Known | None = None
        for stage, (width, rank) in enumerate(zip(widths, ranks, strict=True)):
            self.register_buffer(f"axes{stage}", torch.zeros(width, rank))
        self.register_buffer("variances", torch.ones(sum(ranks)))
        self.register_buffer("stage_of", torch.arange(len(ranks)).repeat_interleave(torch.tensor(ranks)), False)
        self.register_buffer("from_labels", torch.zeros(label_width, sum(ranks)))
        self.register_buffer("centre", torch.zeros(sum(ranks)), persistent=False)
        self.register_buffer("classifier", torch.zeros(sum(ranks), 0), persistent=False)
        self.stage_weights, self.floors = nn.Parameter(torch.zeros(len(ranks))), nn.Parameter(torch.zeros(len(ranks)))
        self.ridge, self.scale = nn.Parameter(torch.tensor(-1.0)), nn.Parameter(torch.tensor(2.0))
        self.label_weight = nn.Parameter(torch.tensor(0.0))

    def prepare(self, nuisances: list[Tensor], effects: list[Tensor], labels: Tensor) -> None:
        """For each stage: the covariance of all that is not this primitive, and this primitive's effects."""
        variances = []
        for stage, nuisance in enumerate(nuisances):
            axes, found = principal_axes(nuisance, (own := self.get_buffer(f"axes{stage}")).shape[1])
            own.copy_(axes)
            variances.append(found)
        self.variances.copy_(torch.cat(variances))
        self._known = Known(labels, self.project(effects))
        self.from_labels.copy_(label_regression(*self._known))

    def project(self, stages: list[Tensor]) -> Tensor:
        return torch.cat([x @ self.get_buffer(f"axes{stage}") for stage, x in enumerate(stages)], dim=1)

    def metric(self) -> Tensor:
        """A scale for each axis. Each stage is whitened down to its floor, and then given its share of the length."""
        scales = (self.variances + self.floors.exp()[self.stage_of]).rsqrt() ** self._options.whitening
        lengths = torch.zeros_like(self.floors).index_add(0, self.stage_of, self.variances * scales.square())
        shares = (self.stage_weights * self._options.stage_weights).softmax(0)
        return scales * (shares / (lengths + 1e-6)).sqrt()[self.stage_of]

    def solve(self, stages: list[Tensor], classes: Tensor, weights: Tensor, labels: Tensor) -> Parameters:
        projected, metric = self.project(stages), self.metric()
        centre = weights @ projected / weights.sum()
        values = normalize((projected - centre) * metric)
        classifier = ridge_weights(values, classes, len(labels), self.ridge.exp(), weights)
        if self._options.label_prior:
            looks = (labels - labels.mean(0)) @ self._label_map(labels)
            classifier = classifier + self.label_weight / 4 * normalize(looks * metric).T
        return {"centre": centre, "classifier": self.scale.exp() * classifier}

    def forward(self, stages: list[Tensor]) -> Tensor:
        """(images, classes)."""
        return normalize((self.project(stages) - self.centre) * self.metric()) @ self.classifier

    def _label_map(self, labels: Tensor) -> Tensor:
        """In training the episode's own classes are left out, or the labels would seem to know everything."""
        if not self.training or self._known is None:
            return self.from_labels
        others = (self._known.labels @ labels.T).amax(1) < 1 - 1e-4
        return label_regression(self._known.labels[others], self._known.effects[others])


class MetaFacet(EpisodicModel):
    closed_form = True
    columns: Tensor
    is_seen: Tensor

    def __init__(self, problem: EpisodicProblem, options: MetaFacetOptions) -> None:
        super().__init__()
        stages = list(chosen_columns(problem.array_widths, options.stages, options.poolings).values())
        self._widths, self._options = [len(columns) for columns in stages], options
        self.register_buffer("columns", torch.cat(stages), persistent=False)
        self.register_buffer("is_seen", torch.zeros(0), persistent=False)
        self.standardise = Standardise(sum(self._widths))
        self.state, self.object = (Reader(self._widths, problem.label_width, options) for _ in range(2))
        self.seen_penalty = nn.Parameter(torch.tensor(float(options.seen_penalty)))

    def prepare(self, passes: Passes, labels: Vocabulary) -> None:
        self.standardise.fit(batch.features[:, self.columns] for batch in passes())
        moments = [
            Moments(len(labels.states), len(labels.objects), width, self.columns.device) for width in self._widths
        ]
        for batch in passes():
            for sums, values in zip(moments, self._stages(batch.features), strict=True):
                sums.add(values, batch)
        stages = [own.effects() for own in moments]
        has_state, has_object = stages[0].counts.sum(1) > 0, stages[0].counts.sum(0) > 0
        states, objects = [x.states[has_state] for x in stages], [x.objects[has_object] for x in stages]
        for reader, own, others, vectors in (
            (self.state, states, objects, labels.states[has_state]),
            (self.object, objects, states, labels.objects[has_object]),
        ):
            reader.prepare([x.noise + other.T.cov() for x, other in zip(stages, others, strict=True)], own, vectors)

    def solve(self, features: Tensor, targets: Tensor, vocabulary: Vocabulary) -> Parameters:
        weights, cells = weighted_cells(targets)
        stages, objects = self._stages(features), len(vocabulary.objects)
        solved = {"is_seen": features.new_zeros(len(vocabulary.states) * objects).index_fill(0, cells, 1)}
        for name, reader, classes, labels in (
            ("state", self.state, cells // objects, vocabulary.states),
            ("object", self.object, cells % objects, vocabulary.objects),
        ):
            solved |= {
                f"{name}.{key}": x for key, x in reader.solve(stages, classes, weights.to(features), labels).items()
            }
        return solved

    def forward(self, features: Tensor, vocabulary: Vocabulary) -> Tensor:
        """A query leans to the states that the support set shows with its object. The penalty undoes that."""
        stages = self._stages(features)
        logits = (self.state(stages)[:, :, None] + self.object(stages)[:, None]).flatten(1)
        return logits - self.seen_penalty.detach() * self.is_seen

    def query_loss(self, logits: Tensor, targets: Tensor, support_cells: Tensor) -> Tensor:
        """Seen and unseen queries weigh alike. The penalty alone is trained on a soft HM."""
        is_seen = logits.new_zeros(logits.shape[1]).index_fill(0, support_cells, 1)
        kinds = normalize(torch.stack([is_seen[targets], 1 - is_seen[targets]]), p=1)
        loss = (kinds @ cross_entropy(logits, targets, reduction="none")).sum()
        if not self._options.seen_penalty:
            return loss
        moved = logits.detach() - (self.seen_penalty - self.seen_penalty.detach()) * is_seen
        seen, unseen = kinds @ (SHARPNESS * moved).softmax(1).gather(1, targets[:, None])[:, 0]
        return loss + 1 - 2 * seen * unseen / (seen + unseen + 1e-6)

    def _stages(self, features: Tensor) -> list[Tensor]:
        return list(self.standardise(features.index_select(1, self.columns)).split(self._widths, dim=1))
