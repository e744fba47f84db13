"""Tag new photos with a trained model."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.tagging.tagger import Tagger


def load(folder: str | Path, device: str = "auto") -> "Tagger":
    """Open a folder that `czsl-stage export` wrote. It needs no workspace and no network."""
    from pipeline.tagging.bundle import Bundle
    from pipeline.tagging.tagger import Tagger  # torch is imported here, and not by `import czsl`

    return Tagger(Bundle.read(Path(folder)), Path(folder), device)
