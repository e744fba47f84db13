"""Bring the weights that earlier releases stored for Facet to its present layers, with the same scores."""

import torch
from torch import Tensor

RIDGES_OF_0_1 = (0.004, 0.02, 0.1, 0.5, 2.5, 12.5)
MAY_BE_GONE = ("discriminant_", "wary_discriminant_", "views.", "early_", "late_")


def upgrade_weights(stored: dict[str, Tensor], prefix: str, present: dict[str, Tensor]) -> None:
    """Change `stored` in place. `present` is a new model's state, and all of Facet's names start with `prefix`.

    The experts that a release lacked get the weight zero. Its discriminants were merged into one before it was stored,
    so their separate weights are dropped. So are the views of a model that used neither networks nor kernels.
    """
    if f"{prefix}own_effect" in stored:
        return
    if f"{prefix}ridge" in stored:
        _upgrade_from_0_1(stored, prefix)
    for name in set(stored) - set(present):
        if name.removeprefix(prefix).startswith(MAY_BE_GONE):
            del stored[name]
    for name, tensor in present.items():
        if name not in stored:
            stored[name] = torch.zeros_like(tensor)


def _upgrade_from_0_1(stored: dict[str, Tensor], prefix: str) -> None:
    """czsl 0.1 stored every ridge's discriminant and chose one, and divided the sum of its experts by 8."""
    chosen = int((torch.tensor(RIDGES_OF_0_1) - stored.pop(f"{prefix}ridge")).abs().argmin())
    for name, axis in ((f"{prefix}weights", 1), (f"{prefix}offsets", 0)):
        stored[name] = stored[name].chunk(len(RIDGES_OF_0_1), axis)[chosen]
    stored[f"{prefix}discriminant"] = torch.tensor(1.0)
    for name, tensor in stored.items():
        if name.startswith(prefix) and not tensor.ndim:
            stored[name] = tensor / 8
