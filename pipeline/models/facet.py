"""Facet, czsl's own open-world model. docs/facet.md gives the method.

It stacks several experts: linear discriminant analysis with additive class means, a logistic regression and small
networks that are trained with logit adjustment, the text tower's zero-shot scores, priors over pairs and, if they are
switched on, kernel regressions.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from pipeline.models.base import Batch, Losses, Passes, Problem, StackedModel, Step, Terms
from pipeline.models.discriminants import DISCRIMINANTS, RIDGES, Discriminants, OwnEffects, with_own_effects
from pipeline.models.facet_experts import Regression, View, by_name_alone, feasibility
from pipeline.models.facet_formats import upgrade_weights
from pipeline.models.kernel_ridge import NystromSums
from pipeline.models.moments import Effects, Interactions, Moments, PairSums, Standardise, chosen_columns, picker
from pipeline.models.options import FacetOptions
from pipeline.models.probe.prior import TEXT_SCALE
from pipeline.runtime.spec import LAST_STAGE

# The name of the one discriminant that is left once `DISCRIMINANTS` have been added up at their weights.
MERGED = "discriminant"
# The name of the discriminant that `add_discriminant` adds to those.
ADDED = "added_discriminant"
VIEWS = {"early": ("stem", "stage1", "stage2"), "late": ("stage3", "features")}
# The weights that hold until held-out images say otherwise. The discriminants' are divided by the width that they read.
PRIOR = {"network": 0.1, "regression": 0.4, "kernel": 1.0, "text": 0.5, "own": 0.02}
PRIOR |= {"feasibility": 0.2, "counts": 0.05, "seen": 1.0}
DISCRIMINANT_PRIOR = (0.0, 0.0, 0.0, 120.0)
# A label that no labelled photo shows is probably a rare one, so this is taken off its log-odds.
NO_PHOTO_PENALTY = 1.0
# With fewer images than this share of the width, the discriminants are solved in their span: the same, and faster.
SPAN_SHARE = 0.5


class Facet(StackedModel):
    """A weighted sum of experts, in which each weight is a scalar buffer.

    A discriminant has one weight. Each of the other `_experts` has one for its states and one for its objects.

    `weights`, (width, discriminants × (states + objects)), and `offsets`, (discriminants, states, objects), hold all of
    `DISCRIMINANTS` from `prepare` to `merge_experts`, and otherwise one.
    """

    columns: Tensor
    embedding: Tensor
    weights: Tensor
    offsets: Tensor
    habits: Tensor  # the log prior, log P(state, object), under its stored name
    feasible: Tensor
    is_seen: Tensor
    log_counts: Tensor
    log_pair_counts: Tensor
    text: Tensor

    def __init__(self, problem: Problem, options: FacetOptions) -> None:
        super().__init__()
        self._options, self._shape, self.folds = options, (problem.states, problem.objects), options.folds
        stages = chosen_columns(problem.array_widths, options.stages, options.poolings)
        columns, classes = torch.cat(list(stages.values())), sum(self._shape)
        self.register_buffer("columns", columns, persistent=False)
        self.standardise, self.views, self._pick = Standardise(len(columns)), nn.ModuleDict(), picker(columns)
        self._has_text = problem.has_text and options.text
        self._has_networks = not self._has_text if options.networks is None else options.networks
        if self._has_networks or options.kernels:
            self._add_views({stage: len(own) for stage, own in stages.items()})
        self.regression = Regression(len(columns), len(list(stages.values())[-1]), classes)
        self.own_effects, self._images = OwnEffects(len(columns)), 1
        self.register_buffer("weights", torch.zeros(len(columns), classes))
        self.register_buffer("offsets", torch.zeros(1, *self._shape))
        self.register_buffer("habits", torch.zeros(self._shape))
        self.register_buffer("log_counts", torch.zeros(classes))
        self.register_buffer("log_pair_counts", torch.zeros(self._shape))
        is_seen = torch.zeros(self._shape).flatten().index_fill(0, problem.seen_pairs, 1).view(self._shape)
        self.register_buffer("is_seen", is_seen, persistent=False)
        self.register_buffer("feasible", feasibility(is_seen))
        if self._has_text:
            assert problem.labels is not None
            embedding = chosen_columns(problem.array_widths, [LAST_STAGE], ["mean"])[LAST_STAGE]
            self.register_buffer("embedding", embedding, persistent=False)
            self.register_buffer("text", torch.cat(problem.labels))
            self.register_buffer("no_photo_penalty", torch.tensor(NO_PHOTO_PENALTY))
            self.register_buffer("feasible_by_name", feasibility(is_seen, *problem.labels))
        self._register_weights(len(columns))

    def _add_views(self, widths: dict[str, int]) -> None:
        places = dict(zip(widths, torch.arange(len(self.columns)).split(list(widths.values())), strict=True))
        for name, stages in VIEWS.items():
            read = [places[stage] for stage in stages if stage in places]
            if read:
                self.views[name] = View(torch.cat(read), sum(self._shape), self._options)

    def _register_weights(self, width: int) -> None:
        options = self._options
        self._stacked: list[str] = []
        self._experts: list[tuple[str, str]] = []
        for name, prior in (*zip(DISCRIMINANTS, DISCRIMINANT_PRIOR, strict=True), (MERGED, width)):
            self.register_buffer(name, torch.tensor(prior / width if options.discriminant else 0.0))
        self._add_weight("own_effect", PRIOR["own"], options.discriminant and options.own_effects)
        self._add_expert("regression", PRIOR["regression"], options.regression)
        for view in self.views:
            self._add_expert(view, PRIOR["network"], self._has_networks)
        for view in self.views:
            self._add_expert(f"{view}_kernel", PRIOR["kernel"], options.kernels)
        if self._has_text:
            self._add_expert("text", PRIOR["text"], is_on=True)
        self._add_weight("feasibility", PRIOR["feasibility"], options.feasibility)
        if self._has_text:
            self._add_weight("text_feasibility", PRIOR["feasibility"], options.feasibility)
        self._add_weight("state_prior", PRIOR["counts"], options.feasibility)
        self._add_weight("object_prior", PRIOR["counts"], options.feasibility)
        self._add_weight("pair_prior", PRIOR["counts"], options.feasibility)
        self._add_weight("seen_penalty", PRIOR["seen"], is_on=True)

    def _add_expert(self, expert: str, prior: float, is_on: bool) -> None:
        names = f"{expert}_state", f"{expert}_object"
        for name in names:
            self._add_weight(name, prior, is_on)
        if is_on:
            self._experts.append(names)

    def _add_weight(self, name: str, prior: float, is_on: bool) -> None:
        """A weight that is switched off stays at zero, and is still stored."""
        self.register_buffer(name, torch.tensor(prior if is_on else 0.0))
        if is_on:
            self._stacked.append(name)

    def stacked(self) -> list[str]:
        return [*self._discriminants, *self._stacked] if self._options.discriminant else self._stacked

    def merge_experts(self) -> None:
        """Replace the discriminants by their weighted sum, which is one discriminant since they are linear."""
        if len(self.offsets) > 1:
            self.weights, offsets = self._merged_discriminant()
            self.offsets = offsets[None]

    def free_experts(self) -> None:
        self.weights, self.views = self.weights.new_zeros(0), nn.ModuleDict()
        self.own_effects.weights = self.weights
        del self.regression

    def prepare(self, passes: Passes) -> None:
        images = self._images = self.standardise.fit(self._pick(batch.features) for batch in passes())
        basis = None
        if images < SPAN_SHARE * len(self.columns):
            spanning = torch.cat([self._values(batch.features) for batch in passes()])
            basis = torch.linalg.qr(spanning.T.cpu()).Q.to(spanning)
        width = len(self.columns) if basis is None else images
        moments = Moments(*self._shape, width, self.columns.device)
        pair_sums = PairSums(self.is_seen.flatten().nonzero()[:, 0], self._shape[1], width)
        for batch in passes():
            values = self._values(batch.features)
            coordinates = values if basis is None else values @ basis
            moments.add(coordinates, batch)
            pair_sums.add(coordinates, batch)
        effects = moments.effects()
        for view in self._views():
            view.whiten_by(moments.covariance(), basis, images)
        del moments
        if self._options.discriminant:
            self._fit_discriminants(effects, pair_sums.interactions(effects), basis)
        if self._options.kernels:
            self._fit_kernels(passes, min(self._options.rank + images, self._options.landmarks))
        if self._options.habit_removal:
            self.habits.copy_((effects.counts + 0.1 * effects.counts.sum() / effects.counts.count_nonzero()).log())
        self.log_counts.copy_(torch.cat([effects.counts.sum(1), effects.counts.sum(0)]).log1p())
        logs = effects.counts.clamp(min=1).log()  # centred, so that they leave the seen pairs' level to `seen_penalty`
        self.log_pair_counts.copy_((logs - logs.sum() / self.is_seen.sum()) * self.is_seen)

    def _fit_discriminants(self, effects: Effects, interactions: Interactions, basis: Tensor | None) -> None:
        def in_full_width(weights: Tensor) -> Tensor:
            return (weights if basis is None else basis @ weights).contiguous()

        factor, own = interactions.covariance_factor(), with_own_effects(interactions)
        by_ridge = [Discriminants(effects, factor, own, ridge) for ridge in RIDGES]
        weights, offsets = zip(*(x for solved in by_ridge for x in (solved.plain(), solved.wary())), strict=True)
        self.weights, self.offsets = in_full_width(torch.cat(weights, dim=1)), torch.stack(offsets)
        if self._options.own_effects:
            own_weights, self.own_effects.offsets = by_ridge[-1].own_effects()
            self.own_effects.pairs, self.own_effects.weights = own.pairs, in_full_width(own_weights)

    def add_discriminant(self, weights: Tensor, offsets: Tensor, share: float, text_weight: float) -> None:
        """Add a discriminant that was fitted elsewhere, on top of the text's logits times `text_weight`.

        Call it after `prepare`. `weights`, (width, states + objects), read the standardised values, and `offsets` are
        (states, objects). The new discriminant and its text get the weight `share`, and all else shrinks by 1 − share.
        """
        for name in self.stacked():
            self.get_buffer(name).mul_(1 - share).add_(share * text_weight * (name in ("text_state", "text_object")))
        self.register_buffer(ADDED, weights.new_tensor(share), persistent=False)
        self.weights, self.offsets = torch.cat([self.weights, weights], 1), torch.cat([self.offsets, offsets[None]])

    def _fit_kernels(self, passes: Passes, landmark_count: int) -> None:
        sums = {view: NystromSums(view.random_landmarks(landmark_count), sum(self._shape)) for view in self._views()}
        for batch in passes():
            values, labels = self._values(batch.features), zip((batch.states, batch.objects), self._shape, strict=True)
            targets = torch.cat([one_hot(classes, count) - 1 / count for classes, count in labels], dim=1)
            for view in sums:
                sums[view].add(view(values), targets)
        for view in sums:
            view.kernel.solve(sums[view])

    def steps(self) -> list[Step]:
        trained = [self.regression, self.views] if self._has_networks else [self.regression]
        return [Step([parameter for module in trained for parameter in module.parameters()])]

    def losses(self, batch: Batch) -> Iterator[Losses]:
        """Logit adjustment: the log prior is added to each expert's logits in training, so that it is not learnt."""
        values = self._values(batch.features)
        losses = {"regression": self._regression_loss(values, batch)}
        if self._has_networks:
            for name, view in zip(self.views, self._views(), strict=True):
                losses[name] = self._conditional_loss(view.network(view(values)), self.habits, batch)
        if batch.features.requires_grad:  # end to end, the backbone is also trained to suit the fixed discriminant
            weights, offsets = self._merged_discriminant()
            losses["discriminant"] = self._conditional_loss(values @ weights, self.habits + offsets, batch)
        yield losses

    def evidence(self, features: Tensor) -> Tensor:
        """Return the own effects, and then each expert's logits. (images, own pairs + experts × (states + objects))."""
        values = self._values(features)
        views = [(view, view(values)) for view in self._views()]
        parts = [self.own_effects(values)] if len(self.own_effects.pairs) else []
        parts.append(values @ self.weights)
        if self._options.regression:
            parts.append(self.regression(values))
        if self._has_networks:
            parts += [view.network(whitened) for view, whitened in views]
        if self._options.kernels:
            parts += [view.kernel(whitened) for view, whitened in views]
        if self._has_text:
            parts.append(self._text_logits(features))
        return torch.cat(parts, dim=1)

    def terms(self, evidence: Tensor, weights: dict[str, Tensor]) -> Terms:
        def weight(name: str) -> Tensor:
            return weights[name] if name in weights else self.get_buffer(name)

        experts = [(name, name) for name in self._discriminants] + self._experts
        for_states, for_objects = (torch.stack(list(map(weight, names))) for names in zip(*experts, strict=True))
        own_pairs = self.own_effects.pairs
        own, logits = evidence[:, : len(own_pairs)], evidence[:, len(own_pairs) :]
        states, objects = logits.unflatten(1, (len(experts), -1)).split(self._shape, dim=2)
        state_counts, object_counts = self.log_counts.split(self._shape)
        pairs = torch.tensordot(for_states[: len(self.offsets)], self.offsets, 1)
        pairs = pairs - weight("seen_penalty") * self.is_seen
        pairs = pairs + weight("state_prior") * state_counts[:, None] + weight("object_prior") * object_counts
        pairs = pairs + weight("pair_prior") * self.log_pair_counts + weight("feasibility") * self.feasible
        if self._has_text:
            pairs = pairs + weight("text_feasibility") * self.get_buffer("feasible_by_name")
        states, objects = for_states @ states, for_objects @ objects
        return Terms(states, objects, pairs, weight("own_effect") * own, own_pairs)

    def weigh(self, evidence: Tensor) -> Tensor:
        states, objects, pairs, own, own_pairs = self.terms(evidence, {})
        logits = (states[:, :, None] + pairs).add_(objects[:, None])
        if len(own_pairs):
            logits = logits + self.own_effects.on_all_pairs(own, self.is_seen.numel()).view(-1, *self._shape)
        if self._has_text:
            text = evidence[:, -len(self.text) :] - self.get_buffer("no_photo_penalty") * (self.log_counts == 0)
            state_text, object_text = text.split(self._shape, dim=1)
            logits = by_name_alone(logits, state_text, self.is_seen.any(1))
            logits = by_name_alone(logits.transpose(1, 2), object_text, self.is_seen.any(0)).transpose(1, 2)
        return logits.flatten(1)

    def _load_from_state_dict(self, weights: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        upgrade_weights(weights, prefix, self.state_dict(prefix=prefix))
        self._make_room(len(weights.get(f"{prefix}offsets", self.offsets)))
        super()._load_from_state_dict(weights, prefix, *rest)

    @property
    def _discriminants(self) -> tuple[str, ...]:
        return (*DISCRIMINANTS, ADDED)[: len(self.offsets)] if len(self.offsets) > 1 else (MERGED,)

    def _make_room(self, discriminants: int) -> None:
        if discriminants != len(self.offsets):
            self.weights = self.weights.new_zeros(len(self.columns), discriminants * sum(self._shape))
            self.offsets = self.offsets.new_zeros(discriminants, *self._shape)

    def _merged_discriminant(self) -> tuple[Tensor, Tensor]:
        """Return the weighted sum's weights, (width, states + objects), and offsets, (states, objects)."""
        shares = torch.stack([self.get_buffer(name) for name in self._discriminants])
        return shares @ self.weights.unflatten(1, (len(shares), -1)), torch.tensordot(shares, self.offsets, 1)

    def _views(self) -> list[View]:
        return [view for view in self.views.values() if isinstance(view, View)]

    def _values(self, features: Tensor) -> Tensor:
        return self.standardise(self._pick(features))

    def _text_logits(self, features: Tensor) -> Tensor:
        return TEXT_SCALE * normalize(features.index_select(1, self.embedding)) @ self.text.T

    def _regression_loss(self, values: Tensor, batch: Batch) -> Tensor:
        """Return the regression's loss on top of the text's logits, so that it learns what the names do not say."""
        logits = self.regression(values)
        if self._has_text:
            logits = logits + PRIOR["text"] * self._text_logits(batch.features)
        return self._conditional_loss(logits, self.habits, batch) + self.regression.penalty(self._images)

    def _conditional_loss(self, logits: Tensor, offsets: Tensor, batch: Batch) -> Tensor:
        """Return the cross-entropy of the state given the true object, plus that of the reverse."""
        states, objects = logits.split(self._shape, dim=1)
        state_loss = cross_entropy(states + offsets.T[batch.objects], batch.states)
        return state_loss + cross_entropy(objects + offsets[batch.states], batch.objects)
