"""download: make a dataset's manifest, and audit it."""

import logging
import os
from pathlib import Path

from pipeline.datasets.manifest import Manifest, write_manifest
from pipeline.errors import some_of
from pipeline.settings.data import BENCHMARKS, SplitSettings
from pipeline.sources.assemble import Placement, assemble, check_images
from pipeline.sources.audit import Audit
from pipeline.sources.benchmarks import compare_counts, fetch_benchmark
from pipeline.sources.layouts import read_layout
from pipeline.sources.shapes import render_shapes
from stages.workspace.layout import Workspace
from stages.workspace.scratch import exclusively

log = logging.getLogger(__name__)


def download(workspace: Workspace, dataset: str) -> None:
    with exclusively(workspace, f"download-{dataset}"):
        manifest, audit = prepare(workspace, dataset)
        save(workspace, dataset, manifest, audit)
    counts = f"{len(manifest.rows):,} images, {len(manifest.states)} states, {len(manifest.objects)} objects"
    found = [f"{finding.title} ({len(finding.items):,}): {some_of(finding.items, 3)}" for finding in audit.findings]
    log.info("%s", "\n  ".join([f"{dataset}: {counts}.", *audit.notes, *found]))


def prepare(workspace: Workspace, dataset: str) -> tuple[Manifest, Audit]:
    """Read the dataset as it is now. Files that have not changed are not read again."""
    settings, raw = workspace.params.for_dataset(dataset), workspace.raw(dataset)
    source = workspace.params.sources.get(dataset)
    splits: SplitSettings | None = settings.download.splits
    may_skip: int | None = 0
    if source is not None:
        listing = read_layout(_absolute(workspace.resolve(source.path)), source.columns, raw / "images")
        may_skip = None if source.skip_bad_images else 0
        remedy = (
            "Mend or remove them. To go on without them, give `czsl-stage add` the flag --skip-bad-images, "
            f"or set sources.{dataset}.skip_bad_images to true in params.yaml."
        )
    elif dataset == "shapes":
        listing = render_shapes(raw / "images", settings.download.shapes)
        remedy = f"Delete {raw / 'images'}, and they will be drawn again."
    else:
        folder = _absolute(workspace.resolve(settings.download.folder))
        listing = fetch_benchmark(dataset, settings.download, folder, workspace.root)
        may_skip = settings.download.missing_images
        remedy = "Fetch the archive again, or raise download.missing_images in params.yaml to go on without them."
    check_images(listing, workspace.scratch / "inventory" / f"{dataset}.json", may_skip, remedy)
    if dataset in BENCHMARKS:  # a public benchmark keeps its own splits
        compare_counts(dataset, listing)
        splits = None
    return assemble(listing, Placement(raw, workspace.root), settings.episodes, splits)


def save(workspace: Workspace, dataset: str, manifest: Manifest, audit: Audit) -> None:
    audit.write(workspace.audit(dataset))
    write_manifest(manifest, workspace.manifest_path(dataset))


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path))
