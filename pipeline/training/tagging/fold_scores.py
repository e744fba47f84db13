"""Turn the folds' evidence into one evaluation, and into the scores that `predict` would have given."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.core.progress import progress_bar
from pipeline.data.photo_table import NO_LABEL, PhotoTable
from pipeline.evaluation.calibration import Outcomes, SoftmaxMass
from pipeline.evaluation.operating_points import OperatingPoint
from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import NO_PAIR, Best, TopPairs, joined_top_pairs, row_blocks
from pipeline.runtime.absence import with_absences
from pipeline.runtime.probabilities import logit_probabilities, tempered
from pipeline.runtime.value_sets import ValueEvidence
from pipeline.training.best_pairs import Candidates, absorb_blanks, on_host
from pipeline.training.inference import finite_array
from pipeline.training.stacking import HeldOut
from pipeline.training.tagging.value_stacking import ValueWeights
from pipeline.training.tuning import set_choices

SCORES_AT_ONCE = 1 << 20
Weights = dict[str, float]


class Fold(NamedTuple):
    """The rows that a fold held out, and for each state attribute its model's evidence and the pairs that it saw.

    `values` has the experts' evidence on each attribute with several values, (rows, experts, values), by its place.
    """

    rows: np.ndarray
    evidence: list[HeldOut]
    spaces: list[PairSpace]
    values: dict[int, np.ndarray]

    def only(self, is_kept: np.ndarray) -> "Fold":
        """Return the fold with only the kept rows. `is_kept` is a mask over all the manifest's rows."""
        places = np.flatnonzero(is_kept[self.rows])
        values = {place: own[places] for place, own in self.values.items()}
        return Fold(self.rows[places], [part.only(places) for part in self.evidence], self.spaces, values)


class WeighedFold(NamedTuple):
    """A fold, and the weights at which its photos are tagged: of each head's experts, and of those on values."""

    fold: Fold
    weights: list[Weights]
    value_weights: Mapping[int, ValueWeights]


class HeldOutScores(NamedTuple):
    """Some `rows` of a table, with the fields of `Scored` from a model that never saw them, and that model's spaces."""

    rows: np.ndarray
    probabilities: list[np.ndarray]
    values: Mapping[int, ValueEvidence]
    spaces: list[PairSpace]

    def by_product(self, table: PhotoTable) -> "HeldOutScores":
        """Return the mean over each product's photos. A product goes by its first row."""
        if not table.has_products:
            return self
        products, owners = np.unique(table.first_of_product[self.rows], return_inverse=True)
        order, counts = np.argsort(owners), np.bincount(owners)

        def means(by_photo: np.ndarray) -> np.ndarray:
            return np.add.reduceat(by_photo[order], counts.cumsum() - counts) / counts[:, None]

        values = {place: own._replace(logits=means(own.logits)) for place, own in self.values.items()}
        return HeldOutScores(products, list(map(means, self.probabilities)), values, self.spaces)

    def is_new(self, table: PhotoTable) -> np.ndarray:
        """Return `HeldOutTags.is_new` of these rows. (rows, attributes)."""
        views, has_label = zip(table.views, self.spaces, strict=True), table.labels[self.rows] != NO_LABEL
        is_new = np.stack([~space.is_seen[view.pairs[self.rows]] for view, space in views], axis=1)
        is_new &= has_label[:, :-1] & has_label[:, -1:]
        return np.column_stack([is_new, is_new.any(axis=1)])

    def is_learnt(self, table: PhotoTable) -> np.ndarray:
        """Return whether the model had seen photos of each of the rows' labels. (rows, attributes)."""
        columns = []
        for view, space in zip(table.views, self.spaces, strict=True):
            states, objects = np.divmod(view.pairs[self.rows], space.objects)
            columns.append(np.isin(states, space.train_pairs // space.objects))
        return np.column_stack([*columns, np.isin(objects, space.train_pairs % space.objects)])


@torch.no_grad()
def _logits(part: HeldOut, weights: Weights, space: PairSpace) -> Tensor:
    set_choices(part.model, weights)
    return absorb_blanks(part.model.weigh(part.evidence), space)


def _blocks(rows: int, pairs: int) -> Iterator[slice]:
    with progress_bar("tag a fold", rows, "photo", if_slow=True) as bar:
        for block in row_blocks(rows, pairs, SCORES_AT_ONCE):
            yield block
            bar.update(len(range(rows)[block]))


def pooled(parts: list[WeighedFold], attribute: int) -> tuple[Evaluation | None, Outcomes | None]:
    """Return one evaluation of all folds, with its outcomes. Each fold saw other pairs, so it gets its own copy."""
    top_pairs, masses, truth, seen = [], [], [], []
    for number, (fold, weights, _) in enumerate(parts):
        held_out, space = fold.evidence[attribute], fold.spaces[attribute]
        offset = number * space.size
        seen.append(space.train_pairs + offset)
        candidates, places = Candidates(space, held_out.evidence.device), np.flatnonzero(held_out.shows_known)
        for block in _blocks(len(places), space.size):
            part = held_out.only(places[block])
            best, mass = on_host([candidates.leaders(_logits(part, weights[attribute], space))])
            top_pairs.append(TopPairs(_shifted(best.seen, offset), _shifted(best.unseen, offset)))
            masses.append(mass)
            truth.append(part.pairs.cpu().numpy() + offset)
    if not truth:
        return None, None
    copies = PairSpace(len(parts) * space.states, space.objects, np.concatenate(seen))
    evaluation = Evaluation(joined_top_pairs(top_pairs), np.concatenate(truth), copies)
    outcomes = Outcomes.of(evaluation, SoftmaxMass(*map(np.concatenate, zip(*masses, strict=True))), is_product=False)
    return evaluation, replace(outcomes, pairs=evaluation.truth % space.size)


def _shifted(best: Best, offset: int) -> Best:
    return Best(np.where(best.pair == NO_PAIR, NO_PAIR, best.pair + offset), best.score)


def held_out_scores(
    parts: Sequence[WeighedFold], table: PhotoTable, points: Sequence[OperatingPoint]
) -> Iterator[HeldOutScores]:
    """Yield the scores that `predict` would give the held-out photos, in blocks of whole products."""
    for fold, weights, value_weights in parts:
        product_of, spaces = table.first_of_product[fold.rows], with_absences(fold.spaces, table.schema)
        products = np.unique(product_of)
        for block in _blocks(len(products), sum(space.size for space in spaces)):
            photos, probabilities = np.flatnonzero(np.isin(product_of, products[block])), []
            for place, (space, (bias, calibration)) in enumerate(zip(spaces, points, strict=True)):
                logits = finite_array(_logits(fold.evidence[place].only(photos), weights[place], fold.spaces[place]))
                probabilities.append(tempered(logit_probabilities(logits, space, bias), calibration))
            values = {place: own.weigh(fold.values[place][photos]) for place, own in value_weights.items()}
            yield HeldOutScores(fold.rows[photos], probabilities, values, spaces)
