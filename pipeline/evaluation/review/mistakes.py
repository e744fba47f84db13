"""What held-out tags show: weak labels, confusions, wrong labels, and what to label next."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.core.errors import counted
from pipeline.data.photo_table import NO_LABEL
from pipeline.evaluation.review.accuracy import Review
from pipeline.evaluation.review.held_out import HeldOutTags

# A label is suspect if a model that never saw the photo finds it less likely than chance, and than this.
SUSPECT_PROBABILITY = 0.25
FEW_PRODUCTS = 10
WEAK_ACCURACY = 0.7


class Confusion(NamedTuple):
    column: int
    label: int
    tag: int
    entries: HeldOutTags


def confusions(review: Review, count: int) -> list[Confusion]:
    """Return the commonest confusions, each with its surest mistakes first."""
    tags = review.measured.once_each()
    tags = tags.only(np.argsort(-tags.scores, kind="stable"))
    places = np.argwhere(tags.is_wrong).tolist()
    counts = Counter((column, tags.labels[entry, column], tags.tags[entry, column]) for entry, column in places)
    return [
        Confusion(column, label, tag, tags.only((tags.labels[:, column] == label) & (tags.tags[:, column] == tag)))
        for (column, label, tag), _ in counts.most_common(count)
    ]


def label_odds(review: Review, tags: HeldOutTags) -> np.ndarray:
    """Return the odds of each label against chance, (entries, columns). They are infinite where the tag agrees."""
    odds = tags.label_probabilities / np.maximum(1 - tags.label_probabilities, 1e-9)
    others = np.maximum([len(own.labels) - 1 for own in review.table.schema.attributes], 1 / SUSPECT_PROBABILITY - 1)
    return np.where(tags.is_wrong, odds * others, np.inf)


def suspects(review: Review) -> HeldOutTags:
    """Return the labelled products that are probably mislabelled, the likeliest first."""
    tags = review.tags.once_each()
    odds = label_odds(review, tags).min(axis=1)
    is_unchecked = np.array([review.table.photos[row].sha256 not in review.checked for row in tags.rows], bool)
    order = np.argsort(odds, kind="stable")
    return tags.only(order[((odds < 1) & is_unchecked)[order]])


def what_to_label(review: Review) -> list[str]:
    """Return a sentence for each label that needs more photos, the most urgent first."""
    needs = [need for column in review.learnt for need in _needs(review, column)]
    return [sentence for _, sentence in sorted(needs, key=lambda need: -need[0])]


def _needs(review: Review, column: int) -> Iterator[tuple[float, str]]:
    """Yield urgencies with their advice. Urgency is how often a label is missed, over the root of its products."""
    other = -1 if column < len(review.names) - 1 else 0  # a state's partner is the object, and the object's a state
    labels = review.table.labels[:, [column, other]]
    partners, attributes = defaultdict[str, set[str]](set), review.table.schema.attributes
    for own, partner in np.unique(labels[(labels != NO_LABEL).all(axis=1)], axis=0).tolist():
        for value in attributes[column].values_in(review.names[column][own]):
            partners[value].update(attributes[other].values_in(review.names[other][partner]))
    has_other_partners = len({name for names in partners.values() for name in names}) > 1
    for label, products, accuracy, taken_for in review.label_figures(column):
        start = f"The {review.columns[column]} '{label}' has {counted(products, review.unit)}"
        missed = 1 - (accuracy.share * accuracy.cases + 1) / (accuracy.cases + 2) if accuracy else 0.5
        urgency = missed / np.sqrt(products + 1)
        if not products:
            yield 1.0, f"{start}, and is known by its name alone. Label a few."
        elif len(partners[label]) == 1 and has_other_partners:
            advice = f"Label it with another {review.columns[other]}."
            yield urgency + 0.1, f"{start}, all with '{min(partners[label])}'. {advice}"
        elif accuracy and accuracy.share < WEAK_ACCURACY and taken_for:
            yield urgency, f"{start}, and is right on {accuracy.share:.0%}. It is taken for '{taken_for}'."
        elif products < FEW_PRODUCTS:
            yield urgency, f"{start}. Bring it to about {FEW_PRODUCTS}."
