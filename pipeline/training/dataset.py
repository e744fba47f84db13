"""A dataset as training and scoring see it: a manifest, its features, and the params that hold for it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from pipeline.datasets.manifest import Manifest
from pipeline.devices import choose_device, room_on
from pipeline.encoders.base import Encoder
from pipeline.encoders.loading import pretrained_encoder
from pipeline.features.cache import open_cache
from pipeline.features.spec import FeatureSpec, short_name
from pipeline.labels.vectors import LabelVectors
from pipeline.models.base import LabelEmbeddings
from pipeline.models.registry import Entry
from pipeline.settings.params import DatasetParams
from pipeline.storage.digests import value_digest
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.image_source import ImageSource
from pipeline.training.sources import CachedSource, DiskSource, Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """`features` is the cache. `label_vectors` is called only for a model that reads them.

    Relative paths in the params start at `base`. Features beyond `memory_gb` are read from a copy in `scratch`.
    """

    manifest: Manifest
    features: Path
    params: DatasetParams
    label_vectors: Callable[[], LabelVectors]
    base: Path
    scratch: Path
    device: str = "auto"
    memory_gb: float | None = None

    @property
    def spec(self) -> FeatureSpec:
        return open_cache(self.features, self.manifest).spec

    def source(self, entry: Entry, metadata: CheckpointMetadata | None = None) -> Source:
        """Pixels if `metadata` is an end-to-end model's, and else the cached arrays that the entry reads."""
        device = choose_device(self.device)
        if metadata and (tuning := metadata.end_to_end):
            sides = metadata.recipe.resize, metadata.recipe.crop
            return ImageSource(self.manifest, *sides, tuning["least_crop_area"], tuning["batch_size"], device)
        cache, room = open_cache(self.features, self.manifest), 1e9 * (self.memory_gb or 0) or room_on(device)
        if 4 * cache.rows * sum(cache.spec.widths_of(entry.stages)) > room:
            log.info("The features are larger than the memory that they may take, and are read from disk.")
            return DiskSource(cache.blocks(entry.stages), self.scratch, device)
        return CachedSource(cache.read(entry.stages), device)

    def encoder(self, spec: FeatureSpec) -> Encoder:
        """The pretrained encoder. Its weights may lie elsewhere than on the machine that wrote the spec."""
        name = self.params.extract.weights_name
        moved = short_name(name) == short_name(spec.weights)
        return pretrained_encoder(replace(spec, weights=name) if moved else spec, self.base)

    def labels(self, entry: Entry) -> LabelEmbeddings:
        """A model that reads no label vectors gets rows of no width, which still give the number of labels."""
        if not entry.label_vectors:
            return LabelEmbeddings(
                torch.zeros(len(self.manifest.states), 0), torch.zeros(len(self.manifest.objects), 0)
            )
        vectors = self.label_vectors()
        return LabelEmbeddings(torch.tensor(vectors.state_vectors), torch.tensor(vectors.object_vectors))

    def describe_labels(self, entry: Entry) -> dict[str, object]:
        """What a checkpoint records of the vectors that it was trained with."""
        if not entry.label_vectors:
            return {}
        vectors = torch.cat(self.labels(entry))
        digest = value_digest(vectors.numpy().tobytes().hex())
        return {"width": vectors.shape[1], "sha256": digest, "embed": self.params.embed.model_dump()}
