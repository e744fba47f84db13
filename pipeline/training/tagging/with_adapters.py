"""Adapters for `fit`: tuned on most products, measured on the others, and kept only if they do better there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.core.errors import counted
from pipeline.data.manifest import Pictures
from pipeline.data.photo_table import PhotoTable
from pipeline.encoders.features.kept import cached_spec
from pipeline.encoders.features.token_store import TokenStore
from pipeline.encoders.loading import pretrained_encoder
from pipeline.encoders.tokens import first_tuned_level
from pipeline.evaluation.review.accuracy import LEAST_PRODUCTS
from pipeline.training.adapters.tuned_dataset import adapters_for, tuned_dataset
from pipeline.training.dataset import Dataset
from pipeline.training.folds import fold_seeds, product_folds
from pipeline.training.params import DatasetParams
from pipeline.training.tagging.cross_validation import CrossValidation, cross_validate

# One in this many products is kept from the adapters, and so are some whole pairs.
HELD_OUT_PARTS = 4


class ChosenBackbone(NamedTuple):
    """The datasets of the tuned or of the frozen backbone, Facet's figures on it, and a sentence on the choice."""

    datasets: Sequence[Dataset]
    result: CrossValidation
    note: str


def cache_tokens(pictures: Pictures, params: DatasetParams, base: Path, cache: Path, device: str) -> None:
    """Cache the tokens that the adapters will read. That pass gives the features too, so it comes before extraction."""
    spec = cached_spec(params.extract, base, cache, device)
    if level := first_tuned_level(spec, params.adapters.blocks, device):
        TokenStore(cache, spec, level).fill(pictures, partial(pretrained_encoder, base=base), device)


def cross_validate_adapters(
    table: PhotoTable, frozen: Sequence[Dataset], groups: Sequence[str], seed: int, is_test: np.ndarray
) -> ChosenBackbone:
    """Tune adapters without one fold and the test split, and measure Facet on those alone.

    The test split has no say in whether the adapters are kept. If they are not, the result is that of a frozen `fit`.
    """

    def without_adapters(reason: str) -> ChosenBackbone:
        result = cross_validate(table, frozen, groups, seed, is_test)
        return ChosenBackbone(frozen, result, f"The model has no adapters, because {reason}.")

    in_test = is_test if not is_test.all() else np.zeros_like(is_test)
    is_held = next(product_folds(table.views, fold_seeds(groups), HELD_OUT_PARTS), in_test) | in_test
    if is_held.all() or len(set(np.array(groups)[is_held & ~in_test])) < LEAST_PRODUCTS:
        return without_adapters("there are too few photos to tell whether they help")
    adapters = adapters_for(frozen[0], [view.training_on(~is_held) for view in table.views], seed)
    first = tuned_dataset(frozen[0], adapters)
    tuned = [replace(data, features=first.features, adapters=adapters) for data in frozen]
    results = [cross_validate(table, datasets, groups, seed, is_test, is_held) for datasets in (frozen, tuned)]
    before, after = (_is_right(result, in_test) for result in results)
    if not len(before):
        return without_adapters("there are too few photos to tell whether they help")
    change = (
        f"the whole tag was right on {after.mean():.1%} of held-out photos with them and {before.mean():.1%} without"
    )
    if not is_clear_gain(before, after):
        return without_adapters(f"they did not clearly help: {change}")
    photos = counted(int((~is_held).sum()), "photo")
    note = f"Adapters were tuned on {photos}, and every figure comes from the others. They are kept: {change}."
    return ChosenBackbone(tuned, results[1], note)


def is_clear_gain(before: np.ndarray, after: np.ndarray) -> bool:
    """Return whether the same cases are right more often afterwards, by more than the difference's standard error."""
    differences = after.astype(float) - before
    return bool(differences.mean() > differences.std() / np.sqrt(len(differences)))


def _is_right(result: CrossValidation, in_test: np.ndarray) -> np.ndarray:
    """Return whether the whole tag is right, for each held-out product outside the test split, in the table's order."""
    tags = result.tags.only(result.tags.is_learnt & ~in_test[result.tags.rows]).once_each()
    return tags.is_wrong.sum(axis=1) == 0
