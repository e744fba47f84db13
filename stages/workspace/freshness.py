"""Stages run by hand can meet outputs of older inputs. They refuse them."""

from pathlib import Path

from pipeline.datasets.manifest import Manifest
from pipeline.errors import CzslError
from pipeline.features.cache import open_cache
from pipeline.storage.digests import file_digest
from pipeline.training.checkpoint import Card
from stages.workspace.layout import Run, Workspace


def require_same_data(path: Path, run: Run, manifest: Manifest, digest: str) -> None:
    if digest != manifest.digest:
        raise _outdated(path, run, "images, labels or splits")


def require_current(workspace: Workspace, run: Run, manifest: Manifest, card: Card) -> None:
    require_same_data(workspace.models(run), run, manifest, card.manifest)
    if (
        card.end_to_end is None
        and card.recipe.digest != open_cache(workspace.features(run.dataset), manifest).recipe.digest
    ):
        raise _outdated(workspace.models(run), run, "features")


def require_scored(checkpoint: Path, run: Run, digest: str) -> None:
    """`digest` is that of the checkpoint that the run's scores were made from."""
    if file_digest(checkpoint) != digest:
        raise CzslError(f"{checkpoint} is newer than its scores. Run `dvc repro`, or `czsl-stage infer {run.flags}`.")


def _outdated(path: Path, run: Run, what: str) -> CzslError:
    return CzslError(
        f"{path} was made from other {what} than '{run.dataset}' now has. "
        f"Run `dvc repro`, or `czsl-stage train {run.flags}` and the stages after it."
    )
