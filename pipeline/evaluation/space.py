"""The pairs that a prediction may choose from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.data.manifest import Manifest, blank_index

OPEN_WORLD, CLOSED_WORLD = "open-world", "closed-world"
WORLDS = (OPEN_WORLD, CLOSED_WORLD)


@dataclass(frozen=True)
class PairSpace:
    """A pair is the integer `state * objects + object`. `candidates` is None in the open world.

    `blanks` are the state and the object that stand for a missing label. No pair that holds one is a candidate. The
    properties that start with `is_` are masks over all pairs, (pairs,).
    """

    states: int
    objects: int
    train_pairs: np.ndarray
    candidates: np.ndarray | None = None
    blanks: tuple[int | None, int | None] = (None, None)

    @classmethod
    def named(cls, states: Sequence[str], objects: Sequence[str], train_pairs: np.ndarray) -> "PairSpace":
        """Return the open world of these labels."""
        return cls(len(states), len(objects), train_pairs, None, (blank_index(states), blank_index(objects)))

    @classmethod
    def of(cls, manifest: Manifest, world: str = OPEN_WORLD, split: str = "test") -> "PairSpace":
        """Return one of the dataset's worlds. The closed one holds the seen pairs and the evaluated split's."""
        seen = manifest.pairs_of("train")
        candidates = np.union1d(seen, manifest.pairs_of(split)) if world == CLOSED_WORLD else None
        return replace(cls.named(manifest.states, manifest.objects, seen), candidates=candidates)

    @classmethod
    def of_all(cls, manifest: Manifest) -> "PairSpace":
        """Return the open world of a model that trains on every row, whatever its split."""
        return cls.named(manifest.states, manifest.objects, np.unique(manifest.pairs))

    @property
    def size(self) -> int:
        return self.states * self.objects

    @cached_property
    def is_seen(self) -> np.ndarray:
        return self._mask(self.train_pairs)

    @cached_property
    def is_candidate(self) -> np.ndarray:
        blank_state, blank_object = self.blanks
        is_real = np.outer(np.arange(self.states) != blank_state, np.arange(self.objects) != blank_object).ravel()
        return is_real if self.candidates is None else is_real & self._mask(self.candidates)

    @cached_property
    def is_seen_candidate(self) -> np.ndarray:
        return self.is_seen & self.is_candidate

    @cached_property
    def is_unseen_candidate(self) -> np.ndarray:
        return ~self.is_seen & self.is_candidate

    @cached_property
    def seen(self) -> np.ndarray:
        """The seen candidates, sorted."""
        return np.flatnonzero(self.is_seen_candidate)

    @cached_property
    def unseen(self) -> np.ndarray:
        """The unseen candidates, sorted."""
        return np.flatnonzero(self.is_unseen_candidate)

    def within(self, allowed: np.ndarray) -> "PairSpace":
        """Return the same space with only those candidates that the mask `allowed`, (pairs,), keeps."""
        return replace(self, candidates=np.flatnonzero(self.is_candidate & allowed))

    def _mask(self, pairs: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.size, bool)
        mask[pairs] = True
        return mask
