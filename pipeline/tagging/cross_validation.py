"""Measure Facet on folds of products. They also give its weights, its calibration and every photo's held-out tag."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from pipeline.datasets.manifest import Manifest
from pipeline.evaluation.calibration import Calibration, Outcomes, Platt, SoftmaxMass, logit_mass, tempered
from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import NO_PAIR, Best, TopPairs, dense_top_pairs, joined_top_pairs, row_blocks
from pipeline.models.registry import model_entry
from pipeline.progress import progress_bar
from pipeline.review.held_out import NO_LABEL, HeldOutTags, first_rows, label_table
from pipeline.tagging.familiarity import new_pair_share
from pipeline.tagging.head import bias_for
from pipeline.tagging.joint import best_tags, factors
from pipeline.tagging.tags import logit_probabilities
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.dataset import Dataset
from pipeline.training.folds import draws_of, fold_count, product_folds
from pipeline.training.inference import finite_array
from pipeline.training.open_world import describe_run, train_experts
from pipeline.training.stacking import MOST_IMAGES, HeldOut, prior_weights, stacked_weights
from pipeline.training.tuning import set_choices

MODEL = "facet"
# The share of new pairs in a shop that mostly restocks.
RESTOCKING = 0.05
# No further fold is trained once this many photos have been held out.
ENOUGH_PHOTOS = 30_000
SCORES_AT_ONCE = 1 << 20
# What a pair that no other product has counts for, in judging a label.
PRIOR_COUNT = 0.3
Weights = dict[str, float]


class Fold(NamedTuple):
    """The rows that a fold held out, and for each state column its model's evidence and the pairs that it saw."""

    rows: np.ndarray
    evidence: list[HeldOut]
    spaces: list[PairSpace]


@dataclass(frozen=True)
class ColumnResult:
    """`metadata` describes the model to train on all photos. The rest is None if nothing could be held out."""

    metadata: CheckpointMetadata
    unseen_share: float
    evaluation: Evaluation | None = None
    outcomes: Outcomes | None = None


@dataclass(frozen=True)
class CrossValidation:
    """`tags` are from the folds. `measured` are the same or, if the data has a test split, that split's.

    `restocking` are those again, as tagged when few photos are expected to show new pairs.
    """

    columns: list[ColumnResult]
    tags: HeldOutTags
    measured: HeldOutTags
    restocking: HeldOutTags


