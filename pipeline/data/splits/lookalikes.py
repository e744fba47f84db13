"""The photos of a listing that are copies or repeated shots of each other, and so count as one in any figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.data.manifest import Row
from pipeline.data.splits.copies import Link, duplicates_cover_whole_pairs, group_names
from pipeline.data.splits.shots import LIKENESSES, SHOT_COLOUR, Blocks, Likeness, ShotSpace, repeated_shots


@dataclass(frozen=True)
class Lookalikes:
    """The links between `copies` and between `shots`, and what found them, which can find further ones later.

    `signatures`, uint8 (rows, bytes), and `vectors`, (rows, width), are in the order of `rows`. If the photos are all
    much alike, links would leave nothing to measure: then `tells_copies` is false, or `likeness` is strict or None.
    """

    rows: Sequence[Row]
    copies: list[Link]
    shots: list[Link]
    signatures: np.ndarray
    tells_copies: bool
    space: ShotSpace
    vectors: np.ndarray
    likeness: Likeness | None

    @property
    def groups(self) -> list[str]:
        """A name for each row, which it shares with its product, its copies and its repeated shots."""
        return group_names(self.rows, [*self.copies, *self.shots])


def find_lookalikes(
    rows: Sequence[Row],
    signatures: Mapping[str, bytes],
    copies: Sequence[Link],
    features: Blocks,
    likenesses: Sequence[tuple[float, float]] = LIKENESSES,
) -> Lookalikes:
    """Add the repeated shots to the near `copies`. `signatures` are by hash, and `features` in the rows' order."""
    tells_copies = not duplicates_cover_whole_pairs(rows, copies)
    copies = list(copies) if tells_copies else []
    table = signature_table([signatures[row.sha256] for row in rows])
    space = ShotSpace.of(features)
    vectors = space.vectors(features)
    shots, likeness = repeated_shots(vectors, rows, colours_of(table), SHOT_COLOUR, copies, likenesses)
    return Lookalikes(rows, copies, shots, table, tells_copies, space, vectors, likeness)


def signature_table(signatures: Sequence[bytes]) -> np.ndarray:
    """Return the signatures as rows of an array. uint8 (signatures, bytes)."""
    return np.frombuffer(b"".join(signatures), np.uint8).reshape(len(signatures), -1)


def colours_of(signatures: np.ndarray) -> np.ndarray:
    """Return the foreground colours with which the signatures begin. (signatures, 3)."""
    return signatures[:, :3]
