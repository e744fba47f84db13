"""From labelled photos to a tagger in one process: what the stages do, without their files."""

import functools
import logging
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from pipeline.datasets.manifest import Manifest
from pipeline.encoders.cost import announce
from pipeline.encoders.loading import feature_spec, find_architecture
from pipeline.encoders.registry import family_of
from pipeline.errors import CzslError, some_of
from pipeline.evaluation.evaluator import Evaluator
from pipeline.features.extraction import extract_features
from pipeline.features.store import FeatureStore, store_name
from pipeline.labels.prompts import count_prompts
from pipeline.labels.vectors import embed_labels
from pipeline.models.registry import model_entry
from pipeline.settings.base import parse
from pipeline.settings.data import Columns, for_photos
from pipeline.settings.params import CACHED, ORIGIN, DatasetParams, Params
from pipeline.sources.assemble import Placement, assemble, check_images
from pipeline.sources.layouts import read_frame, read_layout
from pipeline.sources.names import Names, add_names, read_names
from pipeline.storage.code import code_digests
from pipeline.tagging.export import Export
from pipeline.tagging.tagger import Tagger
from pipeline.training import open_world
from pipeline.training.dataset import Dataset
from pipeline.training.search import SEARCH_SEED, best_settings, search

log = logging.getLogger(__name__)


def train_tagger(
    data: Any,
    model: str,
    mode: str,
    seed: int,
    refit: bool,
    device: str,
    cache: Any,
    skip_bad: bool,
    names: tuple[Names | None, Names | None],
    given: dict[str, Any],
) -> Tagger:
    """See `czsl.train`. Training seeds torch's generator, so the caller's is put back afterwards."""
    named = {key.removesuffix("_column"): given.pop(key) for key in list(given) if key.endswith("_column")}
    try:
        columns, params = parse(Columns, named, ORIGIN), parse(DatasetParams, for_photos(given), ORIGIN)
        parse(Params, {"modes": [mode], "seeds": [seed], "device": device}, ORIGIN)
        for name in (model, *params.train.models):
            params.open_world(name, model_entry(name))
        model_entry(model).reads_text(find_architecture(params.extract.backbone, Path.cwd())[0])
        more = [read_names(x, kind) if x else [] for x, kind in zip(names, ("state", "object"), strict=True)]
        with tempfile.TemporaryDirectory() as name, torch.random.fork_rng(devices=[]):
            folder, base = Path(name), Path.cwd()
            kept = Path(cache).expanduser().absolute() if cache else folder
            manifest = read_photos(data, columns, params, skip_bad, more, folder, kept)
            prompts = count_prompts(manifest.states, manifest.objects, params.embed)
            announce(params.extract, base, "python", len(manifest.rows), prompts)
            dataset = with_features(manifest, params, base, folder, kept, device)
            return Tagger(_exported(dataset, model, mode, seed, refit), folder, device)
    except CzslError as error:  # its remedy is worded for a workspace
        message = re.sub(r"--([\w-]+-column)", lambda flag: flag[1].replace("-", "_"), str(error))
        raise type(error)(message.replace(ORIGIN, "czsl.train's arguments")) from error


def with_features(
    manifest: Manifest, params: DatasetParams, base: Path, folder: Path, kept: Path, device: str
) -> Dataset:
    """The feature cache is written in `folder`. What may save work another time is `kept`."""
    spec = feature_spec(params.extract, base, device)
    code = code_digests([extract_features.__module__, family_of(spec.backbone).module])
    store = FeatureStore(kept / "features" / store_name(spec, code))
    extract_features(manifest, spec, store, folder / "features.h5", base, device)
    labels = manifest.states, manifest.objects, params.embed, base, params.extract, kept / "prompts", device
    vectors = functools.cache(lambda: embed_labels(*labels))
    return Dataset(manifest, folder / "features.h5", params, vectors, base, kept, device)


def read_photos(
    data: Any,
    columns: Columns,
    params: DatasetParams,
    skip_bad: bool,
    names: Sequence[list[str]],
    folder: Path,
    kept: Path,
) -> Manifest:
    """`names` are further states and further objects."""
    if isinstance(data, str | os.PathLike):
        listing = read_layout(Path(os.path.normpath(Path(data).expanduser().absolute())), columns, folder / "images")
    elif hasattr(data, "itertuples"):
        listing = read_frame(data, columns)
    else:
        raise CzslError(
            f"A {type(data).__name__} cannot be trained on. Give a table's or a folder's path, or a DataFrame."
        )
    remedy = "Mend or remove them, or pass skip_bad_images=True."
    check_images(listing, kept / "inventory" / "train.json", None if skip_bad else 0, remedy)
    add_names(listing, *names)
    manifest, audit = assemble(listing, Placement(folder, folder), params.episodes, params.download.splits)
    for title, items in (finding for finding in audit.findings if "episod" not in finding.title):
        log.warning("%s (%d): %s", title, len(items), some_of(items, 3))
    if reason := manifest.why_no_open_world:
        raise CzslError(f"{listing.origin} is too small to train on. {reason} Add photos.")
    return manifest


def _exported(data: Dataset, model: str, mode: str, seed: int, refit: bool) -> Export:
    train, warm = functools.partial(open_world.train_open_world, data, model), data.params.end_to_end.warm_start
    candidates = data.params.open_world_search(model_entry(model))
    best = best_settings(search(model, candidates, lambda changes: train(CACHED, SEARCH_SEED, changes).metadata.merit))
    start = train(CACHED, seed, best) if mode != CACHED and warm else None
    trained = train(mode, seed, best, start)
    evaluator = Evaluator(data.manifest, trained.score(data))
    if refit:
        trained = open_world.refit(data, trained.metadata, start and open_world.refit(data, start.metadata))
    return Export.of(trained, data, evaluator, refit)
