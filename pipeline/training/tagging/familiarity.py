"""Learn what is familiar from the embeddings of a model's training photos."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from pipeline.data.manifest import Manifest
from pipeline.encoders.features.cache import BLOCK_ROWS, open_cache
from pipeline.encoders.features.networks import torch_extractor
from pipeline.evaluation.unseen_share import expected_unseen_share
from pipeline.models.privacy import PHOTOS_PER_MEAN, learnable_axes
from pipeline.runtime.familiarity import Familiarity, unit_rows
from pipeline.runtime.spec import LAST_STAGE
from pipeline.runtime.stream import refuse
from pipeline.training.building import TrainedModel
from pipeline.training.dataset import Dataset
from pipeline.training.folds import fold_count, fold_seeds, product_folds

LEAST_PHOTOS, MOST_PHOTOS = 8, 8192
# A fine-tuned backbone must encode its photos again, so it takes fewer.
MOST_ENCODED = 1024
# It is added to each covariance, in units of its mean variance.
RIDGE = 5.0
# The share of held-out photos, of known and of new pairs, that the threshold marks.
FALSE_ALARMS = 0.04


def familiarity_of(
    data: Dataset, groups: Sequence[str], trained: TrainedModel | None = None, all_splits: bool = False
) -> Familiarity | None:
    """Fit it to a sample of the train split, or of all rows. `groups` name the rows that are held out together."""
    data, manifest = trained.dataset(data) if trained else data, data.manifest
    fine_tuned = trained if trained and trained.metadata.end_to_end else None
    rows = np.arange(len(manifest.rows)) if all_splits else manifest.indices("train")
    rows = _spread_over_objects(manifest, rows, MOST_ENCODED if fine_tuned else MOST_PHOTOS)
    sample = Manifest([manifest.rows[row] for row in rows.tolist()], manifest.folder)
    embeddings = _encoded(sample, fine_tuned, data.device) if fine_tuned else _cached(data, rows)
    return fit_familiarity(embeddings, sample, [groups[row] for row in rows.tolist()])


def _spread_over_objects(manifest: Manifest, rows: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` of the rows, sorted, by taking a random photo of each object in turn."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(manifest.pairs[rows] % len(manifest.objects), kind="stable")]
    objects = manifest.pairs[rows] % len(manifest.objects)
    turns = np.arange(len(rows)) - objects.searchsorted(objects)
    return np.sort(rows[np.argsort(turns, kind="stable")[:count]])


def _cached(data: Dataset, rows: np.ndarray) -> np.ndarray:
    blocks = enumerate(open_cache(data.features, data.manifest).blocks([LAST_STAGE]))
    return np.concatenate([block[rows[rows // BLOCK_ROWS == number] % BLOCK_ROWS] for number, block in blocks])


def _encoded(sample: Manifest, trained: TrainedModel, device: str) -> np.ndarray:
    spec, parts = trained.metadata.recipe, []
    for batch in torch_extractor(trained.model.backbone.network, spec, device).encode(map(sample.path_of, sample.rows)):
        for failure in batch.failures:
            refuse(*failure)
        parts.append(batch.features[:, spec.columns([LAST_STAGE])])
    return np.concatenate(parts)


def fit_familiarity(embeddings: np.ndarray, manifest: Manifest, groups: Sequence[str]) -> Familiarity | None:
    """Fit it to the manifest's embeddings, (rows, width), with its objects as classes. Too few photos give None.

    The threshold comes from the distances of held-out photos, of known and of new pairs.
    """
    objects = len(manifest.objects)
    classes = manifest.pairs % objects if objects > 1 else manifest.pairs
    distances, is_new = [], []
    folds = fold_count(manifest) if len(set(groups)) >= LEAST_PHOTOS else 0
    for is_held in product_folds([manifest], fold_seeds(groups), folds):
        is_asked = is_held & np.isin(classes, classes[~is_held])
        distances += _gaussians(embeddings[~is_held], classes[~is_held]).distances(embeddings[is_asked]).tolist()
        is_new += (~np.isin(manifest.pairs[is_asked], manifest.pairs[~is_held])).tolist()
    if len(distances) < LEAST_PHOTOS:
        return None
    share, new_count = expected_unseen_share(manifest), sum(is_new)
    weights = np.where(is_new, share / max(1, new_count), (1 - share) / max(1, len(is_new) - new_count))
    usual, threshold = np.quantile(distances, [0.5, 1 - FALSE_ALARMS], weights=weights + 1e-12, method="inverted_cdf")
    return replace(_gaussians(embeddings, classes), threshold=np.array(threshold), spread=np.array(threshold - usual))


def _gaussians(embeddings: np.ndarray, classes: np.ndarray) -> Familiarity:
    """Return the two Gaussians, with no threshold yet."""
    values = unit_rows(embeddings)
    centre = values.mean(0)
    values -= centre
    means, sizes = _class_means(values, classes)
    overall = values.T @ values / len(values)
    within = overall - (means.T * sizes / len(values)) @ means
    within, overall = _whitening(within, overall, len(values)), _whitening(overall, overall, len(values))
    return Familiarity(centre, means @ within, within, overall, np.zeros(()), np.zeros(()))


def _class_means(values: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes' means, (classes, width), and their sizes.

    A class with few photos joins the class nearest to it, since its own mean would give its photos away.
    """
    _, class_of, counts = np.unique(classes, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(values[np.argsort(class_of, kind="stable")], counts.cumsum() - counts)
    sizes = counts.astype(np.float32)
    means = (sums / sizes[:, None]).astype(np.float32)
    while len(sizes) > 1 and sizes.min() < PHOTOS_PER_MEAN:
        smallest = sizes.argmin()
        mean, size = means[smallest], sizes[smallest]
        means, sizes = np.delete(means, smallest, axis=0), np.delete(sizes, smallest)
        nearest = np.square(means - mean).sum(1).argmin()
        sizes[nearest] += size
        means[nearest] += (mean - means[nearest]) * size / sizes[nearest]
    return means, sizes


def _whitening(covariance: np.ndarray, overall: np.ndarray, photos: int) -> np.ndarray:
    """Return the matrix that whitens the covariance of so many photos, after a ridge. (width, width).

    Only the leading axes keep their own variance, and the others share their mean, since the exact covariance would
    tell those photos from any other. The ridge has a floor from the `overall` covariance, for classes of copies.
    """

    width = len(covariance)
    learnt = min(width, learnable_axes(photos))
    variances, axes = eigh(covariance, subset_by_index=(width - learnt, width - 1))
    leftover = max(0.0, covariance.trace() - variances.sum()) / max(1, width - learnt)
    ridge = RIDGE * max(covariance.diagonal().mean(), 0.01 * overall.diagonal().mean(), 1e-9)
    scales, other_scale = (variances.clip(min=0) + ridge) ** -0.5, (leftover + ridge) ** -0.5
    return (other_scale * np.eye(width) + (axes * (scales - other_scale)) @ axes.T).astype(np.float32)
