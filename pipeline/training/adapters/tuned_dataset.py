"""A dataset as a tuned tower sees it. Models train on that as they do on a frozen one."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from filelock import FileLock

from pipeline.core.errors import CzslError
from pipeline.core.parallel import batched
from pipeline.core.storage.arrays import read_arrays, write_arrays
from pipeline.core.storage.code import code_digests
from pipeline.core.storage.digests import value_digest
from pipeline.core.storage.formats import Format
from pipeline.data.manifest import Manifest, Row
from pipeline.encoders.adapters import Adapters
from pipeline.encoders.features.cache import BLOCK_ROWS, open_cache, write_cache
from pipeline.encoders.features.extraction import add_batches
from pipeline.encoders.features.networks import torch_extractor
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.features.token_store import TokenStore
from pipeline.encoders.features.tuned import TokenEncoder
from pipeline.encoders.features.versions import store_folder
from pipeline.encoders.tokens import block_count, first_tuned_level
from pipeline.runtime.extractor import Encoded
from pipeline.runtime.spec import FeatureSpec
from pipeline.runtime.stream import refuse
from pipeline.training.dataset import Dataset

ADAPTERS = Format("file of adapters", 1, "They are tuned again.")


def adapters_for(data: Dataset, views: Sequence[Manifest], seed: int) -> Adapters:
    """Return adapters that were tuned on the train split of the `views`. All models of one seed share them."""
    from pipeline.training.adapters import tuning  # peft takes seconds to import, and no other mode needs it

    level = first_tuned_level(data.spec, data.params.adapters.blocks, data.device)
    inputs = data.spec.digest, [view.open_world_digest for view in views], code_digests([tuning.__name__])
    name = value_digest(data.params.adapters.model_dump(), level, seed, *inputs)[:24]
    path, resume = (data.tuned_folder / f"{name}.{suffix}" for suffix in ("safetensors", "resume"))
    with FileLock(data.scratch / "locks" / f"{name}.lock"):
        with contextlib.suppress(CzslError):
            return Adapters(read_arrays(path, ADAPTERS)[0], level)
        adapters = tuning.tune_adapters(data, views, level, seed, resume)
        write_arrays(path, ADAPTERS, adapters.weights, {"level": level})
        resume.unlink(missing_ok=True)
    return adapters


def tuned_dataset(frozen: Dataset, adapters: Adapters, with_tokens: bool = False) -> Dataset:
    """Return the dataset with the tuned tower's features, which are made unless the scratch folder has them.

    `with_tokens` keeps the last block's tokens too, for a model that reads them.
    """
    manifest, spec = frozen.manifest, adapters.tuned_spec(frozen.spec)
    features = frozen.tuned_folder / f"{value_digest(spec.digest, manifest.images_digest)[:24]}.h5"
    tuned = replace(frozen, features=features, adapters=adapters)
    with FileLock(frozen.scratch / "locks" / f"{features.stem}.lock"):
        if with_tokens:
            tokens = TokenStore(tuned.stores, spec, block_count(spec))
            tokens.require_room(manifest)
            _fill(tokens, tokens.spec, frozen, tuned)
        with contextlib.suppress(CzslError):
            open_cache(features, manifest)
            return tuned
        store = FeatureStore(store_folder(tuned.stores, spec))
        _fill(store, spec, frozen, tuned)
        write_cache(features, manifest, spec, map(store.get, batched((x.sha256 for x in manifest.rows), BLOCK_ROWS)))
    return tuned


def _fill(store: FeatureStore, spec: FeatureSpec, frozen: Dataset, tuned: Dataset) -> None:
    rows = list(store.lacking(frozen.manifest.rows))
    if rows:
        add_batches(store, _encoded(rows, spec, frozen, tuned), len(rows))


def _encoded(rows: list[Row], spec: FeatureSpec, frozen: Dataset, tuned: Dataset) -> Iterator[Encoded]:
    """Yield the rows' features under the tuned tower, from cached tokens unless all its blocks were tuned."""
    assert tuned.adapters is not None
    tower, level, manifest = tuned.encoder(spec), tuned.adapters.level, frozen.manifest
    if level:
        encoder = TokenEncoder(tower, spec, level, frozen.tokens(level), open_cache(frozen.features), frozen.device)
        yield from encoder.encode(manifest, {row.sha256 for row in rows})
        return
    for batch in torch_extractor(tower, spec, frozen.device).encode(map(manifest.path_of, rows)):
        for failure in batch.failures:
            refuse(*failure)
        yield batch
