"""A dataset as training and scoring see it: a manifest, its features, and the params that hold for it."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from pipeline.core.devices import choose_device, feature_room_bytes, memory_bytes
from pipeline.data.manifest import Manifest
from pipeline.encoders.adapters import Adapters
from pipeline.encoders.base import Encoder
from pipeline.encoders.features.cache import open_cache
from pipeline.encoders.features.token_store import TokenStore
from pipeline.encoders.labels.prompts import filled, labels_in_words
from pipeline.encoders.labels.vectors import LabelVectors, embed_labels, with_own_tower
from pipeline.encoders.loading import pretrained_encoder, pretrained_text_tower
from pipeline.encoders.tokens import block_count
from pipeline.encoders.weights import find_weights
from pipeline.models.base import LabelEmbeddings, Prompting
from pipeline.models.registry import Entry, EpisodicEntry
from pipeline.runtime.graph import Graph
from pipeline.runtime.spec import INT8, FeatureSpec, short_name
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.image_source import ImageSource
from pipeline.training.params import DatasetParams
from pipeline.training.sources import CachedSource, DiskSource, Source, TokenSource

log = logging.getLogger(__name__)

# The share of the memory that decoded pictures may take.
PICTURES_SHARE = 0.125


@dataclass(frozen=True)
class Dataset:
    """`features` is the file of cached features. `label_vectors` is called only for a model that reads them.

    Relative paths in the params start at `base`. Features beyond `memory_gb` are read from a copy in `scratch`.
    Without `text_vectors`, those of the backbone's text tower are made when they are needed, and kept in `cache`.
    With `adapters`, the features and the encoder are those of the tuned tower. `add_experts` is given each model
    that has been prepared, with this dataset, its source and the fold.
    """

    manifest: Manifest
    features: Path
    params: DatasetParams
    label_vectors: Callable[[], LabelVectors]
    base: Path
    scratch: Path
    cache: Path
    device: str = "auto"
    memory_gb: float | None = None
    text_vectors: Callable[[], LabelVectors] | None = None
    adapters: Adapters | None = None
    add_experts: Callable[[Any, "Dataset", Source, Manifest], None] | None = None

    @property
    def tuned_folder(self) -> Path:
        """Where adapters and their features are kept. They serve these labels alone, and so stay out of the cache."""
        return self.scratch / "tuned"

    @property
    def stores(self) -> Path:
        """The folder that holds the feature stores of this dataset's backbone."""
        return self.tuned_folder if self.adapters else self.cache

    @property
    def spec(self) -> FeatureSpec:
        return open_cache(self.features, self.manifest).spec

    def source(self, entry: Entry, metadata: CheckpointMetadata | None = None) -> Source:
        """Return pixels if `metadata` is an end-to-end model's, and else the cached arrays that the entry reads."""
        device = choose_device(self.device)
        if metadata and metadata.end_to_end:
            least_area, batch_size = metadata.end_to_end["least_crop_area"], metadata.end_to_end["batch_size"]
            # Episodes show each picture dozens of times, so they keep the decoded ones.
            room = self._room_for_pictures() if isinstance(entry, EpisodicEntry) else 0
            return ImageSource(self.manifest, metadata.recipe, least_area, batch_size, device, room)
        pooled = self._pooled_source(entry, device)
        return (
            TokenSource(self.tokens(block_count(self.spec)), self.manifest, device, pooled) if entry.tokens else pooled
        )

    def tokens(self, level: int) -> TokenStore:
        """Return the store of that level's tokens, once it holds every photo's."""
        store = TokenStore(self.stores, self.spec, level)
        store.fill(self.manifest, self.encoder, self.device)
        return store

    def _pooled_source(self, entry: Entry, device: torch.device) -> Source:
        cache = open_cache(self.features, self.manifest)
        arrays = entry.arrays(cache.spec)
        needed_bytes = torch.float32.itemsize * cache.rows * sum(cache.spec.widths_of(arrays))
        if needed_bytes > feature_room_bytes(device, self.memory_gb):
            log.info("The features are larger than the memory that they may take, and are read from disk.")
            return DiskSource(cache.blocks(arrays), self.scratch, device)
        return CachedSource(cache.read(arrays), device)

    def graph(self, spec: FeatureSpec) -> Graph | None:
        """Return the int8 graph that gave the cached features, if they have this spec and are on this machine."""
        if spec.precision != INT8 or not self.features.exists():
            return None
        cache = open_cache(self.features)
        return cache.graph() if cache.spec.digest == spec.digest else None

    def encoder(self, spec: FeatureSpec) -> Encoder:
        """Load the encoder, with any adapters. Its weights may lie elsewhere than where the spec was written."""
        name = self.params.extract.weights_name
        is_same_file = short_name(name) == short_name(spec.weights)
        encoder = pretrained_encoder(replace(spec, weights=name) if is_same_file else spec, self.base)
        if self.adapters:
            self.adapters.merge_into(encoder)
        return encoder

    def labels(self, entry: Entry, spec: FeatureSpec | None = None) -> LabelEmbeddings:
        """Return the model's label vectors, or rows of no width if it reads none. `spec` is by default the cache's."""
        vectors, manifest = self._vectors(entry, spec), self.manifest
        if vectors is None:
            return LabelEmbeddings(torch.zeros(len(manifest.states), 0), torch.zeros(len(manifest.objects), 0))
        return LabelEmbeddings(torch.tensor(vectors.state_vectors), torch.tensor(vectors.object_vectors))

    def describe_labels(self, entry: Entry, spec: FeatureSpec | None = None) -> dict[str, object]:
        vectors = self._vectors(entry, spec)
        return vectors.described(self.params.embed) if vectors else {}

    def prompting(self) -> Prompting:
        extract, embed = self.params.extract, self.params.embed

        def load_tower() -> Any:
            return pretrained_text_tower(extract.backbone, find_weights(extract.weights_name, self.base), self.base)

        states, objects = labels_in_words(self.manifest.states, embed), labels_in_words(self.manifest.objects, embed)
        return Prompting(states, objects, partial(filled, embed.prompts[0]), load_tower)

    def _room_for_pictures(self) -> float:
        """Return the bytes that this process may fill with decoded pictures. A machine's processes share the room."""
        room = 1e9 * self.memory_gb if self.memory_gb else PICTURES_SHARE * memory_bytes()
        return room / int(os.environ.get("LOCAL_WORLD_SIZE", "1"))

    def _vectors(self, entry: Entry, spec: FeatureSpec | None) -> LabelVectors | None:
        if entry.text_tower and entry.reads_text((spec or self.spec).backbone):
            return self.text_vectors() if self.text_vectors else self._own_text_vectors
        return self.label_vectors() if entry.label_vectors else None

    @cached_property
    def _own_text_vectors(self) -> LabelVectors:
        states, objects, embed = self.manifest.states, self.manifest.objects, with_own_tower(self.params.embed)
        return embed_labels(states, objects, embed, self.base, self.params.extract, self.cache / "prompts", self.device)
