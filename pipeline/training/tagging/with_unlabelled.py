"""Unlabelled photos for `fit`: they teach Facet one more expert, which is kept only if held-out labels do better."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.core.errors import CzslError, counted
from pipeline.core.progress import progress_bar
from pipeline.core.schema import BLANK
from pipeline.core.wording import option
from pipeline.data.images.decoding import InMemory
from pipeline.data.manifest import Manifest
from pipeline.data.photo_table import PhotoTable
from pipeline.encoders.features.cached_extractor import CachedExtractor, hash_if_readable
from pipeline.encoders.features.extraction import spec_extractor
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.features.versions import store_folder
from pipeline.evaluation.review.accuracy import LEAST_PRODUCTS
from pipeline.models.probe.axes import Axes
from pipeline.models.probe.experts import Examples, Experts
from pipeline.models.probe.prior import Prior
from pipeline.models.probe.stacking import FROM_NAMES, Probe
from pipeline.models.registry import model_entry
from pipeline.runtime.familiarity import unit_rows
from pipeline.runtime.spec import LAST_STAGE
from pipeline.runtime.stream import Images, each_image
from pipeline.training.dataset import Dataset
from pipeline.training.sources import Source, scoring_inputs
from pipeline.training.tagging.cross_validation import MODEL, CrossValidation, cross_validate
from pipeline.training.tagging.with_adapters import ChosenBackbone

log = logging.getLogger(__name__)

# More photos than these add little, so only a sample is encoded.
MOST_PHOTOS = 3000
# With this many labelled photos, the new expert and Facet's own start with equal shares.
PHOTOS_FOR_EQUAL_SHARES = 200
Photos = list[Path | InMemory]


def find_unlabelled(photos: Images) -> Photos:
    """Return the photos that were given, with those in folders, and raise if there is none."""
    found = list(each_image(photos))
    missing = [photo for photo in found if isinstance(photo, Path) and not photo.exists()]
    if missing or not found:
        cause = f"{missing[0]} does not exist" if missing else "it holds no photo"
        raise CzslError(f"{option('unlabelled')} cannot be used: {cause}. Check the path, or leave it out.")
    return found


def cross_validate_unlabelled(
    table: PhotoTable, plain: Sequence[Dataset], groups: Sequence[str], seed: int, is_test: np.ndarray, photos: Photos
) -> ChosenBackbone:
    """Measure Facet with and without the unlabelled photos, and keep the better. The test split has no say."""
    without = cross_validate(table, plain, groups, seed, is_test)
    before = _is_right(without, is_test)

    def unused(reason: str) -> ChosenBackbone:
        return ChosenBackbone(plain, without, f"The unlabelled photos were not used, because {reason}.")

    if len(before) < LEAST_PRODUCTS:
        return unused("there are too few labels to tell whether they help")
    features = _features(photos, plain[0], {photo.sha256 for photo in table.photos})
    if not len(features):
        return unused("each of them is labelled too, or cannot be read")
    taught = [replace(data, add_experts=SelfTraining(features)) for data in plain]
    result = cross_validate(table, taught, groups, seed, is_test)
    after = _is_right(result, is_test)
    change = f"{after.mean():.1%} of held-out tags were right with them, and {before.mean():.1%} without"
    if after.sum() <= before.sum():
        return unused(f"they did not help: {change}")
    return ChosenBackbone(
        taught, result, f"The model learnt from {counted(len(features), 'unlabelled photo')}: {change}."
    )


def _is_right(result: CrossValidation, is_test: np.ndarray) -> np.ndarray:
    """Return whether the whole tag is right, for each held-out product outside the test split."""
    tags = result.tags.only(~is_test[result.tags.rows] | (not result.tested)).once_each()
    return tags.is_wrong.sum(axis=1) == 0


def _features(photos: Photos, data: Dataset, labelled: set[str]) -> np.ndarray:
    """Return what Facet reads of a sample of the photos. A labelled photo is left out, since it may be held out."""
    spec, sample, hashes = data.spec, list[Path | InMemory](), set(labelled)
    for photo in random.Random(0).sample(photos, len(photos)):
        content_hash = hash_if_readable(photo)
        if content_hash not in hashes:
            sample.append(photo)
        if content_hash:
            hashes.add(content_hash)
        if len(sample) == MOST_PHOTOS:
            break
    store, columns = FeatureStore(store_folder(data.cache, spec)), spec.columns(model_entry(MODEL).arrays(spec))
    extractor = CachedExtractor(spec_extractor(spec, store, partial(data.encoder, spec), data.device), store, adds=True)
    parts = [np.empty((0, len(columns)), np.float32)]
    with progress_bar("extract", len(sample), "image") as bar:
        for batch in extractor.encode(sample):
            for failure in batch.failures:
                log.warning("The unlabelled photo %s is left out: %s.", *failure)
            parts += [batch.features[:, columns]] if batch.images else []
            bar.update(len(batch.images) + len(batch.failures))
    return np.concatenate(parts)


@dataclass(frozen=True)
class SelfTraining:
    """Gives a prepared Facet the labelling app's probe as an expert. `unlabelled` are features, (photos, width)."""

    unlabelled: np.ndarray

    @torch.no_grad()
    def __call__(self, model: Any, data: Dataset, source: Source, fold: Manifest) -> None:
        rows, spec = fold.indices("train"), data.spec
        sample = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_PHOTOS])
        features = torch.cat([*scoring_inputs(source, sample), torch.from_numpy(self.unlabelled).to(source.device)])
        is_embedding = np.isin(spec.columns(model_entry(MODEL).arrays(spec)), spec.columns([LAST_STAGE]))
        values = model.standardise(features[:, model.columns]).cpu().numpy()
        axes = Axes.of(values[:: 1 + len(values) // 1000], np.flatnonzero(is_embedding[model.columns.cpu().numpy()]))
        embeddings, priors, targets = unit_rows(features.cpu().numpy()[:, is_embedding]), [], []
        labels = zip((fold.states, fold.objects), divmod(fold.pairs[sample], len(fold.objects)), strict=True)
        for (names, indices), vectors in zip(labels, data.labels(model_entry(MODEL)), strict=True):
            is_real, has_text = np.array(names) != BLANK, bool(vectors.shape[1])
            by_name = Prior(vectors.numpy().T).logits(embeddings) if has_text else np.zeros((len(values), len(names)))
            priors.append(by_name.astype(np.float32))
            targets.append(np.zeros_like(priors[-1]))
            targets[-1][np.arange(len(sample)), indices] = is_real[indices]
        experts = Experts.fit(Examples(axes.coordinates(values), priors, targets), axes.variances)
        _, linear, (pairs,) = Probe.of(experts, [FROM_NAMES] * 2)
        slopes = [axes.directions @ own.slopes for own in linear]
        states, objects = (own.offsets - axes.centre @ x for own, x in zip(linear, slopes, strict=True))
        parts = np.hstack(slopes), pairs + states[:, None] + objects
        share = PHOTOS_FOR_EQUAL_SHARES / (PHOTOS_FOR_EQUAL_SHARES + len(rows))
        model.add_discriminant(*(torch.from_numpy(x).to(features) for x in parts), share, FROM_NAMES.prior)
