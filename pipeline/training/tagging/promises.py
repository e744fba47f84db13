"""Fit a model's thresholds for every precision to held-out scores, and say in words what can be published."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.core.wording import option
from pipeline.data.photo_table import NO_LABEL, PhotoTable
from pipeline.evaluation.review.precision import Tally, mixed_sample
from pipeline.runtime.answer import best_answer
from pipeline.runtime.joint import Factors, factors
from pipeline.runtime.thresholds import Thresholds
from pipeline.training.tagging.fold_scores import HeldOutScores
from pipeline.training.tagging.held_out_tags import objects_given_states

PRECISIONS = np.array([*np.arange(50, 100) / 100, 0.995, 0.999])
SUMMARY_PRECISIONS = (0.9, 0.95, 0.99)
# Besides the model's own, a precision can be promised at these shares of unseen pairs. Each costs a pass.
UNSEEN_SHARES = np.array([0.05, 0.2, 0.5])

# It gives the held-out photos' scores at a share of unseen pairs, or with None at the model's own.
ScoresAt = Callable[[float | None], Iterable[HeldOutScores]]


class Case(NamedTuple):
    """How a tag of the attribute at that `place` comes about. They are the middle axes of `Thresholds.table`."""

    by_product: int
    informed: int
    place: int


class Trials(NamedTuple):
    """Held-out tags of one attribute, with an item for each label that they give. (labels given,) each.

    The labels of one tag share their number in `entries`. `rows` are the tags' photos, and `is_new` says that the
    model had never seen their pair.
    """

    entries: np.ndarray
    rows: np.ndarray
    is_new: np.ndarray
    scores: np.ndarray
    is_right: np.ndarray

    def tally(self, products: np.ndarray, new_share: float | None) -> Tally:
        """Count one tag for each of the `products`, (all rows,), so that this share shows new pairs. None keeps it."""
        entries, firsts = np.unique(self.entries, return_index=True)
        is_new = self.is_new[firsts] & (new_share is not None)
        is_drawn = np.isin(self.entries, entries[mixed_sample(products[self.rows[firsts]], is_new, new_share or 0.0)])
        return Tally.of(self.scores[is_drawn], self.is_right[is_drawn], self.entries[is_drawn])


def fit_thresholds(
    scores_at: ScoresAt, table: PhotoTable, groups: Sequence[str], own_shares: Sequence[float] | None
) -> tuple[Thresholds, list[Tally]]:
    """Return the thresholds, and each attribute's tally of products at the model's own share of unseen pairs.

    Rows with the same name in `groups` count as one product. `own_shares` has the share that each state attribute's
    head expects. Without them, the held-out photos are taken to have it.
    """
    products, attributes = np.unique(groups, return_inverse=True)[1], len(table.schema.attributes)
    usual: list[float | None] = [*own_shares, max(own_shares)] if own_shares else [None] * attributes
    thresholds = np.full((1 + len(UNSEEN_SHARES), 2, 2, attributes, len(PRECISIONS)), np.inf)
    usual_tallies = [Tally.of(*[np.zeros(0)] * 3)] * attributes
    for row, share in enumerate([None, *UNSEEN_SHARES.tolist()]):
        if set(usual) == {share} and row:  # it is the model's own
            thresholds[row] = thresholds[0]
            continue
        for case, trials in gather_trials(scores_at(share), table).items():
            tally = trials.tally(products, usual[case.place] if share is None else share)
            thresholds[row][case] = [tally.threshold(precision) for precision in PRECISIONS]
            if share is None and not case.informed:
                usual_tallies[case.place] = tally
    if not table.has_products:
        thresholds[:, 1] = thresholds[:, 0]
    return Thresholds(thresholds, UNSEEN_SHARES, PRECISIONS), usual_tallies


def gather_trials(blocks: Iterable[HeldOutScores], table: PhotoTable) -> dict[Case, Trials]:
    """Return the trials of each case. Those of products come last, and only if some product has several photos."""
    parts = defaultdict(list)
    for number, photos in enumerate(blocks):
        for by_product, scores in enumerate([photos, photos.by_product(table)] if table.has_products else [photos]):
            for informed, place, trials in _trials_in(scores, table):
                entries = trials.entries + number * len(table.photos)
                parts[Case(by_product, informed, place)].append(trials._replace(entries=entries))
    return {case: Trials(*map(np.concatenate, zip(*own, strict=True))) for case, own in sorted(parts.items())}


def _trials_in(scores: HeldOutScores, table: PhotoTable) -> Iterator[tuple[int, int, Trials]]:
    """Yield the trials of each attribute by its place: from the photos alone, and informed by the other labels."""
    rows, joint, is_new = scores.rows, factors(scores.probabilities, scores.spaces), scores.is_new(table)
    attributes, has_label = table.schema.attributes, table.labels[rows] != NO_LABEL
    has_object = has_label[:, -1]
    true_objects = np.where(has_object[:, None], table.has_labels(len(attributes) - 1, rows), joint.objects)
    plain = best_answer(joint, scores.values)
    given_object = best_answer(Factors(joint.states_given_object, true_objects), scores.values)
    given_states = best_answer(Factors([], objects_given_states(joint, table, rows)), {})
    for place, attribute in enumerate(attributes):
        is_real, truth = np.isin(attribute.labels, attribute.real_labels), table.has_labels(place, rows)
        lacks_it = has_object & np.isin(table.schema.object.labels, attribute.absent_for)[table.labels[rows, -1]]
        is_object = place == len(attributes) - 1
        informed_answer, can_inform = (
            (given_states, has_label[:, :-1].any(axis=1)) if is_object else (given_object, has_object)
        )
        for informed, (answer, counts) in enumerate([(plain, True), (informed_answer, can_inform)]):
            chosen, probabilities = (own[-1 if is_object else place] for own in (answer.chosen, answer.probabilities))
            # A label is wrong for an object that never has the attribute, and an empty tag is never published.
            is_judged = counts & (has_label[:, place] | (lacks_it & (chosen & is_real).any(axis=1)))
            tags, labels = np.nonzero(chosen & is_judged[:, None])
            own_scores = np.where(is_real[labels], probabilities[tags, labels], 0.0)
            yield informed, place, Trials(tags, rows[tags], is_new[tags, place], own_scores, truth[tags, labels])


def publishing_sentences(table: PhotoTable, tallies: Sequence[Tally], unit: str) -> Iterator[str]:
    """Yield a sentence for each attribute on what each of the `SUMMARY_PRECISIONS` lets through."""
    for attribute, tally in zip(table.schema.attributes, tallies, strict=True):
        if len(attribute.labels) > 1:
            parts = "; ".join(_what_is_published(tally, unit))
            yield f"With {option('precision')}, '{attribute.name}' is published {parts}."


def _what_is_published(tally: Tally, unit: str) -> Iterator[str]:
    """Yield a clause for each precision. A higher one never asks for fewer labels than a lower one."""
    most_needed = 0
    for precision in SUMMARY_PRECISIONS:
        needed = tally.labels_needed(precision)
        if needed == 0:
            yield f"at {precision:.0%} for {tally.share_at(tally.threshold(precision)):.0%} of the {unit}s"
        elif needed is None:
            yield f"at {precision:.0%} or more for none, as even its surest tags are wrong too often"
            return
        elif needed <= most_needed:
            yield f"at {precision:.0%} for none, until still more are"
        else:
            most_needed, step = needed, 10 ** max(1, len(str(needed)) - 2)
            rounded = step * math.ceil(needed / step)
            yield f"at {precision:.0%} for none, until about {rounded:,} more {unit}s are labelled"
