"""How often each model of a trial is right: in each column, on each label, and on known and new combinations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.core.schema import split_values
from pipeline.evaluation.review.accuracy import Accuracy
from pipeline.runtime.comparing.figures import Difference, mean_over_labels, paired_difference
from pipeline.runtime.comparing.matching import label_set
from pipeline.runtime.comparing.trial import Trial

# For each entrant, whether it is right in each case, or None if it does not tag the column.
Marks = Sequence[np.ndarray | None]


class Figure(NamedTuple):
    """Each entrant's accuracy on the same `cases`, or None if it does not tag them, and the two's `difference`."""

    title: str
    cases: int
    accuracies: list[Accuracy | None]
    difference: Difference | None
    taken_for: str = ""


class Scorecard:
    """A trial's figures. A column is a place in its listing, and a tag is right if it has just the label's values."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.columns = sorted(set().union(*trial.columns))
        self.shared_columns = [column for column in self.columns if all(column in own for own in trial.columns)]
        self.labels = {column: list(map(label_set, trial.labels(column))) for column in self.columns}
        self._tags = [
            {column: list(map(label_set, trial.answers(entrant, column))) for column in own}
            for entrant, own in enumerate(trial.columns)
        ]

    def name_of(self, column: int) -> str:
        return self.trial.listing.attributes[column]

    def is_labelled(self, columns: Sequence[int]) -> np.ndarray:
        """Return which products have a label in any of the columns. (products,)."""
        return np.any([list(map(bool, self.labels[column])) for column in columns], axis=0)

    def are_right(self, columns: Sequence[int]) -> Marks:
        """Return whether all of each product's labels in the columns are tagged right. A blank one is never wrong."""

        def is_right(tags: dict[int, list[frozenset[str]]], column: int) -> list[bool]:
            return [tag == label or not label for tag, label in zip(tags[column], self.labels[column], strict=True)]

        return [
            np.all([is_right(tags, column) for column in columns], axis=0) if tags.keys() >= set(columns) else None
            for tags in self._tags
        ]

    def overall(self, title: str, columns: Sequence[int]) -> Figure:
        """Return the figure of all the columns together."""
        return self._figure(title, np.flatnonzero(self.is_labelled(columns)), self.are_right(columns))

    def by_novelty(self, columns: Sequence[int]) -> Iterator[Figure]:
        """Yield that figure for the known and for the new combinations, where there are any."""
        for title, is_of_kind in zip(("known combinations", "new combinations"), self._novelty, strict=True):
            products = np.flatnonzero(self.is_labelled(columns) & is_of_kind)
            if len(products):
                yield self._figure(title, products, self.are_right(columns))

    def mean_over_labels(self, column: int) -> Figure:
        """Return the mean of the figures of `by_label`."""
        products, labels, marks = self._label_cases(column)
        clusters = self.trial.clusters[products]
        accuracies = [None if right is None else mean_over_labels(right, labels, clusters) for right in marks]
        title = f"mean over {len(set(labels))} labels"
        return Figure(title, len(set(products)), accuracies, _difference(marks, clusters, labels))

    def by_label(self, column: int) -> list[Figure]:
        """Return how often the tags hold each label where they should, with the last entrant's weakest label first."""
        products, labels, marks = self._label_cases(column)
        spellings = {key: x for cell in self.trial.labels(column) for x in split_values(cell) for key in label_set(x)}
        last = max(entrant for entrant, right in enumerate(marks) if right is not None)
        answers, figures = self.trial.answers(last, column), []
        for label in sorted(set(labels)):
            is_own = labels == label
            own = [None if right is None else right[is_own] for right in marks]
            missed = [product for product in products[is_own] if label not in self._tags[last][column][product]]
            taken_for = Counter(answers[product] for product in missed).most_common(1)
            figure = _figure(spellings[label], own, self.trial.clusters[products[is_own]])
            figures.append(figure._replace(taken_for=taken_for[0][0] if taken_for else ""))
        return sorted(figures, key=lambda figure: [x.share for x in figure.accuracies if x][-1])

    def published(self, entrant: int, column: int) -> tuple[float, Accuracy | None]:
        """Return the share of the labelled products that get a sure value, and how many of those values are right."""
        labels, tags = self.labels[column], map(label_set, self.trial.answers(entrant, column, only_sure=True))
        cases = [(product, value) for product, tag in enumerate(tags) if labels[product] for value in tag]
        if not cases:
            return 0.0, None
        products = [product for product, _ in cases]
        right = np.array([value in labels[product] for product, value in cases])
        return len(set(products)) / sum(map(bool, labels)), Accuracy.of(right, self.trial.clusters[products])

    def _figure(self, title: str, products: np.ndarray, marks: Marks) -> Figure:
        own = [None if right is None else right[products] for right in marks]
        return _figure(title, own, self.trial.clusters[products])

    def _label_cases(self, column: int) -> tuple[np.ndarray, np.ndarray, Marks]:
        """Return a case for each value of each product's label: its product, the value, and who tagged it."""
        cases = [(product, value) for product, label in enumerate(self.labels[column]) for value in sorted(label)]
        marks = [
            np.array([value in tags[column][product] for product, value in cases]) if column in tags else None
            for tags in self._tags
        ]
        products, values = zip(*cases, strict=True)
        return np.array(products), np.array(values), marks

    @cached_property
    def _novelty(self) -> tuple[np.ndarray, np.ndarray]:
        """Which products have only pairs that every entrant trained on, and which have any other. (products,) each."""
        has_pairs, has_new_pair = np.zeros((2, len(self.trial.products)), bool)
        for entrant, columns in zip(self.trial.entrants, self.trial.columns, strict=True):
            model, column_of = entrant.tagger.model, {place: column for column, place in columns.items()}
            objects = self.labels.get(column_of.get(len(model.schema.states), -1))
            for place, (attribute, space) in enumerate(zip(model.schema.states, model.open_world, strict=True)):
                if objects is None or place not in column_of:
                    continue
                seen = {
                    (value, label_set(model.schema.object.labels[object_]))
                    for state, object_ in zip(*np.divmod(space.train_pairs, space.objects), strict=True)
                    for value in label_set(attribute.labels[state])
                }
                for product, (values, object_) in enumerate(zip(self.labels[column_of[place]], objects, strict=True)):
                    if values and object_:
                        has_pairs[product] = True
                        has_new_pair[product] |= any((value, object_) not in seen for value in values)
        return has_pairs & ~has_new_pair, has_new_pair


def _figure(title: str, marks: Marks, clusters: np.ndarray) -> Figure:
    accuracies = [None if right is None else Accuracy.of(right, clusters) for right in marks]
    return Figure(title, len(clusters), accuracies, _difference(marks, clusters))


def _difference(marks: Marks, clusters: np.ndarray, labels: np.ndarray | None = None) -> Difference | None:
    given = [right for right in marks if right is not None]
    return paired_difference(given[0], given[1], clusters, labels) if len(given) == 2 else None
