"""extract: cache the backbone's features of every image."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.core.distributed import ProcessGroup, under_torchrun
from pipeline.data.manifest import streamed_manifest
from pipeline.encoders.features.extraction import extract_features, fill_store
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.features.token_store import TokenStore
from pipeline.encoders.loading import feature_spec, pretrained_encoder
from pipeline.encoders.registry import family_of
from pipeline.encoders.tokens import block_count, first_tuned_level
from pipeline.runtime.spec import FeatureSpec
from pipeline.training.params import ADAPTERS
from stages.dvc.launch import launch
from stages.workspace.layout import Run, Workspace
from stages.workspace.old_features import keep_old_features
from stages.workspace.scratch import exclusively
from stages.workspace.stage_table import OPEN_WORLD
from stages.workspace.stamps import stamp_of


def extract(workspace: Workspace, dataset: str) -> None:
    stamp = stamp_of(workspace, "extract", Run(dataset))
    keep_old_features(workspace, dataset)
    base, device = workspace.home, workspace.params.device
    spec = feature_spec(workspace.settings(dataset).extract, base, device)
    folder, output = workspace.store_folder(spec), workspace.features(dataset)
    is_distributed = workspace.params.distributed.size > 1 or under_torchrun()
    with streamed_manifest(workspace.manifest_path(dataset)) as pictures:
        if is_distributed and any(FeatureStore(folder).lacking(pictures.rows)):
            launch(workspace, "extract:encode_share", dataset, asdict(spec), str(folder))
        with exclusively(workspace, f"extract-{dataset}"):
            if level := _token_level(workspace, dataset, spec):  # the pass that gives the tokens gives the features too
                TokenStore(workspace.cache, spec, level).fill(pictures, partial(pretrained_encoder, base=base), device)
            extract_features(pictures, spec, FeatureStore(folder), output, base, device, stamp.as_plain())


def _token_level(workspace: Workspace, dataset: str, spec: FeatureSpec) -> int:
    """Return the level of the tokens that training will read, or 0 if it reads none."""
    runs = workspace.runs(dataset, OPEN_WORLD)
    tunes, reads_tokens = any(run.mode == ADAPTERS for run in runs), any(run.entry.tokens for run in runs)
    if not ((tunes or reads_tokens) and family_of(spec.backbone).text and workspace.takes_part(dataset, OPEN_WORLD)):
        return 0
    blocks = workspace.settings(dataset).adapters.blocks
    return first_tuned_level(spec, blocks, workspace.params.device) if tunes else block_count(spec)


def encode_share(workspace: Workspace, group: ProcessGroup, dataset: str, spec: dict[str, Any], folder: str) -> None:
    """Encode this process's share of the images that the store lacks."""
    store, wanted = FeatureStore(Path(folder)), FeatureSpec(**spec)
    load_encoder = partial(pretrained_encoder, wanted, workspace.home)
    with streamed_manifest(workspace.manifest_path(dataset)) as pictures:
        fill_store(pictures, wanted, store, load_encoder, workspace.params.device, group)
