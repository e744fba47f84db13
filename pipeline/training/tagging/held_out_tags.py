"""Turn held-out products' scores into the tags that `predict` would have given, and judge their labels."""

from collections.abc import Iterable

import numpy as np

from pipeline.core.schema import join_values
from pipeline.data.photo_table import NO_LABEL, PhotoTable
from pipeline.evaluation.review.held_out import HeldOutTags
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.answer import Answer, best_answer
from pipeline.runtime.joint import Factors, factors
from pipeline.training.tagging.fold_scores import HeldOutScores

# In judging a label, this is added to each pair's count of products, so that no pair is impossible.
PRIOR_COUNT = 0.3


class Judge:
    """Tags held-out products of the table.

    The tags of an attribute with several values are indices into its `cells`, which start as the table's, and gain
    each set that no photo is labelled with.
    """

    def __init__(self, table: PhotoTable) -> None:
        self._table, products = table, np.unique(table.first_of_product)
        self._counts = [np.bincount(view.pairs[products], minlength=PairSpace.of(view).size) for view in table.views]
        self._sets = {x: {cell: index for index, cell in enumerate(table.cells[x])} for x in table.schema.with_several}

    @property
    def cells(self) -> dict[int, list[str]]:
        return {place: list(indices) for place, indices in self._sets.items()}

    def tags(self, blocks: Iterable[HeldOutScores]) -> HeldOutTags:
        """Tag each product as `predict` would: by the mean of its photos' probabilities."""
        tags = [self._judged(scores.by_product(self._table)) for scores in blocks]
        return HeldOutTags.joined(tags, len(self._table.schema.attributes))

    def _judged(self, scores: HeldOutScores) -> HeldOutTags:
        table, rows = self._table, scores.rows
        answer, labels = best_answer(factors(scores.probabilities, scores.spaces), scores.values), table.labels[rows]
        tags = np.stack([self._indices(place, chosen) for place, chosen in enumerate(answer.chosen)], axis=1)
        given_others = np.where(labels == NO_LABEL, 1, self._label_probabilities(scores, answer))
        is_learnt = (scores.is_learnt(table) | (labels == NO_LABEL)).all(axis=1)
        return HeldOutTags(rows, labels, tags, given_others, scores.is_new(table), answer.score, is_learnt)

    def _indices(self, place: int, chosen: np.ndarray) -> np.ndarray:
        if place not in self._sets:
            return chosen.argmax(axis=1)
        values, indices = np.array(self._table.schema.attributes[place].labels), self._sets[place]
        return np.array([indices.setdefault(join_values(values[mask]), len(indices)) for mask in chosen])

    def _label_probabilities(self, scores: HeldOutScores, answer: Answer) -> np.ndarray:
        """Return the probability of each label given the product's others, (products, attributes).

        Labels are judged with the other products' counts of each pair, because a slip often makes an odd pair. A set of
        values is as doubtful as the least likely of its choices, to have a value or to lack one.
        """
        table, rows, weighed = self._table, scores.rows, []
        for view, counts, pairs in zip(table.views, self._counts, scores.probabilities, strict=True):
            own = pairs * (counts + PRIOR_COUNT - (np.arange(len(counts)) == view.pairs[rows, None]))
            weighed.append(own / own.sum(axis=1, keepdims=True))
        joint, products = factors(weighed, scores.spaces), np.arange(len(rows))
        objects = np.where(table.labels[rows, -1] != NO_LABEL, table.labels[rows, -1], joint.objects.argmax(axis=1))
        columns = []
        for place, given_object in enumerate(joint.states_given_object):
            truth, own = table.has_labels(place, rows), answer.probabilities[place]
            if place in self._sets:
                columns.append(np.where(truth, own, 1 - own).min(axis=1))
            else:
                columns.append((given_object[products, :, objects] * truth).sum(axis=1))
        return np.stack([*columns, objects_given_states(joint, table, rows)[products, objects]], axis=1)


def objects_given_states(joint: Factors, table: PhotoTable, rows: np.ndarray) -> np.ndarray:
    """Return each object's probability, given those states that the rows are labelled with. (rows, objects)."""
    by_object = joint.objects
    for place, given_object in enumerate(joint.states_given_object):
        truth = table.has_labels(place, rows)
        likelihoods = np.einsum("rso,rs->ro", given_object, truth.astype(float))
        by_object = by_object * np.where(truth.any(axis=1, keepdims=True), likelihoods, 1)
    return by_object / np.maximum(by_object.sum(axis=1, keepdims=True), 1e-300)
