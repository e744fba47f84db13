"""Adapt a few-shot model to a support set, leaving the model itself as it is."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from pipeline.models.base import Vocabulary
from pipeline.models.episodic import EpisodicModel, Labelled, Parameters
from pipeline.settings.episodic import MetaSchedule


def logits_with(model: EpisodicModel, parameters: Parameters, features: Tensor, vocabulary: Vocabulary) -> Tensor:
    logits: Tensor = functional_call(model, parameters, (features, vocabulary), tie_weights=False)
    return logits


def loss_with(model: EpisodicModel, parameters: Parameters, images: Labelled, vocabulary: Vocabulary) -> Tensor:
    return model.loss(logits_with(model, parameters, images.features, vocabulary), images.targets)


class _SupportLoss(nn.Module):
    """`functional_call` reaches nothing but `forward`."""

    def __init__(self, model: EpisodicModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, support: Labelled, vocabulary: Vocabulary) -> Tensor:
        return self.model.support_loss(*support, vocabulary)


def support_loss_with(
    model: EpisodicModel, parameters: Parameters, support: Labelled, vocabulary: Vocabulary
) -> Tensor:
    named = {f"model.{name}": value for name, value in parameters.items()}
    loss: Tensor = functional_call(_SupportLoss(model), named, (support, vocabulary), tie_weights=False)
    return loss


def inner_step(
    model: EpisodicModel, support: Labelled, vocabulary: Vocabulary, size: float, second_order: bool = False
) -> Parameters:
    """θ′ = θ − ε ∇L_S(θ). With `second_order` the gradient stays a function of θ."""
    if model.closed_form:
        return model.solve(*support, vocabulary)
    with torch.enable_grad():
        fixed, start = _starting_point(model, support, vocabulary)
        loss = support_loss_with(model, fixed | start, support, vocabulary)
        gradients = torch.autograd.grad(loss, list(start.values()), create_graph=second_order, materialize_grads=True)
    return fixed | {
        name: start[name].sub(gradient, alpha=size) for name, gradient in zip(start, gradients, strict=True)
    }


def fit_support(model: EpisodicModel, support: Labelled, vocabulary: Vocabulary, schedule: MetaSchedule) -> Parameters:
    """How a baseline without MAML learns: from its initial weights, by Adam on the support set alone."""
    with torch.no_grad():
        fixed, start = _starting_point(model, support, vocabulary)
    fitted = {name: x.detach().clone().requires_grad_() for name, x in start.items()}
    optimiser = torch.optim.Adam(fitted.values(), schedule.fit_learning_rate, fused=True)
    with torch.enable_grad():
        for _ in range(schedule.fit_steps):
            optimiser.zero_grad()
            support_loss_with(model, fixed | fitted, support, vocabulary).backward(inputs=list(fitted.values()))
            optimiser.step()
    return fixed | {name: x.detach() for name, x in fitted.items()}


@torch.no_grad()
def adapt(
    model: EpisodicModel, support: Labelled, vocabulary: Vocabulary, schedule: MetaSchedule, meta_learned: bool
) -> Parameters:
    if meta_learned:
        return inner_step(model, support, vocabulary, schedule.inner_step)
    return fit_support(model, support, vocabulary, schedule)


def _starting_point(model: EpisodicModel, support: Labelled, vocabulary: Vocabulary) -> tuple[Parameters, Parameters]:
    """The buffers that the support set fixes, and the parameters to adapt."""
    start = model.starting_point(support.features, vocabulary)
    return {name: start.pop(name) for name, _ in model.named_buffers() if name in start}, start
