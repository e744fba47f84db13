"""The embeddings of a model's training photos, from which it learns what is familiar."""

from collections.abc import Sequence

import numpy as np

from pipeline.datasets.manifest import Manifest
from pipeline.features.cache import BLOCK_ROWS, open_cache
from pipeline.features.extractor import FeatureExtractor
from pipeline.features.spec import LAST_STAGE
from pipeline.tagging.familiarity import Familiarity
from pipeline.tagging.stream import refuse
from pipeline.training.building import TrainedModel
from pipeline.training.dataset import Dataset

MOST_PHOTOS = 8192
# A fine-tuned backbone must encode its photos again.
MOST_ENCODED = 1024


def familiarity_of(
    data: Dataset, together: Sequence[str], trained: TrainedModel | None = None, all_splits: bool = False
) -> Familiarity | None:
    """From a sample of the train split that spreads over the objects. `together` is as for `product_folds`."""
    manifest, is_tuned = data.manifest, trained is not None and trained.metadata.end_to_end is not None
    rows = np.arange(len(manifest.rows)) if all_splits else manifest.indices("train")
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(manifest.pairs[rows] % len(manifest.objects), kind="stable")]
    objects = manifest.pairs[rows] % len(manifest.objects)
    places = np.arange(len(rows)) - objects.searchsorted(objects)
    rows = np.sort(rows[np.argsort(places, kind="stable")[: MOST_ENCODED if is_tuned else MOST_PHOTOS]])
    sample = Manifest([manifest.rows[row] for row in rows.tolist()], manifest.folder)
    if trained and is_tuned:
        spec, parts = trained.metadata.recipe, []
        for batch in FeatureExtractor(trained.model.backbone.network, spec, data.device).encode(
            map(sample.path_of, sample.rows)
        ):
            for failure in batch.failures:
                refuse(*failure)
            parts.append(batch.features[:, spec.columns([LAST_STAGE])])
    else:
        blocks = enumerate(open_cache(data.features, manifest).blocks([LAST_STAGE]))
        parts = [block[rows[rows // BLOCK_ROWS == number] % BLOCK_ROWS] for number, block in blocks]
    return Familiarity.fit(np.concatenate(parts), sample, [together[row] for row in rows.tolist()])
