"""Measure Facet on folds of products. They also give its weights, its calibration and every photo's held-out tag."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pipeline.core.progress import progress_bar
from pipeline.data.photo_table import PhotoTable
from pipeline.evaluation.operating_points import OperatingPoints
from pipeline.evaluation.protocol import Metrics
from pipeline.evaluation.review.held_out import HeldOutTags
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.unseen_share import expected_unseen_share
from pipeline.models.registry import model_entry
from pipeline.runtime.value_sets import ValueScorer
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.dataset import Dataset
from pipeline.training.folds import fold_count, fold_seeds, product_folds
from pipeline.training.open_world import describe_run, train_experts
from pipeline.training.stacking import MOST_IMAGES, HeldOut, prior_weights, stacked_weights
from pipeline.training.tagging.fold_scores import Fold, HeldOutScores, WeighedFold, Weights, held_out_scores, pooled
from pipeline.training.tagging.held_out_sets import SetStacking
from pipeline.training.tagging.held_out_tags import Judge
from pipeline.training.tagging.promises import ScoresAt
from pipeline.training.tagging.value_experts import ValueData

MODEL = "facet"
# The share of new pairs in a shop that mostly restocks.
RESTOCKING = 0.05
# No further fold is trained once this many photos have been held out, and none tags many more.
ENOUGH_PHOTOS = 30_000
# With many labels, fewer are enough: memory grows with photos × (states + objects), and time with photos × pairs.
MOST_LABEL_SCORES, MOST_PAIR_SCORES = 12 * 10**6, 10**9
# The thresholds take several passes over the folds, so each stops after about this many photos × pairs.
MOST_SCORES_A_PASS = 10**8


class AttributeResult(NamedTuple):
    """What the folds say of one state attribute's model. `metadata` describes the model to train on all photos."""

    metadata: CheckpointMetadata
    operating_points: OperatingPoints
    metrics: dict[str, Metrics]


@dataclass(frozen=True)
class CrossValidation:
    """The result of `cross_validate`.

    `tags` are from the folds. If `tested`, those of the test split are from one model that saw none of that split.
    `measured` are the tags that training could get right, and if `tested` only the test split's. `restocking` are
    those again, as tagged when few photos are expected to show new pairs. The tags of an attribute with several
    values are indices into its `cells`. `shares` are those of unseen pairs that the heads expect.
    """

    attributes: list[AttributeResult]
    tested: bool
    tags: HeldOutTags
    measured: HeldOutTags
    restocking: HeldOutTags
    cells: dict[int, list[str]]
    value_scorers: dict[int, ValueScorer]
    shares: list[float]
    scores_at: ScoresAt


