"""The tags that held-out photos got, beside their labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.datasets.manifest import BLANK, Manifest

NO_LABEL = -1


@dataclass(frozen=True)
class HeldOutTags:
    """An entry for each time that a product was held out, which may be once as a known pair and once as a new one.

    `rows` is its first row in the manifest. The others are (entries, columns), with the state columns and then the
    object: its labels, its tags, the probability of each label given its other labels, and whether the model had
    never seen that column's pair (for the object: some column's). `scores` are the tags' own. An entry `is_learnt`
    unless the model had seen no photo of one of its labels.
    """

    rows: np.ndarray
    labels: np.ndarray
    tags: np.ndarray
    label_probabilities: np.ndarray
    is_new: np.ndarray
    scores: np.ndarray
    is_learnt: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["HeldOutTags"], columns: int) -> "HeldOutTags":
        none = np.zeros((0, columns), int)
        empty = cls(none[:, 0], none, none, none / 1, none > 0, none[:, 0] / 1, none[:, 0] > 0)
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in (empty, *parts)), strict=True)))

    @property
    def is_wrong(self) -> np.ndarray:
        """(entries, columns). A blank label is neither right nor wrong."""
        return (self.labels != self.tags) & (self.labels != NO_LABEL)

    def only(self, entries: np.ndarray) -> "HeldOutTags":
        return HeldOutTags(*(array[entries] for array in vars(self).values()))

    def once_each(self) -> "HeldOutTags":
        """Each product's entry as a known pair, or else as a new one."""
        order = np.lexsort((self.is_new[:, -1], self.rows))
        return self.only(order[np.unique(self.rows[order], return_index=True)[1]])


def label_table(manifests: Sequence[Manifest]) -> np.ndarray:
    """Each row's labels, (rows, columns), from the same photos under each state column."""
    objects = len(manifests[0].objects)
    table = np.stack([*(x.pairs // objects for x in manifests), manifests[0].pairs % objects], axis=1)
    blanks = [names.index(BLANK) if BLANK in names else NO_LABEL for names in label_names(manifests)]
    return np.where(table == blanks, NO_LABEL, table)


def label_names(manifests: Sequence[Manifest]) -> list[list[str]]:
    return [*(manifest.states for manifest in manifests), manifests[0].objects]


def first_rows(manifests: Sequence[Manifest]) -> np.ndarray:
    """For each row, the first of its product's that has the same labels. (rows,)."""
    firsts: dict[object, int] = {}
    labelled = enumerate(zip(manifests[0].rows, label_table(manifests).tolist(), strict=True))
    return np.array([firsts.setdefault((row.group or place, *labels), place) for place, (row, labels) in labelled])
