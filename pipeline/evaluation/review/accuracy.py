"""How often each label is right, with an interval, in plain words. docs/accuracy.md states the method."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import mode
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from pipeline.core.errors import counted, some_of
from pipeline.core.schema import BLANK
from pipeline.data.photo_table import NO_LABEL, PhotoTable, value_masks
from pipeline.data.splits.lookalikes import Lookalikes
from pipeline.evaluation.review.held_out import HeldOutTags
from pipeline.evaluation.space import PairSpace

# With fewer held-out products than this, or fewer new pairs, an interval would span most of the scale.
LEAST_PRODUCTS, LEAST_PAIRS = 20, 3
TRUSTED_SCORE = 0.8
# The summary names a label that is right less often than this.
FAILING_SHARE = 0.5


class Accuracy(NamedTuple):
    """A share with its 95% interval, over that many `cases`."""

    share: float
    low: float
    high: float
    cases: int

    @classmethod
    def of(cls, right: np.ndarray, clusters: np.ndarray) -> "Accuracy":
        """Return Wilson's interval for as many independent cases as the clusters amount to (Korn and Graubard)."""
        share, cases = float(right.mean()), len(right)
        cluster_of = np.unique(clusters, return_inverse=True)[1]
        sizes, errors = np.bincount(cluster_of), np.bincount(cluster_of, right - share)
        if len(sizes) < 2:
            return cls(share, 0.0, 1.0, cases)
        variance = np.square(errors).sum() / cases**2 * len(sizes) / (len(sizes) - 1)
        independent = min(cases, share * (1 - share) / variance) if variance else cases**2 / np.square(sizes).sum()
        pull = stdtrit(len(sizes) - 1, 0.975) ** 2 / independent  # t² / n, which draws the middle towards a half
        reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        low, high = (float((share + pull / 2 + side) / (1 + pull)) for side in (-reach, reach))
        return cls(share, low, high, cases)

    def __str__(self) -> str:
        return f"{self.share:.0%} ({100 * max(0, self.low):.0f}–{self.high:.0%})"


class LabelFigures(NamedTuple):
    """How many `products` have a label, the `accuracy` on those held out, and their commonest wrong tag."""

    label: str
    products: int
    accuracy: Accuracy | None
    taken_for: str


