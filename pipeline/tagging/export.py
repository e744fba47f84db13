"""A trained model as one self-contained folder: its weights, its backbone, its vocabulary and its validation curve."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.datasets.files import is_litter
from pipeline.encoders.base import Encoder
from pipeline.errors import CzslError
from pipeline.evaluation.blend import Blend
from pipeline.evaluation.calibration import Outcomes
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.protocol import Curve, Metrics
from pipeline.storage.arrays import Arrays, read_arrays, under, write_arrays
from pipeline.storage.atomic import atomic_folder
from pipeline.storage.formats import Format
from pipeline.tagging.familiarity import Familiarity
from pipeline.training.building import TrainedModel
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.dataset import Dataset
from pipeline.training.state import as_arrays

# Format 1 has one state column, no metrics and no familiarity, and holds a checkpoint of format 1.
EXPORT = Format("exported model", 2, "Copy the folder again, or make it again with `czsl-stage export`.")
DESCRIPTION, TENSORS = "model.json", "model.safetensors"
OPTIONAL = ("metrics", "unseen_share", "summary", "command")


class Sheet(NamedTuple):
    """The names of the table's columns: the states' and then the object's, the photo's and the product's."""

    labels: list[str] = ["state", "object"]  # noqa: RUF012
    image: str = ""
    group: str = ""


@dataclass(frozen=True)
class Export:
    """`head` and `backbone` are weights. `curve` is the exact open-world curve on validation, at this `gamma`.

    `outcomes` are that split's too. Without them the scores are not calibrated. `metrics` are by split, and
    `summary` gives the accuracy in words. `command` is shown to the user, as the way to train it on corrections.
    A cross-validated model has a default `unseen_share`. Its logits weigh seen and unseen pairs alike, so its bias
    follows from a share by Bayes' rule. `others` are the models of further state columns, which hold no backbone.
    `graph` is the backbone in int8, if the model was trained on that.
    """

    metadata: CheckpointMetadata
    head: Arrays
    backbone: Arrays
    gamma: tuple[float, float]
    curve: Curve
    refitted: bool = False
    outcomes: Outcomes | None = None
    metrics: dict[str, Metrics] = field(default_factory=dict)
    unseen_share: float | None = None
    familiarity: Familiarity | None = None
    sheet: Sheet = field(default_factory=Sheet)
    summary: str = ""
    command: str = ""
    others: list["Export"] = field(default_factory=list)
    graph: bytes | None = None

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
        export = cls(trained.metadata, head, backbone, gamma, val.exact_curve(), refitted, outcomes, metrics)
        return replace(export, graph=data.graph(trained.metadata.recipe))

    @classmethod
    def unmeasured(cls, trained: TrainedModel, backbone: Encoder | None) -> "Export":
        """A model with a frozen backbone and no validation split. Its bias is zero, and its scores not calibrated."""
        head, curve = as_arrays(trained.model.state_dict()), Curve(np.zeros(1), np.full(1, np.nan), np.full(1, np.nan))
        return cls(trained.metadata, head, as_arrays(backbone.state_dict()) if backbone else {}, (0.0, 0.0), curve)

    def joined_by(self, others: list["Export"], sheet: Sheet) -> "Export":
        ours = self.metadata.objects, self.metadata.recipe.digest, None
        for metadata in (x.metadata for x in (self, *others) if others):
            if (metadata.objects, metadata.recipe.digest, metadata.end_to_end) != ours:
                raise CzslError(
                    f"The models of {' and '.join(sheet.labels[:-1])} must share their objects and a frozen backbone. "
                    "Give them the same `extract` settings, and the mode ff."
                )
        return replace(self, others=[replace(other, backbone={}, graph=None) for other in others], sheet=sheet)

    def write(self, folder: Path, beside: Mapping[str, bytes] | None = None) -> None:
        """With files to put `beside` the model, the folder may hold others too, and they stay."""
        require_replaceable(folder, alone=beside is None)
        arrays, about = self._stored()
        with atomic_folder(folder) as partial:
            write_arrays(partial / TENSORS, EXPORT, arrays, {})
            EXPORT.write_json(partial / DESCRIPTION, about)
            for name, content in (beside or {}).items():
                (partial / name).write_bytes(content)

    def _stored(self) -> tuple[Arrays, dict[str, Any]]:
        others = [other._stored() for other in self.others]
        groups = {"head": self.head, "backbone": self.backbone, "curve": vars(self.curve)}
        groups |= {name: vars(part) for name in ("outcomes", "familiarity") if (part := getattr(self, name))}
        groups |= {"int8": {"graph": np.frombuffer(self.graph, np.uint8)}} if self.graph else {}
        groups |= {f"others/{number}": arrays for number, (arrays, _) in enumerate(others)}
        about = {name: getattr(self, name) for name in ("gamma", "refitted", *OPTIONAL)}
        about |= {"card": self.metadata.as_plain(), "sheet": self.sheet._asdict(), "others": [x for _, x in others]}
        return {f"{group}/{name}": x for group in groups for name, x in groups[group].items() if x is not None}, about

    @classmethod
    def read(cls, folder: Path) -> "Export":
        about, (arrays, _) = EXPORT.read_json(folder / DESCRIPTION), read_arrays(folder / TENSORS, EXPORT)
        with EXPORT.reading(folder / DESCRIPTION):
            return cls._from_stored(arrays, about)

    @classmethod
    def _from_stored(cls, arrays: Arrays, about: dict[str, Any]) -> "Export":
        head, backbone, curve = (under(arrays, f"{group}/") for group in ("head", "backbone", "curve"))
        metadata, (gamma2, gamma3) = CheckpointMetadata.from_plain(about["card"]), about["gamma"]
        others = enumerate(about.get("others", []))
        return replace(
            cls(metadata, head, backbone, (gamma2, gamma3), Curve(**curve), about["refitted"]),
            outcomes=Outcomes(**stored) if (stored := under(arrays, "outcomes/")) else None,
            familiarity=Familiarity(**stored) if (stored := under(arrays, "familiarity/")) else None,
            graph=arrays["int8/graph"].tobytes() if "int8/graph" in arrays else None,
            sheet=Sheet(**about.get("sheet", {})),
            others=[cls._from_stored(under(arrays, f"others/{number}/"), other) for number, other in others],
            **{name: about[name] for name in OPTIONAL if name in about},
        )


def require_replaceable(folder: Path, alone: bool = True) -> None:
    """Only nothing, an empty folder or an earlier export may be written over. Unless `alone`, it may have company."""
    if not folder.exists() or (
        folder.is_dir() and all(is_litter(path.name) and not alone for path in folder.iterdir())
    ):
        return
    with contextlib.suppress(CzslError):
        fits = folder.is_dir() and (not alone or {path.name for path in folder.iterdir()} <= {DESCRIPTION, TENSORS})
        if fits and "card" in EXPORT.read_json(folder / DESCRIPTION):
            return
    raise CzslError(f"{folder} exists, and is not just an exported model. Name a new or an empty folder.")
