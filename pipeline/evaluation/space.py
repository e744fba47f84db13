"""The pairs that a prediction may choose from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.datasets.manifest import Manifest

OPEN_WORLD, CLOSED_WORLD = "open-world", "closed-world"
WORLDS = (OPEN_WORLD, CLOSED_WORLD)


@dataclass(frozen=True)
class PairSpace:
    """A pair is the integer `state * objects + object`. `candidates` is None in the open world."""

    states: int
    objects: int
    train_pairs: np.ndarray
    candidates: np.ndarray | None = None

    @classmethod
    def of(cls, manifest: Manifest, world: str = OPEN_WORLD, split: str = "test") -> "PairSpace":
        """The closed world holds the seen pairs and the evaluated split's."""
        seen = manifest.pairs_of("train")
        candidates = np.union1d(seen, manifest.pairs_of(split)) if world == CLOSED_WORLD else None
        return cls(len(manifest.states), len(manifest.objects), seen, candidates)

    @property
    def size(self) -> int:
        return self.states * self.objects

    @cached_property
    def is_seen(self) -> np.ndarray:
        """(pairs,)."""
        return self._mask(self.train_pairs)

    @cached_property
    def is_candidate(self) -> np.ndarray:
        """(pairs,)."""
        return np.ones(self.size, bool) if self.candidates is None else self._mask(self.candidates)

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
        """The same space with only those candidates that the mask `allowed`, (pairs,), keeps."""
        return PairSpace(self.states, self.objects, self.train_pairs, np.flatnonzero(self.is_candidate & allowed))

    def _mask(self, pairs: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.size, bool)
        mask[pairs] = True
        return mask
