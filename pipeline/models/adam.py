"""torch's fused Adam, without `torch.optim.Optimizer`, whose first use takes as long as importing torch."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

# A parameter's state: its count of steps, and its two moments.
STATE = ("step", "exp_avg", "exp_avg_sq")


class Adam:
    """Each of `param_groups` has its `params` and its `lr`. `state` has the parameters that have been updated."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float = 0.0) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": list(parameters), "lr": learning_rate}]
        self.state: dict[Tensor, dict[str, Tensor]] = {}
        self._weight_decay = weight_decay

    def state_of(self, parameter: Tensor) -> dict[str, Tensor]:
        """The fused kernel walks a parameter and its moments in memory order, so their layouts must agree."""
        if parameter not in self.state:
            zeros = torch.zeros((), device=parameter.device), torch.zeros_like(parameter), torch.zeros_like(parameter)
            self.state[parameter] = dict(zip(STATE, zeros, strict=True))
        return self.state[parameter]

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            trained = [parameter for parameter in group["params"] if parameter.grad is not None]
            steps, *moments = ([self.state_of(parameter)[name] for parameter in trained] for name in STATE)
            constants: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
            constants |= {"lr": group["lr"], "weight_decay": self._weight_decay, "fused": True}
            adam(trained, [x.grad for x in trained], moments[0], moments[1], [], steps, **constants)

    def zero_grad(self) -> None:
        for parameter in (parameter for group in self.param_groups for parameter in group["params"]):
            parameter.grad = None
