"""Reduce a backbone's features to their principal axes, which need no label."""

from dataclasses import dataclass

import numpy as np

RANK = 384
# The share of the variance that the embedding gets. The earlier stages, which see colour and texture, share the rest.
EMBEDDING_SHARE = 0.5


@dataclass(frozen=True)
class Axes:
    """The `centre` of the features, (width,), their `directions`, (width, axes), and the `variances` along those."""

    centre: np.ndarray
    directions: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, embedding: np.ndarray) -> "Axes":
        """Find the axes of a sample, (photos, width), whose columns `embedding` hold the backbone's embedding.

        It is the randomised method of Halko et al., "Finding Structure with Randomness" (2011).
        """
        centre = features.mean(axis=0)
        # A few photos that are much alike would make every small difference look large. So the variance has a floor.
        scales = _scales(features.var(axis=0) + (centre / len(features)) ** 2, embedding)
        values = (features - centre) * scales
        sketch = np.random.default_rng(0).standard_normal((len(values), min(RANK, *values.shape)), np.float32)
        basis = np.linalg.qr(values.T @ (values @ (values.T @ sketch))).Q
        reduced = values @ basis
        variances, rotation = np.linalg.eigh(reduced.T @ reduced / len(values))
        return cls(centre, scales[:, None] * (basis @ rotation), variances.clip(min=0))

    def coordinates(self, features: np.ndarray) -> np.ndarray:
        """Return the features along the axes. (photos, width) to (photos, axes)."""
        return (features - self.centre) @ self.directions


def _scales(variances: np.ndarray, embedding: np.ndarray) -> np.ndarray:
    """Return the factors that give the embedding its share of a total variance of one, and standardise the rest."""
    others = max(1, len(variances) - len(embedding))
    squares = (1 - EMBEDDING_SHARE) / others / (variances + 0.01 * np.median(variances) + 1e-12)
    squares[embedding] = EMBEDDING_SHARE / (variances[embedding].sum() + 1e-12)
    return np.sqrt(squares)
