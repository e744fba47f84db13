"""A trained model as one self-contained folder: its weights, its backbone, its vocabulary and its validation curve."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pipeline.encoders.base import Encoder
from pipeline.errors import CzslError
from pipeline.evaluation.blend import Blend
from pipeline.evaluation.calibration import Outcomes
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.protocol import Curve, Metrics
from pipeline.storage.arrays import Arrays, read_arrays, under, write_arrays
from pipeline.storage.atomic import atomic_folder
from pipeline.storage.formats import Format
from pipeline.training.building import TrainedModel
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.dataset import Dataset
from pipeline.training.state import as_arrays

# Format 1 has no metrics, and holds a checkpoint of format 1.
EXPORT = Format("exported model", 2, "Copy the folder again, or make it again with `czsl-stage export`.")
DESCRIPTION, TENSORS = "model.json", "model.safetensors"


@dataclass(frozen=True)
class Export:
    """`head` and `backbone` are weights. `curve` is the exact open-world curve on validation, at this `gamma`.

    `outcomes` are that split's too. Without them the scores are not calibrated. `metrics` are by split.
    """

    metadata: CheckpointMetadata
    head: Arrays
    backbone: Arrays
    gamma: tuple[float, float]
    curve: Curve
    refitted: bool = False
    outcomes: Outcomes | None = None
    metrics: dict[str, Metrics] = field(default_factory=dict)

    @classmethod
    def of(cls, trained: TrainedModel, data: Dataset, evaluator: Evaluator, refitted: bool = False) -> "Export":
        """`evaluator` has the model's scores or, if it was refitted on every image, those from before that."""
        head, gamma = as_arrays(trained.model.state_dict()), (data.params.gamma2, data.params.gamma3)
        if trained.metadata.end_to_end:
            head, backbone = under(head, "head."), under(head, "backbone.network.")
        else:
            backbone = as_arrays(data.encoder(trained.metadata.recipe).state_dict())
        val, test = (evaluator.evaluation(split, Blend.of(*gamma)) for split in ("val", "test"))
        outcomes, metrics = evaluator.outcomes("val", Blend.of(*gamma)), {"val": val.metrics(), "test": test.metrics()}
        return cls(trained.metadata, head, backbone, gamma, val.exact_curve(), refitted, outcomes, metrics)

    @classmethod
    def unmeasured(cls, trained: TrainedModel, backbone: Encoder) -> "Export":
        """A model with a frozen backbone and no validation split. Its bias is zero, and its scores not calibrated."""
        head, curve = as_arrays(trained.model.state_dict()), Curve(np.zeros(1), np.full(1, np.nan), np.full(1, np.nan))
        return cls(trained.metadata, head, as_arrays(backbone.state_dict()), (0.0, 0.0), curve)

    def write(self, folder: Path) -> None:
        require_replaceable(folder)
        groups = {"head": self.head, "backbone": self.backbone, "curve": vars(self.curve)}
        groups["outcomes"] = {} if self.outcomes is None else vars(self.outcomes)
        arrays = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
        about = {
            "gamma": self.gamma,
            "refitted": self.refitted,
            "card": self.metadata.as_plain(),
            "metrics": self.metrics,
        }
        with atomic_folder(folder) as partial:
            write_arrays(partial / TENSORS, EXPORT, arrays, {})
            EXPORT.write_json(partial / DESCRIPTION, about)

    @classmethod
    def read(cls, folder: Path) -> "Export":
        about, (arrays, _) = EXPORT.read_json(folder / DESCRIPTION), read_arrays(folder / TENSORS, EXPORT)
        with EXPORT.reading(folder / DESCRIPTION):
            head, backbone, curve = (under(arrays, f"{group}/") for group in ("head", "backbone", "curve"))
            outcomes = Outcomes(**stored) if (stored := under(arrays, "outcomes/")) else None
            metadata, (gamma2, gamma3) = CheckpointMetadata.from_plain(about["card"]), about["gamma"]
            rest = about["refitted"], outcomes, about.get("metrics", {})
            return cls(metadata, head, backbone, (gamma2, gamma3), Curve(**curve), *rest)


def require_replaceable(folder: Path) -> None:
    """Only nothing, an empty folder or an earlier export may be written over."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    with contextlib.suppress(CzslError):
        if folder.is_dir() and {path.name for path in folder.iterdir()} <= {DESCRIPTION, TENSORS}:
            EXPORT.read_json(folder / DESCRIPTION)
            return
    raise CzslError(f"{folder} exists, and is not just an exported model. Name a new or an empty folder.")
