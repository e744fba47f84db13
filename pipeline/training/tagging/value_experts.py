"""Linear experts on the values of an attribute that may have several: ridge regressions, the text, and frequencies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.data.photo_table import NO_LABEL, PhotoTable
from pipeline.encoders.features.cache import BLOCK_ROWS, open_cache
from pipeline.models.registry import Entry
from pipeline.runtime.familiarity import unit_rows
from pipeline.runtime.spec import LAST_STAGE
from pipeline.training.dataset import Dataset

# The strengths of the ridge regressions, in units of the embedding's mean variance.
RIDGES = (0.3, 3.0, 30.0)
# The experts learn from this many photos at most.
MOST_PHOTOS = 50_000


class ValueExperts(NamedTuple):
    """Each expert's `weights` on the unit embedding, (experts, width, values), and `offsets`, (experts, values)."""

    weights: np.ndarray
    offsets: np.ndarray

    def evidence(self, embeddings: np.ndarray) -> np.ndarray:
        """Return each expert's logits for unit embeddings. (images, experts, values)."""
        return (embeddings @ self.weights).swapaxes(0, 1) + self.offsets


@dataclass(frozen=True)
class ValueData:
    """What the experts of the attribute at that `place` learn from. `entry` is the model whose text they may share."""

    table: PhotoTable
    place: int
    data: Dataset
    entry: Entry

    def embeddings(self, rows: np.ndarray) -> np.ndarray:
        """Return the unit embeddings of these rows, which are in order. (rows, width)."""
        return unit_rows(features_of(self.data, rows, [LAST_STAGE]))

    def experts(self, is_used: np.ndarray) -> ValueExperts:
        """Fit the experts to those of the used rows whose cell is not blank."""
        rows, embeddings, truth = self._labelled
        if not is_used[rows].any():
            return fit_experts(embeddings[:1], np.zeros_like(truth[:1]), self._text)
        return fit_experts(embeddings[is_used[rows]], truth[is_used[rows]], self._text)

    @cached_property
    def _labelled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = np.flatnonzero(self.table.labels[:, self.place] != NO_LABEL)
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_PHOTOS])
        return rows, self.embeddings(rows), self.table.has_labels(self.place, rows)

    @cached_property
    def _text(self) -> np.ndarray | None:
        has_text = self.entry.reads_text(self.data.spec.backbone)
        return self.data.labels(self.entry).states.numpy() if has_text else None


def features_of(data: Dataset, rows: np.ndarray, arrays: Sequence[str]) -> np.ndarray:
    """Return the named arrays of these rows, which are in order, without holding all rows. (rows, their widths)."""
    blocks = enumerate(open_cache(data.features).blocks(arrays))
    return np.concatenate([block[rows[rows // BLOCK_ROWS == number] % BLOCK_ROWS] for number, block in blocks])


def fit_experts(embeddings: np.ndarray, truth: np.ndarray, text: np.ndarray | None) -> ValueExperts:
    """Fit the experts to unit embeddings, (photos, width), and their values, (photos, values).

    A regression's output is about P(value | photo) - P(value). That is small for a rare value, so each regression is
    given twice: over the value's standard deviation, and over its variance, which makes it a discriminant's log-odds.
    `text` has the text tower's vectors of the values, (values, width).
    """
    centre, photos = embeddings.mean(axis=0), len(embeddings)
    centred, shares = embeddings - centre, (truth.sum(axis=0) + 1) / (photos + 2)
    variances, axes = np.linalg.eigh(centred.T @ centred / photos)
    covariances = axes.T @ (centred.T @ truth.astype(np.float32)) / photos
    spreads, usual_variance = np.sqrt(shares * (1 - shares)), max(variances.mean(), 1e-9)
    regressions = [axes @ (covariances / (variances + ridge * usual_variance)[:, None]) for ridge in RIDGES]
    weights = [regression / spreads**power for regression in regressions for power in (1, 2)]
    # The regressions' sum is the expected number of values, which raises or lowers them all.
    weights.append(np.broadcast_to(regressions[1].sum(axis=1, keepdims=True), regressions[1].shape))
    if text is not None:
        weights.append(text.T)
    offsets = [-centre @ own for own in weights]
    log_odds = np.log(shares / (1 - shares))
    constants = [np.ones_like(shares), log_odds - log_odds.mean(), shares, 1 / (photos * shares)]
    weights += [np.zeros_like(weights[0])] * len(constants)
    return ValueExperts(np.array(weights, np.float32), np.array([*offsets, *constants], np.float32))
