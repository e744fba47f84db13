"""Whether a photo is like the training photos, by the relative Mahalanobis distance of its embedding.

Ren et al., "A Simple Fix to Mahalanobis Distance for Improving Near-OOD Detection" (2021).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.datasets.manifest import Manifest
from pipeline.evaluation.space import PairSpace
from pipeline.training.folds import PARTS, draws_of, product_folds

LEAST_PHOTOS = 8
# Added to each covariance, in units of its mean variance.
RIDGE = 5.0
# How much of the distance from all photos is taken off. With all of it, a blank frame can pass for familiar.
BACKGROUND = 0.7
# The share of held-out photos, of known and of new pairs, that the threshold marks.
FALSE_ALARMS = 0.04


@dataclass(frozen=True)
class Familiarity:
    """Two Gaussians' whitenings, (width, width): `within` a class, whose whitened `means` are given, and `overall`.

    `threshold` is a distance, and `spread` how far it lies above the usual one.
    """

    centre: np.ndarray
    means: np.ndarray
    within: np.ndarray
    overall: np.ndarray
    threshold: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, embeddings: np.ndarray, manifest: Manifest, together: Sequence[str]) -> "Familiarity | None":
        """From the manifest's embeddings, (rows, width). Classes are its objects. None if there are too few photos."""
        objects, draws = len(manifest.objects), draws_of(together)
        classes = manifest.pairs % objects if objects > 1 else manifest.pairs
        distances, is_new = [], []
        for is_held in product_folds([manifest], draws, PARTS if len(set(together)) >= LEAST_PHOTOS else 0):
            is_asked = is_held & np.isin(classes, classes[~is_held])
            distances += cls._of(embeddings[~is_held], classes[~is_held]).distances(embeddings[is_asked]).tolist()
            is_new += (~np.isin(manifest.pairs[is_asked], manifest.pairs[~is_held])).tolist()
        if len(distances) < LEAST_PHOTOS:
            return None
        share = new_pair_share(PairSpace.of_all(manifest))
        weights = np.where(is_new, share / max(1, sum(is_new)), (1 - share) / max(1, len(is_new) - sum(is_new)))
        usual, threshold = np.quantile(
            distances, [0.5, 1 - FALSE_ALARMS], weights=weights + 1e-12, method="inverted_cdf"
        )
        return replace(cls._of(embeddings, classes), threshold=np.array(threshold), spread=np.array(threshold - usual))

    @classmethod
    def _of(cls, embeddings: np.ndarray, classes: np.ndarray) -> "Familiarity":
        values, (_, class_of, sizes) = _unit(embeddings), np.unique(classes, return_inverse=True, return_counts=True)
        values -= (centre := values.mean(0))
        means = np.add.reduceat(values[np.argsort(class_of, kind="stable")], sizes.cumsum() - sizes) / sizes[:, None]
        overall, means = values.T @ values / len(values), means.astype(np.float32)
        within = overall - (means.T * (sizes / len(values)).astype(np.float32)) @ means
        within, overall = _whitening(within, overall), _whitening(overall, overall)
        return cls(centre, means @ within, within, overall, np.zeros(()), np.zeros(()))

    def distances(self, embeddings: np.ndarray) -> np.ndarray:
        """(images, width) to (images,)."""
        values = _unit(embeddings) - self.centre
        within = values @ self.within
        nearest = (np.square(self.means).sum(1) - 2 * within @ self.means.T).min(axis=1) + np.square(within).sum(1)
        return nearest - BACKGROUND * np.square(values @ self.overall).sum(1)

    def excess(self, embeddings: np.ndarray) -> np.ndarray:
        """How far past the threshold, in spreads. A photo is unfamiliar if it is positive. (images,)."""
        return (self.distances(embeddings) - self.threshold) / np.maximum(self.spread, 1e-6)


def new_pair_share(space: PairSpace) -> float:
    """The share of photos that are expected to show unseen pairs: as if all pairs were alike, but at most half."""
    return min(0.5, len(space.unseen) / (len(space.seen) + len(space.unseen)))


def _unit(embeddings: np.ndarray) -> np.ndarray:
    return embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)


def _whitening(covariance: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """With one photo to a class nothing varies within one, so the ridge has a floor from the `overall` covariance."""
    from scipy.linalg import solve_triangular  # tagging does without it

    identity = np.eye(len(covariance), dtype=np.float32)
    ridge = RIDGE * max(covariance.diagonal().mean(), 0.01 * overall.diagonal().mean(), 1e-9)
    return solve_triangular(np.linalg.cholesky(covariance + np.float32(ridge) * identity), identity, lower=True).T