def cross_validate(
    table: PhotoTable,
    datasets: Sequence[Dataset],
    groups: Sequence[str],
    seed: int,
    is_test: np.ndarray | None = None,
    only_fold: np.ndarray | None = None,
) -> CrossValidation:
    """Cross-validate on the table, which has one of `datasets` for each view. The rows of a group share a fold.

    No photo is tagged at weights that it helped to fit: each half of the products takes those of the other half. With
    `only_fold`, the rows that it marks are the one fold, as they must be for a backbone that was tuned on the others.
    """
    seeds, enough = fold_seeds(groups), _enough_photos(table)
    runs = [describe_run(data, MODEL, seed=seed) for data in datasets]
    shares = list(map(expected_unseen_share, table.views))
    masks = list(product_folds(table.views, seeds, min(fold_count(table.views[0]), runs[0].options["folds"])))
    masks = [mask for number, mask in enumerate(masks) if np.sum(masks[:number]) < enough]
    if only_fold is not None:
        masks = [only_fold]
    sources = [ValueData(table, place, datasets[place], model_entry(MODEL)) for place in table.schema.with_several]
    if not masks:
        return _unmeasured(runs, shares, sources)
    test_masks = [is_test] if is_test is not None and 0 < is_test.sum() < len(is_test) else []
    trained = list(_trained_folds(datasets, runs, sources, [*masks, *test_masks], seeds, enough))
    folds, halves = trained[: len(masks)], [seeds // 10**6 % 2 == side for side in (0, 1)]
    priors = [prior_weights(part.model) for part in folds[0].evidence]

    def weights_from(is_used: np.ndarray) -> list[Weights]:
        return [stacked_weights(list(_evidence(folds, x, is_used)), prior) for x, prior in enumerate(priors)]

    crossed = [(half, weights_from(~half)) for half in halves]
    weighed = [WeighedFold(fold.only(half), weights, {}) for half, weights in crossed for fold in folds]
    tested = [WeighedFold(trained[-1], weights_from(~mask), {}) for mask in test_masks]
    results = []
    for attribute, weights in enumerate(weights_from(np.ones(len(seeds), bool))):
        evaluation, outcomes = pooled(weighed, attribute)
        if tested:
            evaluation, _ = pooled(tested, attribute)
        points = OperatingPoints.by_bayes_rule(shares[attribute], outcomes)
        metrics = {"test": evaluation.metrics()} if evaluation else {}
        results.append(AttributeResult(replace(runs[attribute], chosen=weights), points, metrics))

    usual = [result.operating_points.at() for result in results]
    stackings = {source.place: SetStacking(source, weighed, usual) for source in sources}
    by_half = [{place: own.weights_from(~half) for place, own in stackings.items()} for half in halves]
    weighed = [part._replace(value_weights=by_half[number // len(folds)]) for number, part in enumerate(weighed)]
    if tested:
        outside_test = {place: own.weights_from(~test_masks[0]) for place, own in stackings.items()}
        tested = [tested[0]._replace(value_weights=outside_test)]

    judge = Judge(table)
    tags = measured = judge.tags(held_out_scores(weighed, table, usual))
    if tested:
        measured = judge.tags(held_out_scores(tested, table, usual))
        is_elsewhere = ~test_masks[0][tags.rows] & ~np.isin(tags.rows, measured.rows)
        tags = HeldOutTags.joined([measured, tags.only(is_elsewhere)], len(runs) + 1)
    few_new = [x.operating_points.at(min(share, RESTOCKING)) for x, share in zip(results, shares, strict=True)]
    restocking = judge.tags(held_out_scores(tested or weighed, table, few_new))
    measured, restocking = (own.only(own.is_learnt) for own in (measured, restocking))
    scorers = {place: own.scorer() for place, own in stackings.items()}
    scores_at = _scores_at(weighed, table, results, seeds)
    return CrossValidation(results, bool(tested), tags, measured, restocking, judge.cells, scorers, shares, scores_at)


def _unmeasured(runs: list[CheckpointMetadata], shares: list[float], sources: list[ValueData]) -> CrossValidation:
    """Return the result for photos of which none can be held out. The models keep their prior weights."""
    results = [
        AttributeResult(
            replace(run, options=run.options | {"folds": 0}), OperatingPoints.by_bayes_rule(share, None), {}
        )
        for run, share in zip(runs, shares, strict=True)
    ]
    no_tags = HeldOutTags.joined([], len(runs) + 1)
    cells = {source.place: source.table.cells[source.place] for source in sources}
    scorers = {source.place: SetStacking(source, [], []).scorer() for source in sources}
    return CrossValidation(results, False, no_tags, no_tags, no_tags, cells, scorers, shares, lambda _: [])


def _scores_at(
    parts: list[WeighedFold], table: PhotoTable, results: list[AttributeResult], seeds: np.ndarray
) -> ScoresAt:
    """Return a function from a share of unseen pairs to the folds' scores, or to a sample of very many."""
    all_scores = sum(len(part.fold.rows) * space.size for part in parts for space in part.fold.spaces)
    step = math.ceil(all_scores / MOST_SCORES_A_PASS)
    if step > 1:
        parts = [part._replace(fold=part.fold.only(seeds // 10**7 % step == 0)) for part in parts]

    def scores_at(share: float | None) -> Iterator[HeldOutScores]:
        return held_out_scores(parts, table, [result.operating_points.at(share) for result in results])

    return scores_at


def _enough_photos(table: PhotoTable) -> int:
    labels = sum(len(view.states) + len(view.objects) for view in table.views)
    pairs = sum(len(view.states) * len(view.objects) for view in table.views)
    return min(ENOUGH_PHOTOS, MOST_LABEL_SCORES // labels, MOST_PAIR_SCORES // pairs)


def _trained_folds(
    datasets: Sequence[Dataset],
    runs: list[CheckpointMetadata],
    sources: list[ValueData],
    masks: list[np.ndarray],
    seeds: np.ndarray,
    most: int,
) -> Iterator[Fold]:
    """Train without each mask's rows in turn, and keep the models' evidence on about `most` of those rows."""
    source = datasets[0].source(model_entry(MODEL))
    with progress_bar("cross-validate", len(masks) * len(runs), "model") as bar:
        for is_held in masks:
            last_seed = np.sort(seeds[is_held])[:most][-1]
            fold = Fold(np.flatnonzero(is_held & (seeds <= last_seed)), [], [], {})
            for values in sources:
                fold.values[values.place] = values.experts(~is_held).evidence(values.embeddings(fold.rows))
            for data, run in zip(datasets, runs, strict=True):
                rest = data.manifest.training_on(~is_held)
                model = train_experts(data, run, source, rest)
                fold.evidence.append(HeldOut.of(model, source, rest, fold.rows))
                fold.spaces.append(PairSpace.of(rest))
                model.free_experts()
                bar.update()
            yield fold


def _evidence(folds: list[Fold], attribute: int, is_used: np.ndarray) -> Iterator[HeldOut]:
    """Yield each fold's evidence on at most `MOST_IMAGES` of the used rows, of those whose labels it has learnt."""
    for fold in folds:
        places = np.flatnonzero(is_used[fold.rows] & fold.evidence[attribute].shows_known)
        if len(places):
            yield fold.evidence[attribute].only(places[:: math.ceil(len(places) / MOST_IMAGES)])