def cross_validate(
    datasets: Sequence[Dataset], together: Sequence[str], seed: int, is_test: np.ndarray | None = None
) -> CrossValidation:
    """`datasets` are the same photos under each state column. Rows with the same name in `together` share a fold.

    No photo is tagged at weights that it helped to fit: each half of the products takes those of the other half.
    """
    manifests, draws = [data.manifest for data in datasets], draws_of(together)
    runs = [describe_run(data, MODEL, seed=seed) for data in datasets]
    masks = list(product_folds(manifests, draws, min(fold_count(manifests[0]), runs[0].options["folds"])))
    masks = [mask for number, mask in enumerate(masks) if np.sum(masks[:number]) < ENOUGH_PHOTOS]
    tests = [is_test] if masks and is_test is not None and 0 < is_test.sum() < len(is_test) else []
    trained = list(_trained_folds(datasets, runs, [*masks, *tests]))
    spaces = [PairSpace.named(x.states, x.objects, np.unique(x.pairs)) for x in manifests]
    shares = list(map(new_pair_share, spaces))
    if not masks:
        results = [
            ColumnResult(replace(x, options=x.options | {"folds": 0}), y) for x, y in zip(runs, shares, strict=True)
        ]
        return CrossValidation(results, *[HeldOutTags.joined([], len(runs) + 1)] * 3)
    folds, priors = trained[: len(masks)], [prior_weights(part.model) for part in trained[0].evidence]

    def weights_from(is_used: np.ndarray) -> list[Weights]:
        return [stacked_weights(list(_usable(folds, x, is_used)), prior) for x, prior in enumerate(priors)]

    halves = [draws // 10**6 % 2 == side for side in (0, 1)]
    crossed = [(half, weights_from(~half)) for half in halves]
    parts = [(_only(fold, half), weights) for half, weights in crossed for fold in folds]
    tested = [(trained[-1], weights_from(~mask)) for mask in tests]
    results, calibrations = [], list[Calibration | Platt]()
    for column, (run, share, chosen) in enumerate(zip(runs, shares, weights_from(draws == draws), strict=True)):
        evaluation, outcomes = _pooled(parts, column)
        calibrations.append(outcomes.calibration(bias_for(share), share) if outcomes else Calibration())
        evaluation = _pooled(tested, column)[0] if tested else evaluation
        results.append(ColumnResult(replace(run, chosen=chosen), share, evaluation, outcomes))
    tags, measured = (_tags(x, manifests, shares, calibrations) for x in (parts, tested))
    restocking = _tags(tested or parts, manifests, [min(x, RESTOCKING) for x in shares], calibrations)
    return CrossValidation(results, tags, measured if tested else tags, restocking)


def _trained_folds(
    datasets: Sequence[Dataset], runs: list[CheckpointMetadata], masks: list[np.ndarray]
) -> Iterator[Fold]:
    source = datasets[0].source(model_entry(MODEL))
    with progress_bar("cross-validate", len(masks) * len(runs), "model", hidden=not masks) as bar:
        for is_held in masks:
            fold = Fold(np.flatnonzero(is_held), [], [])
            for data, run in zip(datasets, runs, strict=True):
                model = train_experts(data, run, source, part := data.manifest.training_on(~is_held))
                fold.evidence.append(HeldOut.of(model, source, part, fold.rows))
                fold.spaces.append(PairSpace.of(part))
                bar.update()
            yield fold


def _only(fold: Fold, is_kept: np.ndarray) -> Fold:
    places = np.flatnonzero(is_kept[fold.rows])
    return Fold(fold.rows[places], [part.only(places) for part in fold.evidence], fold.spaces)


def _is_known(part: HeldOut) -> np.ndarray:
    return part.is_known.flatten()[part.pairs].cpu().numpy()


def _usable(folds: list[Fold], column: int, is_used: np.ndarray) -> Iterator[HeldOut]:
    for fold in folds:
        if len(places := np.flatnonzero(is_used[fold.rows] & _is_known(fold.evidence[column]))):
            yield fold.evidence[column].only(places[:: -(-len(places) // MOST_IMAGES)])


@torch.no_grad()
def _logits(part: HeldOut, weights: Weights, space: PairSpace) -> np.ndarray:
    set_choices(part.model, weights)
    return space.absorb_blanks(finite_array(part.model.weigh(part.evidence)))


def _pooled(parts: list[tuple[Fold, list[Weights]]], column: int) -> tuple[Evaluation | None, Outcomes | None]:
    """The folds as one evaluation, in which each fold has its own copy of the pairs."""
    top_pairs, masses, truth, seen = [], [], [], []
    for number, (fold, weights) in enumerate(parts):
        space, places = fold.spaces[column], np.flatnonzero(_is_known(fold.evidence[column]))
        seen.append(space.train_pairs + (offset := number * space.size))
        for block in row_blocks(len(places), space.size, SCORES_AT_ONCE):
            logits = _logits(part := fold.evidence[column].only(places[block]), weights[column], space)
            bests = vars(dense_top_pairs([logits], space)).values()
            top_pairs.append(TopPairs(*(Best(x.pair + offset * (x.pair != NO_PAIR), x.score) for x in bests)))
            masses.append(logit_mass(logits, space))
            truth.append(part.pairs.cpu().numpy() + offset)
    if not truth:
        return None, None
    copies = PairSpace(len(parts) * space.states, space.objects, np.concatenate(seen))
    evaluation = Evaluation(joined_top_pairs(top_pairs), np.concatenate(truth), copies)
    outcomes = Outcomes.of(evaluation, SoftmaxMass(*map(np.concatenate, zip(*masses, strict=True))), is_product=False)
    return evaluation, replace(outcomes, pairs=evaluation.truth % space.size)


def _tags(
    parts: list[tuple[Fold, list[Weights]]],
    manifests: list[Manifest],
    shares: list[float],
    calibrations: list[Calibration | Platt],
) -> HeldOutTags:
    """As `predict` would tag each product. One whose label no other product has cannot be measured, and is left out."""
    labels, firsts, entries = label_table(manifests), first_rows(manifests), []
    counts = [np.bincount(x.pairs[np.unique(firsts)], minlength=len(x.states) * len(x.objects)) for x in manifests]
    for fold, weights in parts:
        is_seen = [space.is_seen.reshape(space.states, -1) for space in fold.spaces]
        is_learnt = [*(x.sum(axis=1) > 0 for x in is_seen), is_seen[0].sum(axis=0) > 0]
        is_fair = np.all([x[y] | (y == NO_LABEL) for x, y in zip(is_learnt, labels[fold.rows].T, strict=True)], axis=0)
        products = np.unique(firsts[fold.rows[is_fair]])
        for block in row_blocks(len(products), sum(space.size for space in fold.spaces), SCORES_AT_ONCE):
            places = np.flatnonzero(np.isin(firsts[fold.rows], rows := products[block]))
            product_of, means = rows.searchsorted(firsts[fold.rows[places]]), []
            for column, space in enumerate(fold.spaces):
                logits = _logits(fold.evidence[column].only(places), weights[column], space)
                scores = tempered(logit_probabilities(logits, space, bias_for(shares[column])), calibrations[column])
                np.add.at(sums := np.zeros((len(rows), space.size)), product_of, scores)
                means.append(sums / np.bincount(product_of)[:, None])
            priors = [np.tile(count + PRIOR_COUNT, (len(rows), 1)) for count in counts]
            for prior, manifest in zip(priors, manifests, strict=True):
                prior[np.arange(len(rows)), manifest.pairs[rows]] -= 1
            entries.append(_entries(rows, labels[rows], means, priors, fold.spaces))
    return HeldOutTags.joined(entries, len(manifests) + 1)


def _entries(
    rows: np.ndarray,
    labels: np.ndarray,
    probabilities: list[np.ndarray],
    priors: list[np.ndarray],
    spaces: list[PairSpace],
) -> HeldOutTags:
    """A label is judged with `priors`, the other products' counts of each pair: a slip often makes an odd pair."""
    scores, tags = zip(*(ranked[0] for ranked in best_tags(probabilities, spaces, 1)), strict=True)
    weighed = [
        x * prior / (x * prior).sum(axis=1, keepdims=True) for x, prior in zip(probabilities, priors, strict=True)
    ]
    (states, objects), each, has = factors(weighed, spaces), np.arange(len(rows)), labels != NO_LABEL
    name, given, is_new = np.where(has[:, -1], labels[:, -1], objects.argmax(axis=1)), [], []
    for column, (table, space) in enumerate(zip(states, spaces, strict=True)):
        given.append(table[each, labels[:, column], name])
        objects = objects * np.where(has[:, [column]], table[each, labels[:, column]], 1)
        is_new.append(has[:, column] & has[:, -1] & ~space.is_seen[labels[:, column] * space.objects + name])
    given.append(objects[each, name] / np.maximum(objects.sum(axis=1), 1e-300))
    is_new.append(np.any(is_new, axis=0))
    return HeldOutTags(
        rows, labels, np.array(tags), np.where(has, np.transpose(given), 1), np.transpose(is_new), np.array(scores)
    )
