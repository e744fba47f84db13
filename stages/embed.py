"""embed: cache the vectors of a dataset's state and object names."""

import logging
from pathlib import Path

from pipeline.labels.vectors import LABEL_VECTORS, LabelVectors, embed_labels
from pipeline.storage.arrays import write_arrays
from stages.workspace.freshness import recorded_stamp
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import made_once, publish
from stages.workspace.stamps import Stamp, stamp_of

log = logging.getLogger(__name__)


def embed(workspace: Workspace, dataset: str, needed: bool = False) -> None:
    """No encoder is fetched for a dataset on which no listed model would read the vectors, unless they are `needed`."""
    stamp, output = stamp_of(workspace, "embed", Run(dataset)), workspace.label_vectors(dataset)
    if needed or stamp.params["needed"]:
        publish(_embedded(workspace, dataset, stamp), LABEL_VECTORS, output, stamp)
    else:
        log.info("%s: no model reads label vectors.", dataset)
        write_arrays(output, LABEL_VECTORS, {}, {}, stamp.as_plain())


def label_vectors(workspace: Workspace, dataset: str) -> LabelVectors:
    """The stage's output if that is current, and else the vectors that it would hold."""
    stamp, output = stamp_of(workspace, "embed", Run(dataset)), workspace.label_vectors(dataset)
    current = output.exists() and recorded_stamp(output) == stamp and stamp.params["needed"]
    return LabelVectors.read(output if current else _embedded(workspace, dataset, stamp))


def _embedded(workspace: Workspace, dataset: str, stamp: Stamp) -> Path:
    def make(result: Path) -> None:
        manifest, settings = workspace.manifest(dataset), workspace.params.for_dataset(dataset).embed
        embed_labels(manifest.states, manifest.objects, settings, workspace.home).write(result)

    return made_once(workspace, LABEL_VECTORS, stamp, make)
