"""The head of a model that the labelling app saved: a probe, on top of the heads of the model that it started from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.core.storage.arrays import Arrays, under
from pipeline.encoders.graphs.tracing import traced
from pipeline.evaluation.calibration import UNCALIBRATED
from pipeline.evaluation.operating_points import OperatingPoints
from pipeline.evaluation.space import PairSpace
from pipeline.models.probe.prior import Prior
from pipeline.runtime.familiarity import unit_rows
from pipeline.runtime.graph import FEATURES, Graph
from pipeline.runtime.head import Head
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.spec import LAST_STAGE, FeatureSpec
from pipeline.training.tagging.head_network import TorchHead

PROBE = "probe"
# A head's two sides, and the axis of (images, states, objects) that is summed to leave each.
SIDES = {"state": 2, "object": 1}


class Side(NamedTuple):
    """The logits of a head's states, or of its objects: `weight` · the prior's + features · `slopes` + `offsets`.

    `origin` is the head of the earlier model whose opinion the prior reads, if it reads one.
    """

    prior: Prior
    weight: float
    slopes: np.ndarray
    offsets: np.ndarray
    origin: int | None


def probe_head(
    sides: Sequence[Side], pairs: np.ndarray, seen_pairs: np.ndarray, spec: FeatureSpec, earlier: SavedModel | None
) -> Head:
    """Return the head of a state's and an object's side. `pairs`, (states, objects), is added to their logits."""
    embedding, weights, origins = spec.columns([LAST_STAGE]), {"pairs": pairs}, {}
    for name, side in zip(SIDES, sides, strict=True):
        own = {"names": side.prior.names, "weight": [side.weight], "slopes": side.slopes, "offsets": side.offsets}
        if side.prior.inherited is not None:
            own["inherited"], origins[name] = side.prior.inherited, str(side.origin)
        weights |= {f"{name}/{key}": np.ascontiguousarray(value, np.float32) for key, value in own.items()}
    card: dict[str, Any] = {"model": PROBE, "seen_pairs": seen_pairs.tolist(), "origins": origins, "earlier": {}}
    card["embedding"] = [int(embedding[0]), int(embedding[-1]) + 1]
    card["end_to_end"] = earlier.heads[0].card["end_to_end"] if earlier else None
    for origin in sorted(set(origins.values())):
        assert earlier is not None
        head, space = earlier.heads[int(origin)], earlier.default_spaces[int(origin)]
        card["earlier"][origin] = {"card": head.card, "gamma": list(head.gamma)}
        arrays = {"points": head.operating_points.table, "candidates": space.is_candidate.reshape(space.states, -1)}
        arrays |= {f"weights/{key}": value for key, value in head.weights.items()}
        weights |= {f"earlier/{origin}/{key}": value for key, value in arrays.items()}
    graph = None
    if not (origins and earlier) or all(head.graph for head in earlier.heads):
        example = np.ones((2, spec.total_width), np.float32)
        graph = Graph(traced(ProbeNetwork(card, weights), FEATURES, example, ["output0"]).SerializeToString())
    return Head(card, weights, OperatingPoints.fixed(UNCALIBRATED), graph)


def head_network(card: dict[str, Any], weights: Arrays, origin: Path = Path()) -> "TorchHead | ProbeNetwork":
    """Return the torch network of any head. `origin` is the folder to name if the weights do not fit the card."""
    return (ProbeNetwork if card["model"] == PROBE else TorchHead)(card, weights, origin)


class ProbeNetwork(nn.Module):
    """Maps all of a backbone's arrays, (images, width), to the logits of pairs, as `TorchHead` does."""

    def __init__(self, card: dict[str, Any], weights: Arrays, origin: Path = Path()) -> None:
        super().__init__()
        self._card, self._weights = card, weights
        earlier = {key: _Earlier(x, under(weights, f"earlier/{key}/"), origin) for key, x in card["earlier"].items()}
        self.earlier = nn.ModuleDict(earlier)

    def forward(self, features: Tensor) -> list[Tensor]:
        embeddings = unit_rows(features[:, slice(*self._card["embedding"])])
        tables, logits = {key: network(features) for key, network in self.earlier.items()}, []
        for name, other_axis in SIDES.items():
            own, origin = under(self._weights, f"{name}/"), self._card["origins"].get(name)
            opinions = tables[origin].sum(other_axis).float() if origin else None
            prior = Prior(own["names"], own.get("inherited")).logits(embeddings, opinions)
            linear = features @ torch.tensor(own["slopes"]) + torch.tensor(own["offsets"])
            logits.append(own["weight"].item() * prior + linear)
        return [(logits[0][:, :, None] + logits[1][:, None] + torch.tensor(self._weights["pairs"])).flatten(1)]

    @torch.no_grad()
    def run(self, features: np.ndarray) -> list[np.ndarray]:
        return [output.numpy() for output in self(torch.from_numpy(features))]


class _Earlier(nn.Module):
    """Gives an earlier head's calibrated probabilities. (images, states, objects)."""

    def __init__(self, about: dict[str, Any], arrays: Arrays, origin: Path) -> None:
        super().__init__()
        self._head = Head(about["card"], {}, OperatingPoints(arrays["points"]), gamma=tuple(about["gamma"]))
        states, objects = arrays["candidates"].shape
        self._space = PairSpace(states, objects, self._head.seen_pairs, np.flatnonzero(arrays["candidates"]))
        self.network = head_network(about["card"], under(arrays, "weights/"), origin)

    def forward(self, features: Tensor) -> Tensor:
        pairs = self._head.probabilities(self.network(features), self._space, None, 1.0)
        return pairs.reshape(-1, self._space.states, self._space.objects)
