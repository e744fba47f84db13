"""embed: cache the vectors of a dataset's state and object names."""

import logging
from pathlib import Path
from typing import Any

from pipeline.datasets.manifest import Manifest
from pipeline.errors import CzslError
from pipeline.labels.vectors import LABEL_VECTORS, LabelVectors, embed_labels
from pipeline.settings.registry import model_entry
from pipeline.storage.arrays import write_arrays
from pipeline.storage.digests import file_digest
from stages.check import fingerprint
from stages.workspace.layout import EPISODIC, OPEN_WORLD, Workspace
from stages.workspace.scratch import library_code, made_once, publish

log = logging.getLogger(__name__)


def embed(workspace: Workspace, dataset: str, needed: bool = False) -> None:
    """No encoder is fetched for a dataset on which no listed model would read the vectors, unless they are `needed`."""
    manifest, output = workspace.manifest(dataset), workspace.label_vectors(dataset)
    in_episodes = workspace.model_names(EPISODIC) and any(row.episodic_split for row in manifest.rows)
    readers = [name for name in workspace.model_names(OPEN_WORLD) if model_entry(name).label_vectors]
    if not (needed or in_episodes or (readers and not manifest.why_no_open_world)):
        log.info("%s: no model reads label vectors.", dataset)
        write_arrays(output, LABEL_VECTORS, {}, {})
        return
    settings = workspace.params.for_dataset(dataset).embed
    origin = workspace.resolve(settings.vectors or settings.encoder)
    content = fingerprint(origin, "embed.vectors") if settings.vectors or origin.exists() else None

    def make(result: Path, _: Path) -> None:
        embed_labels(manifest.states, manifest.objects, settings, workspace.root).write(result)

    inputs = (manifest.states, manifest.objects, settings.model_dump(), content, library_code("labels"))
    publish(made_once(workspace, LABEL_VECTORS, inputs, make), output)


def describe_vectors(workspace: Workspace, dataset: str, manifest: Manifest) -> dict[str, Any]:
    """What a checkpoint records of the vectors that it was trained with. They are made if they are missing."""
    path = workspace.label_vectors(dataset)
    if not path.exists() or not LabelVectors.any_in(path):
        embed(workspace, dataset, needed=True)
    vectors = LabelVectors.read(path)
    if (vectors.states, vectors.objects) != (manifest.states, manifest.objects):
        raise CzslError(f"{path} was made for other labels than the dataset now has. {LABEL_VECTORS.remedy}")
    settings = workspace.params.for_dataset(dataset).embed
    return {"width": vectors.state_vectors.shape[1], "sha256": file_digest(path), "embed": settings.model_dump()}
