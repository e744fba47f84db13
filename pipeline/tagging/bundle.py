"""A trained model as one self-contained folder: its weights, its backbone, its vocabulary and its validation curve."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import CzslError
from pipeline.evaluation.calibration import Outcomes
from pipeline.evaluation.protocol import Curve
from pipeline.storage.arrays import Arrays, read_arrays, under, write_arrays
from pipeline.storage.atomic import atomic_folder
from pipeline.storage.formats import Format
from pipeline.training.checkpoint import Card

EXPORT = Format("exported model", 1, "Copy the folder again, or make it again with `czsl-stage export`.")
DESCRIPTION, TENSORS = "model.json", "model.safetensors"


@dataclass(frozen=True)
class Bundle:
    """`head` and `backbone` are weights. `curve` is the exact open-world curve on validation, at this `gamma`.

    `outcomes` are that split's too. A bundle without them gives scores that are not calibrated.
    """

    card: Card
    head: Arrays
    backbone: Arrays
    gamma: tuple[float, float]
    curve: Curve
    refitted: bool = False
    outcomes: Outcomes | None = None

    def write(self, folder: Path) -> None:
        require_replaceable(folder)
        groups = {"head": self.head, "backbone": self.backbone, "curve": vars(self.curve)}
        groups["outcomes"] = {} if self.outcomes is None else vars(self.outcomes)
        arrays = {f"{group}/{name}": array for group, own in groups.items() for name, array in own.items()}
        with atomic_folder(folder) as partial:
            write_arrays(partial / TENSORS, EXPORT, arrays, {})
            about = {"gamma": self.gamma, "refitted": self.refitted, "card": self.card.as_plain()}
            EXPORT.write_json(partial / DESCRIPTION, about)

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        about, (arrays, _) = EXPORT.read_json(folder / DESCRIPTION), read_arrays(folder / TENSORS, EXPORT)
        with EXPORT.reading(folder / DESCRIPTION):
            head, backbone, curve = (under(arrays, f"{group}/") for group in ("head", "backbone", "curve"))
            outcomes = Outcomes(**stored) if (stored := under(arrays, "outcomes/")) else None
            gamma2, gamma3 = about["gamma"]
            return cls(
                Card.from_plain(about["card"]),
                head,
                backbone,
                (gamma2, gamma3),
                Curve(**curve),
                about["refitted"],
                outcomes,
            )


def require_replaceable(folder: Path) -> None:
    """Only nothing, an empty folder or an earlier export may be written over."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    with contextlib.suppress(CzslError):
        if folder.is_dir() and {path.name for path in folder.iterdir()} <= {DESCRIPTION, TENSORS}:
            EXPORT.read_json(folder / DESCRIPTION)
            return
    raise CzslError(f"{folder} exists, and is not just an exported model. Name a new or an empty folder.")
