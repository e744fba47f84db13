"""The scores that `infer` stores. They give every later figure, without an array of images × pairs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.errors import DivergedError
from pipeline.core.storage.arrays import Arrays, read_arrays, under, write_arrays
from pipeline.core.storage.formats import Format
from pipeline.evaluation.blend import Blend, PrimitiveScores, revised_probability
from pipeline.evaluation.calibration import SoftmaxMass
from pipeline.evaluation.space import CLOSED_WORLD, OPEN_WORLD, WORLDS, PairSpace
from pipeline.evaluation.top_pairs import (
    NO_PAIR,
    Best,
    TopPairs,
    dense_top_pairs,
    joined_top_pairs,
    product_top_pairs,
    row_blocks,
)

SCORES = Format("score file", 1, "Run `czsl-stage infer`, or `dvc repro`, to make it again.")
EVALUATED_SPLITS = ("val", "test")
SCORES_AT_ONCE = 1 << 18
MASS_GROUP = "crowds"  # the name under which score files hold a `SoftmaxMass`


@dataclass(frozen=True)
class ProductScores:
    """A split's probabilities per primitive. A pair's score is the product of its two (eq. 10).

    `feasible`, (pairs,), masks the candidates of the open world, for a model that rules some out.
    """

    state: PrimitiveScores[np.ndarray]
    object: PrimitiveScores[np.ndarray]
    feasible: np.ndarray | None = None

    @property
    def has_gamma(self) -> bool:
        return self.state.attention is not None

    def top_pairs(self, space: PairSpace, blend: Blend, images: np.ndarray | None = None) -> TopPairs:
        """Return the top pairs of all images, or of those listed. Blocks of them fit the processor's cache."""
        space = self.feasible_space(space)
        count = len(self.state.plain if images is None else images)
        blocks = row_blocks(count, space.states + space.objects, SCORES_AT_ONCE)
        revised = (self._revised(blend, rows if images is None else images[rows]) for rows in blocks)
        return joined_top_pairs([product_top_pairs(states, objects, space) for states, objects in revised])

    def softmax_mass(self, space: PairSpace, blend: Blend, top_pairs: TopPairs) -> SoftmaxMass:
        states, objects = self._revised(blend)
        space = self.feasible_space(space)
        masses = []
        for kind, best in ((space.is_seen_candidate, top_pairs.seen), (space.is_unseen_candidate, top_pairs.unseen)):
            total = (states @ kind.reshape(space.states, -1).astype(float) * objects).sum(axis=1)
            masses.append(np.where(best.pair == NO_PAIR, 0, np.maximum(total / np.maximum(best.score, 1e-200), 1)))
        return SoftmaxMass(*masses)

    def _revised(self, blend: Blend, rows: slice | np.ndarray = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        state, object_ = self.state.at(rows), self.object.at(rows)
        return revised_probability(state, blend.state), revised_probability(object_, blend.object)

    def feasible_space(self, space: PairSpace) -> PairSpace:
        """Return the space without the candidates that the model rules out."""
        return space if self.feasible is None or space.candidates is not None else space.within(self.feasible)


@dataclass(frozen=True)
class TopPairScores:
    """A split's top pairs in each world, for a model whose scores are no product."""

    worlds: dict[str, TopPairs]
    open_mass: SoftmaxMass | None = None
    has_gamma = False

    @classmethod
    def of(cls, blocks: Iterable[np.ndarray], worlds: dict[str, PairSpace]) -> "TopPairScores":
        """Return the top pairs of scores that come as blocks of (some images, pairs). Each block is read once."""
        parts = [{world: dense_top_pairs([block], space) for world, space in worlds.items()} for block in blocks]
        return cls({world: joined_top_pairs([part[world] for part in parts]) for world in worlds})

    def top_pairs(self, space: PairSpace, blend: Blend) -> TopPairs:
        return self.worlds[OPEN_WORLD if space.candidates is None else CLOSED_WORLD]

    def softmax_mass(self, space: PairSpace, blend: Blend, top_pairs: TopPairs) -> SoftmaxMass | None:
        return self.open_mass


SplitScores = ProductScores | TopPairScores


def finite(scores: np.ndarray) -> np.ndarray:
    """Return the scores, or raise if any is infinite or NaN."""
    if not np.isfinite(scores).all():
        raise DivergedError("The model gives scores that are not finite. Lower its learning rate, and train it again.")
    return scores


def write_scores(path: Path, splits: dict[str, SplitScores], about: dict[str, Any]) -> None:
    arrays: Arrays = {}
    for split, scores in splits.items():
        groups: dict[str, PrimitiveScores[np.ndarray] | Best | SoftmaxMass] = {}
        if isinstance(scores, ProductScores):
            groups = {"state": scores.state, "object": scores.object}
            if scores.feasible is not None:
                arrays[f"{split}/feasible"] = scores.feasible
        else:
            if scores.open_mass is not None:
                groups[MASS_GROUP] = scores.open_mass
            for world, top_pairs in scores.worlds.items():
                groups |= {f"{world}/seen": top_pairs.seen, f"{world}/unseen": top_pairs.unseen}
        for group, parts in groups.items():
            arrays |= {f"{split}/{group}/{name}": part for name, part in parts._asdict().items() if part is not None}
    write_arrays(path, SCORES, arrays, about)


def read_scores(path: Path, prefix: str = "") -> tuple[dict[str, SplitScores], dict[str, Any]]:
    """Return the scores of val and test, whose names were written with this `prefix`, and the file's description."""
    all_arrays, about = read_arrays(path, SCORES)
    arrays = under(all_arrays, prefix)

    def group(name: str) -> Arrays:
        return under(arrays, f"{name}/")

    def top_pairs(name: str) -> TopPairs:
        return TopPairs(Best(**group(f"{name}/seen")), Best(**group(f"{name}/unseen")))

    splits: dict[str, SplitScores] = {}
    with SCORES.reading(path):
        for split in EVALUATED_SPLITS:
            if state := group(f"{split}/state"):
                parts = PrimitiveScores(**state), PrimitiveScores(**group(f"{split}/object"))
                splits[split] = ProductScores(*parts, arrays.get(f"{split}/feasible"))
            else:
                mass = group(f"{split}/{MASS_GROUP}")
                worlds = {world: top_pairs(f"{split}/{world}") for world in WORLDS}
                splits[split] = TopPairScores(worlds, SoftmaxMass(**mass) if mass else None)
    return splits, about
