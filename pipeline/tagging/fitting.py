"""Facet from all the labelled photos, measured by cross-validation: `czsl-stage fit`, and `czsl.train` by default."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.errors import counted
from pipeline.features.cache import open_cache
from pipeline.features.shots import SHOT_COLOUR, repeated_shots
from pipeline.review.accuracy import Review
from pipeline.sources.copies import kept_together, swallows_pairs
from pipeline.sources.listing import Listing
from pipeline.tagging.cross_validation import RESTOCKING, ColumnResult, cross_validate
from pipeline.tagging.embeddings import familiarity_of
from pipeline.tagging.export import Export, Sheet
from pipeline.tagging.exporting import unmeasured_export, with_frozen_backbone
from pipeline.training.dataset import Dataset
from pipeline.training.open_world import refit


def fit_facet(listing: Listing, datasets: Sequence[Dataset], seed: int) -> tuple[Export, Review]:
    """`datasets` are the listing's photos under each state column, all in train."""
    together, notes = _kept_together(listing, datasets[0])
    is_test = np.array([row.split == "test" for row in listing.rows])
    result = cross_validate(datasets, together, seed, is_test)
    unit = "product" if any(row.group for row in listing.rows) else "photo"
    method = f"Each {unit} was tagged by a model that had seen neither it nor its copies."
    if result.tested:
        photos = counted(int(is_test.sum()), "photo")
        method = f"The figures are for your test split of {photos}, tagged by a model that had not seen it."
        names = np.array(together)
        if left_out := len(set(names[is_test])) - len(set(names[result.measured.rows])):
            notes.append(f"Not measured, for being more than is needed or having a label of their own: {left_out:,}.")
        if leaks := np.isin(names[is_test], names[~is_test]).sum():
            notes.append(
                f"Test photos with their product or a near copy outside the test split: {leaks:,}. They flatter the "
                "figures. With --split-column none, all are measured on folds that keep them together."
            )
    elif left_out := len(set(together)) - len({together[row] for row in result.measured.rows}):
        notes.append(f"Not measured, for lying in no fold or having a label that no other has: {left_out:,}.")
    notes.append(f"The saved model was then trained on all {counted(len(listing.rows), 'labelled photo')}.")
    checked = frozenset(row.sha256 for row in listing.rows if row.image in listing.checked)
    manifests = [data.manifest for data in datasets]
    review = Review(manifests, listing.columns, together, result.measured, result.tags, method, notes, checked, unit)
    review.notes[:0] = _restocking_advice(review, replace(review, measured=result.restocking))
    first, *others = map(_exported, datasets, result.columns)
    first = replace(with_frozen_backbone(first, datasets[0]), familiarity=familiarity_of(datasets[0], together))
    export = first.joined_by(others, Sheet(listing.columns, listing.image_column, listing.group_column))
    return replace(export, summary="\n".join(review.summary())), review


def _restocking_advice(usual: Review, restocking: Review) -> list[str]:
    before, after = (review.accuracy(review.learnt, new=False) for review in (usual, restocking))
    if not (before and after and after.share > before.high):
        return []
    return [
        f"If few new photos will show new combinations, give predict --unseen-share {RESTOCKING}. The whole tag is "
        f"then right on {after} of known ones."
    ]


def _kept_together(listing: Listing, data: Dataset) -> tuple[list[str], list[str]]:
    """Each row's group of a product, its copies and its repeated shots, and what to say of them."""
    rows, notes = listing.rows, []
    copies = [] if swallows_pairs(rows, listing.copies) else listing.copies
    colours = np.array([list(listing.colours[row.sha256]) for row in rows])
    shots, is_all = repeated_shots(open_cache(data.features), rows, colours, SHOT_COLOUR, copies)
    together = kept_together(rows, [*copies, *shots])
    if copies != listing.copies or not (is_all or listing.group_column):
        notes.append(
            "In many combinations the photos are all much alike, and cannot be held out together. If they show one "
            "product, they flatter the figures: label other products too."
        )
    if joined := len(set(kept_together(rows))) - len(set(together)):
        notes.append(f"Near copies and repeated shots, which were held out with their originals: {joined:,}.")
    return together, notes


def _exported(data: Dataset, result: ColumnResult) -> Export:
    """Without its backbone."""
    export = unmeasured_export(refit(data, replace(result.metadata, best_round=result.metadata.schedule["epochs"])))
    if result.evaluation is not None:
        export = replace(export, curve=result.evaluation.exact_curve(), metrics={"test": result.evaluation.metrics()})
    return replace(export, refitted=True, outcomes=result.outcomes, unseen_share=result.unseen_share)
