"""A model from the names of the states and objects alone. Once it is in the cache, making it imports no torch."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.core.errors import CzslError
from pipeline.core.schema import Schema
from pipeline.core.settings.base import Settings, parse
from pipeline.core.settings.data import (
    MULTILINGUAL_TOWER,
    SIGLIP,
    EmbedSettings,
    ExtractSettings,
    TableOptions,
    with_photo_defaults,
)
from pipeline.core.storage.caches import writable_cache
from pipeline.core.storage.code import code_digests
from pipeline.core.storage.digests import value_digest
from pipeline.core.wording import params_origin
from pipeline.data.listing import check_pairs
from pipeline.data.names import Names, read_names
from pipeline.encoders.cost import announce
from pipeline.encoders.features.kept import cached_graph, cached_spec
from pipeline.encoders.features.versions import store_folder
from pipeline.encoders.labels.prompts import count_prompts
from pipeline.encoders.labels.vectors import LabelVectors, embed_labels, with_own_tower
from pipeline.encoders.loading import has_text_tower, pretrained_encoder
from pipeline.runtime.model_files import read_model, write_model
from pipeline.runtime.saved_model import SavedModel
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.params import Params


class NameParams(Settings):
    extract: ExtractSettings = ExtractSettings()
    embed: EmbedSettings = EmbedSettings()


def model_from_names(
    states: Names, objects: Names, device: str, cache: Path, encoding: str | None, sections: dict[str, Any]
) -> SavedModel:
    """Return the zero-shot model of these names. `sections` may hold `extract` and `embed` of params.yaml."""
    params, base = parse(NameParams, with_photo_defaults(sections), params_origin()), Path.cwd()
    parse(TableOptions, {"encoding": encoding}, params_origin())
    parse(Params, {"device": device}, params_origin())
    names = read_names(states, "state", encoding), read_names(objects, "object", encoding)
    check_pairs("The names", *map(len, names))
    if not has_text_tower(params.extract.backbone, base):
        raise CzslError(f"{params.extract.backbone} has no text tower to read names. Use a CLIP, or {SIGLIP}.")
    announce(params.extract, base, prompts=count_prompts(*names, params.embed), needs_text=True)
    with writable_cache(cache) as writable:
        spec = cached_spec(params.extract, base, writable, device)
        vectors = embed_labels(*names, with_own_tower(params.embed), base, params.extract, writable / "prompts", device)
        _require_distinct(vectors)
        metadata = CheckpointMetadata("zero-shot", 0, {}, {}, spec, "", None, *names)
        metadata = replace(metadata, labels=vectors.described(params.embed))
        model = replace(_without_backbone(metadata, vectors, writable / "names"), spec=spec, trace_answer=_trace_answer)
        return with_backbone(model, writable, base)


def with_backbone(model: SavedModel, cache: Path, base: Path) -> SavedModel:
    """Return the model with the pretrained backbone of its spec: the graph in the `cache`, or else its weights."""
    spec = model.spec
    graph = cached_graph(store_folder(cache, spec), spec, lambda: pretrained_encoder(spec, base))
    if graph:
        return replace(model, graph=graph)
    weights = pretrained_encoder(spec, base).state_dict()
    return replace(model, backbone_weights={name: tensor.numpy() for name, tensor in weights.items()})


def _without_backbone(metadata: CheckpointMetadata, vectors: LabelVectors, cache: Path) -> SavedModel:
    """Return the model as the cache has it, or build it and put it there."""
    code = code_digests(["pipeline.training.tagging.exporting", "pipeline.models.zero_shot"])
    folder = cache / value_digest(metadata.as_plain(), code)[:24]
    with contextlib.suppress(CzslError):
        return read_model(folder)
    from pipeline.training.tagging.exporting import untrained_head

    schema = Schema.of_pairs(metadata.states, metadata.objects)
    model = SavedModel(schema, metadata.recipe, [untrained_head(metadata, vectors)])
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(CzslError, OSError):  # the disk is full, or another process is writing the same model
        write_model(model, folder)
    return model


def _trace_answer(model: SavedModel) -> bytes:
    from pipeline.training.tagging.answer_graph import trace_answer

    return trace_answer(model)


def _require_distinct(vectors: LabelVectors) -> None:
    """Raise if two names read the same, since one of them could never be a tag."""
    twins = next(vectors.twins(), None)
    if twins:
        raise CzslError(
            f"{vectors.origin} reads '{twins[0]}' and '{twins[1]}' as the same. Give them other names, or use a "
            f"multilingual backbone, such as {MULTILINGUAL_TOWER}."
        )