@dataclass(frozen=True)
class Review:
    """A model's held-out tags, with the `table` of labelled photos.

    A column is an attribute's place in the schema. Rows with the same name in `together` are one product or
    copies. The figures come from `measured`, which `method` describes, and the suspects from `tags`. `checked` are
    the hashes of photos that the user has already looked at again, and `unit` is what a figure counts. In a column
    with several values, labels and tags are indices into its `cells`, which are the texts of sets.
    """

    table: PhotoTable
    together: Sequence[str]
    measured: HeldOutTags
    tags: HeldOutTags
    method: str
    notes: list[str] = field(default_factory=list)
    checked: frozenset[str] = frozenset()
    unit: str = "photo"
    lookalikes: Lookalikes | None = None
    cells: Mapping[int, list[str]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return self.table.schema.names

    @cached_property
    def names(self) -> list[list[str]]:
        """The texts that each column's labels and tags are indices into."""
        return [self.cells.get(column, own.labels) for column, own in enumerate(self.table.schema.attributes)]

    def text_of(self, column: int, index: int) -> str:
        """Return a label or a tag as a user sees it. A blank one is empty."""
        return "" if index == NO_LABEL or self.names[column][index] == BLANK else self.names[column][index]

    @cached_property
    def learnt(self) -> list[int]:
        """The columns in which there is something to choose."""
        return [column for column, own in enumerate(self.table.schema.attributes) if len(own.labels) > 1]

    @cached_property
    def clusters(self) -> np.ndarray:
        """Each row's product, as a number. (rows,)."""
        return np.unique(self.together, return_inverse=True)[1]

    def accuracy(self, columns: Sequence[int], new: bool) -> Accuracy | None:
        """Return how often all those columns are right, on new or on known pairs. None means too few to measure."""
        tags = self.measured.only((self.measured.labels[:, columns] != NO_LABEL).all(axis=1))
        tags = tags.only(tags.is_new[:, columns].any(axis=1) == new).once_each()
        clusters = products = self.clusters[tags.rows]
        if new and len(clusters):  # the photos of one new pair tend to be right or wrong together
            column = tags.is_new.argmax(axis=1)
            pairs = np.stack([column, tags.labels[np.arange(len(column)), column], tags.labels[:, -1]], axis=1)
            clusters = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        if len(set(products)) < LEAST_PRODUCTS or len(set(clusters)) < LEAST_PAIRS:
            return None
        return Accuracy.of(np.asarray(~tags.is_wrong[:, columns].any(axis=1)), clusters)

    def figures(self) -> Iterator[tuple[str, Accuracy | None, Accuracy | None]]:
        """Yield the name of each column, and then of all at once, with its accuracy on known and on new pairs."""
        parts = [(self.columns[column], [column]) for column in self.learnt]
        if len(self.learnt) > 1:
            parts.append(("both" if len(self.learnt) == 2 else "all", self.learnt))
        for name, columns in parts:
            yield name, self.accuracy(columns, new=False), self.accuracy(columns, new=True)

    def label_figures(self, column: int) -> list[LabelFigures]:
        """Return the figures of each of the column's labels, the weakest first."""
        attribute, tags = self.table.schema.attributes[column], self.measured.once_each()
        products = self.table.has_labels(column, np.unique(self.table.first_of_product)).sum(axis=0)
        labelled, tagged = self._masks(tags, column)
        figures = []
        for label, name in enumerate(attribute.labels):
            if name != BLANK:
                own = np.flatnonzero(labelled[:, label])
                is_found = tagged[own, label]
                accuracy = Accuracy.of(is_found, self.clusters[tags.rows[own]]) if len(own) else None
                instead = np.nonzero(tagged[own[~is_found]] & ~labelled[own[~is_found]])[1]
                taken_for = attribute.text_of(mode(instead.tolist())) if len(instead) else ""
                if attribute.several and len(instead) > np.count_nonzero(~is_found):
                    taken_for = ""  # among many wrong values, the commonest need not stand in for this one
                figures.append(LabelFigures(name, int(products[label]), accuracy, taken_for))
        return sorted(figures, key=lambda figure: figure.accuracy.share if figure.accuracy else np.inf)

    def _masks(self, tags: HeldOutTags, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Return which of the column's labels each entry is labelled with, and tagged with. (entries, labels) each."""
        attribute, indices = self.table.schema.attributes[column], tags.tags[:, column]
        if attribute.several:
            tagged = value_masks(attribute, [self.names[column][index] for index in indices])
        else:
            tagged = indices[:, None] == np.arange(len(attribute.labels))
        return self.table.has_labels(column, tags.rows), tagged

    def _value_sentences(self, column: int) -> Iterator[str]:
        """Yield how often the single values are right, since a whole set is wrong with any one of them."""
        tags = self.measured.only(self.measured.labels[:, column] != NO_LABEL).once_each()
        labelled, tagged = self._masks(tags, column)
        if len(set(self.clusters[tags.rows])) >= LEAST_PRODUCTS and tagged.any():
            clusters = np.broadcast_to(self.clusters[tags.rows, None], tagged.shape)
            right, found = (
                Accuracy.of(labelled[tagged], clusters[tagged]),
                Accuracy.of(tagged[labelled], clusters[labelled]),
            )
            yield (
                f"'{self.columns[column]}' has several values, and counts as right only if all are. Of the values that "
                f"it gives, {right} are right, and it finds {found} of those labelled."
            )

    def _label_sentences(self, column: int) -> Iterator[str]:
        """Yield the column's mean accuracy over its labels, the labels that it fails on, and those not measured.

        A figure over all photos hides the rare labels, which may all be tagged as a common one.
        """
        if self.table.schema.attributes[column].several:
            yield from self._value_sentences(column)
        name = self.columns[column]
        shares, failing, unmeasured = [], [], []
        for label, products, accuracy, taken_for in self.label_figures(column):
            if accuracy is None:
                unmeasured.append(f"'{label}' ({counted(products, self.unit)})")
                continue
            shares.append(accuracy.share)
            if accuracy.share < FAILING_SHARE:
                right = f"{accuracy.share * accuracy.cases:.0f} of {accuracy.cases} right"
                failing.append(f"'{label}' ({right}, taken for '{taken_for}')" if taken_for else f"'{label}' ({right})")
        has_figure = self.accuracy([column], new=False) or self.accuracy([column], new=True)
        if has_figure:
            yield f"'{name}' has a mean of {np.mean(shares):.0%} over its {counted(len(shares), 'measured label')}."
        if failing:
            yield f"'{name}' fails on {some_of(failing)}."
        if has_figure and unmeasured:
            yield f"'{name}' could not be measured on {some_of(unmeasured)}, and may fail there."

    def _accuracy_sentences(self) -> Iterator[str]:
        """Yield a sentence for each of the `figures` that could be measured."""
        known_kind = "known combinations" if len(self.learnt) > 1 else f"the {self.unit}s"
        for number, (name, known, new) in enumerate(self.figures()):
            start = f"{name.capitalize()} are right" if number == len(self.learnt) else f"'{name}' is right"
            kinds = {known_kind: known, "new combinations": new}
            if parts := [f"on {accuracy} of {kind}" for kind, accuracy in kinds.items() if accuracy]:
                yield f"{start} {', and '.join(parts)}."

    def by_label(self) -> list[str]:
        return [sentence for column in self.learnt for sentence in self._label_sentences(column)]

    def remarks(self) -> list[str]:
        """Return sentences on how the figures were measured, and on what could not be."""
        tags, figures = self.measured, list(self.figures())
        has_known = any(known for _, known, _ in figures)
        has_new = any(new for _, _, new in figures)
        if not (has_known or has_new):
            held_out = counted(len(set(self.clusters[tags.rows])), f"different {self.unit}")
            return [
                f"There is too little to measure: {held_out} could be held out, and a figure takes {LEAST_PRODUCTS} "
                "of one kind. The scores are hardly calibrated. Check the tags by eye, and label more photos.",
                *self.notes,
            ]
        remarks = [f"The brackets are 95% intervals. {self.method}"]
        if not has_known:
            remarks.append(f"There is too little to measure known combinations: too few have a second {self.unit}.")
        has_unseen_pairs = len(self.learnt) > 1 and any(len(PairSpace.of_all(view).unseen) for view in self.table.views)
        if not has_new and (has_unseen_pairs or tags.is_new.any()):
            remarks.append(
                f"There is too little to measure new combinations: it takes {LEAST_PAIRS} that can be held out, "
                f"with {LEAST_PRODUCTS} {self.unit}s between them."
            )
        elif not has_new and len(self.learnt) > 1:
            remarks.append("Every combination has labelled photos, so none can be new.")
        known = tags.only(~tags.is_new[:, -1] & (tags.labels[:, self.learnt] != NO_LABEL).all(axis=1)).once_each()
        is_sure = known.scores >= TRUSTED_SCORE
        if is_sure.sum() >= LEAST_PRODUCTS:
            right = Accuracy.of(np.asarray(~known.is_wrong[is_sure].any(axis=1)), self.clusters[known.rows[is_sure]])
            among = "Among known combinations, " if len(self.learnt) > 1 else ""
            remarks.append(
                f"{among}{is_sure.mean():.0%} of the tags score {TRUSTED_SCORE} or more, and {right} of them are right."
            )
        return remarks + self.notes

    def summary(self) -> list[str]:
        return [*self._accuracy_sentences(), *self.by_label(), *self.remarks()]
