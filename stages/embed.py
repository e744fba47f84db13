"""embed: cache the vectors of a dataset's state and object names."""

import logging
from pathlib import Path

from pipeline.labels.vectors import LABEL_VECTORS, embed_labels
from pipeline.storage.arrays import write_arrays
from stages.check import fingerprint
from stages.workspace.layout import Workspace
from stages.workspace.scratch import library_code, made_once, publish

log = logging.getLogger(__name__)


def embed(workspace: Workspace, dataset: str) -> None:
    """No encoder is fetched for a dataset on which no model would read the vectors."""
    manifest, output = workspace.manifest(dataset), workspace.label_vectors(dataset)
    if not (workspace.params.episodic_models and any(row.episodic_split for row in manifest.rows)):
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
