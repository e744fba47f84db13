"""The scores from which on a model's labels may be published, for any precision that a user may ask."""

from dataclasses import dataclass

import numpy as np

from pipeline.core.errors import CzslError


@dataclass(frozen=True)
class Thresholds:
    """A table of thresholds, (1 + unseen shares, 2, 2, attributes, precisions), which is infinite where there is none.

    The first row is for the model's own share of unseen pairs, and the others are for `unseen_shares`. The second axis
    is for tags of one photo and of several. The third is for tags from the photos alone, and for those that the other
    attributes' true labels informed. They are fitted when training ends, so a model needs no record of single photos.
    """

    table: np.ndarray
    unseen_shares: np.ndarray
    precisions: np.ndarray

    def at(self, precision: float, unseen_share: float | None = None) -> np.ndarray:
        """Return the thresholds of the next precision that is at least as high. (2, 2, attributes)."""
        if not 0 < precision <= self.precisions[-1]:
            raise CzslError(
                f"The precision is {precision:g}. Give a share above 0 and up to {self.precisions[-1]:g}, such as 0.95."
            )
        return self.table[self._row(unseen_share), ..., np.searchsorted(self.precisions, precision - 1e-9)]

    def _row(self, unseen_share: float | None) -> int:
        if unseen_share is None:
            return 0
        rows = np.flatnonzero(np.isclose(self.unseen_shares, unseen_share))
        if not len(rows):
            shares = ", ".join(f"{share:g}" for share in self.unseen_shares)
            remedy = f"Leave it out, or give one of {shares}." if shares else "Leave it out."
            raise CzslError(f"No precision was measured at an unseen share of {unseen_share:g}. {remedy}")
        return 1 + int(rows[0])
