"""Give a model that was trained on splits what `fit` takes from its table and its folds: absences and thresholds."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.core.schema import Schema
from pipeline.data.absences import objects_without
from pipeline.data.manifest import Manifest
from pipeline.data.photo_table import PhotoTable
from pipeline.data.splits.copies import group_names
from pipeline.evaluation.scores import finite
from pipeline.evaluation.top_pairs import row_blocks
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.thresholds import Thresholds
from pipeline.training.dataset import Dataset
from pipeline.training.folds import fold_seeds
from pipeline.training.tagging.fold_scores import SCORES_AT_ONCE, HeldOutScores
from pipeline.training.tagging.head_network import TorchHead
from pipeline.training.tagging.promises import fit_thresholds
from pipeline.training.tagging.value_experts import features_of

# The thresholds come from about this many validation photos at most, and this many photos × pairs.
MOST_PHOTOS, MOST_SCORES = 5000, 2 * 10**7


def completed_from_splits(model: SavedModel, datasets: Sequence[Dataset], was_refitted: bool) -> SavedModel:
    """Return the model with the attributes that objects lack and, if validation can tell, with thresholds.

    `datasets` are those of its heads. Validation cannot tell for a model that has since been trained on it, nor for a
    tuned backbone, whose features are not at hand.
    """
    table = _table_of(model.schema, [data.manifest for data in datasets])
    if table is None:
        return model
    model = replace(model, schema=table.schema)
    if not (was_refitted or model.is_fine_tuned):
        with contextlib.suppress(CzslError, OSError):  # a workspace's model tags even if its features are gone or stale
            return replace(model, thresholds=_thresholds(model, table, datasets))
    return model


def _thresholds(model: SavedModel, table: PhotoTable, datasets: Sequence[Dataset]) -> Thresholds | None:
    groups = group_names(datasets[0].manifest.rows)
    rows, seeds = _validation_rows(datasets), fold_seeds(groups)
    if not len(rows) or datasets[0].spec.digest != model.spec.digest:
        return None
    most = max(1, min(MOST_PHOTOS, MOST_SCORES // sum(space.size for space in model.open_world)))
    rows = rows[seeds[rows] <= np.sort(seeds[rows])[:most][-1]]
    scores = _ValidationScores(model, table, rows, features_of(datasets[0], rows, model.spec.arrays))
    return fit_thresholds(scores.at, table, groups, None)[0]


def _table_of(schema: Schema, views: Sequence[Manifest]) -> PhotoTable | None:
    """Return the table whose views these are, or None if they have changed since the model was trained."""
    for attribute, view in zip(schema.states, views, strict=True):
        has_its_labels = (view.states, view.objects) == (attribute.labels, schema.object.labels)
        if not has_its_labels or view.images_digest != views[0].images_digest:
            return None
    first = PhotoTable.of_manifest(views[0])
    photos = [
        photo._replace(labels=(*(row.state for row in rows), photo.object))
        for photo, *rows in zip(first.photos, *(view.rows for view in views), strict=True)
    ]
    states = [replace(own, absent_for=objects_without(photos, place)) for place, own in enumerate(schema.states)]
    return replace(first, schema=replace(schema, attributes=[*states, schema.object]), photos=photos)


def _validation_rows(datasets: Sequence[Dataset]) -> np.ndarray:
    """Return the first dataset's val split, without what another head trained on. Each draws its own splits."""
    trained_on = np.concatenate([data.manifest.indices("train") for data in datasets])
    return np.setdiff1d(datasets[0].manifest.indices("val"), trained_on)


class _ValidationScores:
    """Runs the heads once on the `features` of the table's `rows`, in blocks of whole products."""

    def __init__(self, model: SavedModel, table: PhotoTable, rows: np.ndarray, features: np.ndarray) -> None:
        networks, product_of = (
            [TorchHead(head.card, head.weights) for head in model.heads],
            table.first_of_product[rows],
        )
        products, self._model, self._blocks = np.unique(product_of), model, []
        for block in row_blocks(len(products), sum(space.size for space in model.open_world), SCORES_AT_ONCE):
            photos = np.isin(product_of, products[block])
            outputs = [list(map(finite, network.run(features[photos]))) for network in networks]
            self._blocks.append((rows[photos], features[photos], outputs))

    def at(self, unseen_share: float | None) -> Iterator[HeldOutScores]:
        spaces = self._model.default_spaces
        for rows, features, outputs in self._blocks:
            probabilities, _, values = self._model.probabilities(features, outputs, spaces, unseen_share)
            yield HeldOutScores(rows, probabilities, values, spaces)
