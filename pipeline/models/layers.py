"""Layers that several models share."""

import torch
from torch import Tensor, nn

LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """On a CPU, drawing the mask costs as much as the layer before it. Here a random number serves four units."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.device.type == "cpu"):
            return super().forward(input)
        kept = max(1, round((1 - self.p) * LEVELS))
        numbers = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[: input.numel()].view(input.shape)
        return input * (draws <= kept - 1 - LEVELS // 2).view(torch.uint8).to(input.dtype).mul_(LEVELS / kept)


def two_layers(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Sequential:
    """The SAD-SP paper's two-layer extractor. One linear layer on top makes its three-layer network."""
    return nn.Sequential(*_hidden_layer(inputs, hidden, dropout), nn.Linear(hidden, outputs), nn.ReLU(inplace=True))


def image_embedder(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Sequential:
    """What puts an image beside the labels. With no `hidden` units it is one linear layer."""
    return nn.Sequential(
        *(_hidden_layer(inputs, hidden, dropout) if hidden else []), nn.Linear(hidden or inputs, outputs)
    )


def _hidden_layer(inputs: int, width: int, dropout: float) -> list[nn.Module]:
    return [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU(inplace=True), Dropout(dropout)]


class PairLinear(nn.Module):
    """A linear layer over a pair's two vectors side by side. It reads each primitive once, not each pair."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.from_state, self.from_object = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs, bias=False)

    def forward(self, states: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
        """(states, inputs), (objects, inputs) and (pairs,) to (pairs, outputs)."""
        return pair_sums(self.from_state(states), self.from_object(objects), pairs)


def pair_sums(states: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
    """Each pair's state row plus its object row. (pairs, width)."""
    return states.index_select(0, pairs // len(objects)) + objects.index_select(0, pairs % len(objects))
