"""Train Facet on all labelled photos, measured by cross-validation. It is the model of `fit` and of `czsl.train`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.core.errors import counted, some_of
from pipeline.core.wording import option
from pipeline.data.listing import Listing
from pipeline.data.photo_table import PhotoTable
from pipeline.evaluation.review.accuracy import Review
from pipeline.runtime.saved_model import SavedModel
from pipeline.training.dataset import Dataset
from pipeline.training.open_world import refit
from pipeline.training.shots import lookalikes_in
from pipeline.training.tagging.cross_validation import RESTOCKING, CrossValidation, cross_validate
from pipeline.training.tagging.exporting import MeasuredModel, finished_model
from pipeline.training.tagging.familiarity import familiarity_of
from pipeline.training.tagging.promises import fit_thresholds, publishing_sentences
from pipeline.training.tagging.with_adapters import cross_validate_adapters
from pipeline.training.tagging.with_unlabelled import Photos, cross_validate_unlabelled


def fit_facet(
    listing: Listing,
    table: PhotoTable,
    datasets: Sequence[Dataset],
    seed: int,
    adapters: bool = False,
    unlabelled: Photos | None = None,
) -> tuple[SavedModel, Review]:
    """Return the model and its review. `table` has the listing's photos, all in train, and `datasets` are its views.

    With `adapters` the backbone is tuned too, and `unlabelled` photos are used too, in each case only if that helps.
    """
    lookalikes, notes = lookalikes_in(listing, datasets[0])
    groups = lookalikes.groups
    is_test = np.array([photo.split == "test" for photo in listing.photos])
    if adapters:
        datasets, result, note = cross_validate_adapters(table, datasets, groups, seed, is_test)
        notes.append(note)
    elif unlabelled:
        datasets, result, note = cross_validate_unlabelled(table, datasets, groups, seed, is_test, unlabelled)
        notes.append(note)
    else:
        result = cross_validate(table, datasets, groups, seed, is_test)
    unit = "product" if any(photo.group for photo in table.photos) else "photo"
    method = f"Each {unit} was tagged by a model that had seen neither it nor its copies."
    if result.tested:
        photos = counted(int(is_test.sum()), "photo")
        method = f"The figures are for your test split of {photos}, tagged by a model that had not seen it."
    notes += _notes_on_measuring(result, np.array(groups), is_test)
    notes.append(f"The saved model was then trained on all {counted(len(table.photos), 'labelled photo')}.")
    thresholds, tallies = fit_thresholds(result.scores_at, table, groups, result.shares)
    notes += [*_notes_on_absences(table), *publishing_sentences(table, tallies, unit)]
    checked = frozenset(photo.sha256 for photo in table.photos if photo.image in listing.checked)
    review = Review(table, groups, result.measured, result.tags, method, notes, checked, unit, lookalikes, result.cells)
    review = replace(review, notes=_restocking_advice(review, replace(review, measured=result.restocking)) + notes)
    models = []
    for data, (metadata, operating_points, metrics) in zip(datasets, result.attributes, strict=True):
        trained = refit(data, replace(metadata, best_round=metadata.schedule["epochs"]))
        models.append(MeasuredModel(trained, operating_points, metrics))
    model = finished_model(table.schema, models, datasets[0], familiarity_of(datasets[0], groups))
    summary = "\n".join(review.summary())
    return replace(model, summary=summary, thresholds=thresholds, value_scorers=result.value_scorers), review


def _notes_on_absences(table: PhotoTable) -> list[str]:
    return [
        f"'{attribute.name}' stays empty for {some_of(attribute.absent_for)}, where it is always blank. To have it "
        "tagged there, fill in one cell."
        for attribute in table.schema.states
        if attribute.absent_for
    ]


def _notes_on_measuring(result: CrossValidation, groups: np.ndarray, is_test: np.ndarray) -> list[str]:
    """Return a note on the groups that were not measured, and one on test photos that flatter the figures."""
    left_out = len(set(groups[is_test] if result.tested else groups)) - len(set(groups[result.measured.rows]))
    leaks = np.isin(groups[is_test], groups[~is_test]).sum() if result.tested else 0
    notes = []
    if left_out and result.tested:
        notes.append(f"Not measured, for being more than is needed or having a label of their own: {left_out:,}.")
    elif left_out:
        notes.append(f"Not measured, for lying in no fold or having a label that no other has: {left_out:,}.")
    if leaks:
        notes.append(
            f"Test photos with their product or a near copy outside the test split: {leaks:,}. They flatter the "
            f"figures. With {option('split-column', 'none')}, all are measured on folds that keep them together."
        )
    return notes


def _restocking_advice(usual: Review, restocking: Review) -> list[str]:
    before, after = (review.accuracy(review.learnt, new=False) for review in (usual, restocking))
    if not (before and after and after.share > before.high):
        return []
    return [
        f"If few new photos will show new combinations, give predict {option('unseen-share')} {RESTOCKING}. The whole "
        f"tag is then right on {after} of known ones."
    ]
