"""Layers that several models share."""

from torch import nn


def two_layers(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Sequential:
    """The SAD-SP paper's two-layer extractor. One linear layer on top makes its three-layer network."""
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.LayerNorm(hidden),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(hidden, outputs),
        nn.ReLU(),
    )
