"""The processes that share one job under `torchrun`. A process alone is a team of one, and never imports torch here."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
# The others wait this long for the leader, who may be downloading or writing a large cache.
PATIENCE = timedelta(hours=6)


class TeamNeededError(Exception):
    """There is work to do, and the team's processes have not been started."""


@dataclass(frozen=True)
class Team:
    """A team that is not `started` lets one process find out whether the work is done already."""

    rank: int = 0
    size: int = 1
    started: bool = True

    def require_started(self) -> None:
        if not self.started:
            raise TeamNeededError

    @property
    def leads(self) -> bool:
        """The leader alone writes outputs."""
        return self.rank == 0

    def part_of(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """This process's rows of a batch, and their share. Left with none, it takes one that weighs nothing."""
        own = rows[self.rank :: self.size]
        return (own, len(own) / len(rows)) if len(own) else (rows[:1], 0.0)

    def sum(self, tensor: "Tensor") -> "Tensor":
        if self.size > 1:
            from torch import distributed

            distributed.all_reduce(tensor)
        return tensor

    def sum_gradients(self, parameters: Sequence["Tensor"]) -> None:
        """One exchange for all of them."""
        if self.size > 1:
            import torch

            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            total = self.sum(torch.cat([gradient.flatten() for gradient in gradients]))
            for gradient, part in zip(gradients, total.split([x.numel() for x in gradients]), strict=True):
                gradient.copy_(part.view(gradient.shape))

    def leaders_value(self, value: T) -> T:
        """What the leader passed, once it has."""
        box = [value]
        if self.size > 1 and self.started:
            from torch import distributed

            distributed.broadcast_object_list(box)
        return box[0]

    def wait(self) -> None:
        """Until every process is here."""
        if self.size > 1 and self.started:
            from torch import distributed

            distributed.barrier()


ALONE = Team()


def under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and "LOCAL_RANK" in os.environ


@contextlib.contextmanager
def joined_team(device: str) -> Iterator[Team]:
    """The team that `torchrun` started: NCCL with a GPU for each process, or gloo on CPUs."""
    if not under_torchrun():
        yield ALONE
        return
    import torch
    from torch import distributed

    from pipeline.devices import choose_device

    chosen = choose_device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo", timeout=PATIENCE)
    yield Team(distributed.get_rank(), distributed.get_world_size())
    distributed.destroy_process_group()  # after an error it could wait for ever; torchrun ends the others then
