"""The HDF5 feature cache: one row per manifest row."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import h5py
import numpy as np

from pipeline.datasets.manifest import Manifest
from pipeline.errors import CzslError
from pipeline.storage.atomic import atomic_file
from pipeline.storage.digests import value_digest
from pipeline.storage.formats import VERSION_KEY, Format
from pipeline.storage.shielded import ShieldedFile

CACHE = Format("feature cache", 1, "Run `czsl-stage extract`, or `dvc repro`, to make it again.")
LAST_STAGE = "features"
# The arrays of the cache and their widths, in the order in which the backbone gives them.
STAGES = {"stage1": 64, "stage2": 128, "stage3": 256, LAST_STAGE: 512}
CHUNK_ROWS = 256


@dataclass(frozen=True)
class Recipe:
    """Everything but the picture that decides a feature."""

    backbone: str
    weights: str
    weights_sha256: str
    resize: int
    crop: int
    precision: str = "float32"

    @property
    def title(self) -> str:
        """The backbone as tables name it: a hub's name, or a file's without its folder."""
        return Path(self.weights).name if Path(self.weights).is_absolute() else self.weights

    @property
    def transform(self) -> str:
        return f"upright RGB, bilinear resize {self.resize}, centre crop {self.crop}, ImageNet normalisation"

    @property
    def digest(self) -> str:
        """The same weights under another name give the same features."""
        return value_digest(CACHE.version, self.backbone, self.weights_sha256, self.transform, self.precision)


def stage_columns(stages: Sequence[str]) -> np.ndarray:
    """Where the named stages lie in the backbone's output."""
    ends = dict(zip(STAGES, np.cumsum(list(STAGES.values())), strict=True))
    return np.concatenate([np.arange(ends[stage] - STAGES[stage], ends[stage]) for stage in stages])


def write_cache(path: Path, manifest: Manifest, recipe: Recipe, blocks: Iterable[np.ndarray]) -> None:
    """`blocks` are the backbone's outputs, (some rows, all stages), in the manifest's order."""
    count = len(manifest.rows)
    with atomic_file(path) as partial, ShieldedFile(partial) as raw, h5py.File(raw, "w") as file:
        file.attrs.update(asdict(recipe), transform=recipe.transform, images_sha256=manifest.images_digest)
        file.attrs[VERSION_KEY] = CACHE.version
        file.create_dataset("images", data=[row.image for row in manifest.rows], dtype=h5py.string_dtype())
        for stage, width in STAGES.items():
            file.create_dataset(stage, (count, width), "f4", chunks=(min(CHUNK_ROWS, count), width), fletcher32=True)
        start = 0
        for block in blocks:
            for stage in STAGES:
                file[stage][start : start + len(block)] = block[:, stage_columns([stage])]
            start += len(block)
            raw.raise_failure()
        if start != count:
            raise ValueError(f"{start} rows of features for {count} images")


@dataclass(frozen=True)
class FeatureCache:
    path: Path
    recipe: Recipe

    def read(self, stages: Sequence[str] = (LAST_STAGE,)) -> np.ndarray:
        """The named stages side by side. (images, their widths)."""
        with CACHE.reading(self.path, RuntimeError), h5py.File(self.path, "r", locking=False) as file:
            return np.concatenate([file[stage][:] for stage in stages], axis=1)


def open_cache(path: Path, manifest: Manifest) -> FeatureCache:
    """Open the cache, which must have been made from the manifest's pictures."""
    with CACHE.reading(path, RuntimeError), h5py.File(path, "r", locking=False) as file:
        CACHE.check_version(path, file.attrs.get(VERSION_KEY))
        recipe = Recipe(**{field.name: np.asarray(file.attrs[field.name]).item() for field in fields(Recipe)})
        if file.attrs["images_sha256"] != manifest.images_digest:
            raise CzslError(f"{path} was made from other images than the dataset now has. {CACHE.remedy}")
    return FeatureCache(path, recipe)
