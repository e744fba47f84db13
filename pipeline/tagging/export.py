"""A trained model as one self-contained folder: its weights, its backbone, its vocabulary and its validation curve."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline.datasets.files import is_litter
from pipeline.errors import CzslError
from pipeline.evaluation.calibration import Outcomes
from pipeline.evaluation.protocol import Curve, Metrics
from pipeline.evaluation.space import PairSpace
from pipeline.graphs.graph import Graph
from pipeline.storage.arrays import Arrays, read_arrays, under, write_arrays
from pipeline.storage.atomic import atomic_folder
from pipeline.storage.formats import Format
from pipeline.tagging.familiarity import Familiarity
from pipeline.tagging.tags import bias_for
from pipeline.training.checkpoint import CheckpointMetadata

# Format 2 has no graphs. Format 1 also has one state column, no metrics or familiarity, and a checkpoint of format 1.
EXPORT = Format("exported model", 3, "Copy the folder again, or make it again with `czsl-stage export`.")
LABELS = Format("graph's list of labels", 1, EXPORT.remedy)
FILES = DESCRIPTION, TENSORS, GRAPH_FILE, LABELS_FILE = "model.json", "model.safetensors", "model.onnx", "labels.json"
OPTIONAL = ("metrics", "unseen_share", "summary", "command", "gives_logits")


class Sheet(NamedTuple):
    """The names of the table's columns: the states' and then the object's, the photo's and the product's."""

    labels: list[str] = ["state", "object"]  # noqa: RUF012
    image: str = ""
    group: str = ""


@dataclass(frozen=True)
class Export:
    """`head` is the model's weights. `curve` is the exact open-world curve on validation, at this `gamma`.

    `outcomes` are that split's too. Without them the scores are not calibrated. `metrics` are by split, and
    `summary` gives the accuracy in words. `command` is shown to the user, as the way to train it on corrections.
    A cross-validated model has a default `unseen_share`. Its logits weigh seen and unseen pairs alike, so its bias
    follows from a share by Bayes' rule. `others` are the models of further state columns, which hold no backbone.

    `graph` is the backbone, and holds its weights, which are in `backbone` only if there is no graph. `head_graph` is
    the model's `HeadNetwork`, with its `feasible` pairs. If that `gives_logits`, the written graph goes on to the
    scores of pairs, and one that has been read `is_whole` in that way.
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
    graph: Graph | None = None
    head_graph: Graph | None = None
    feasible: np.ndarray | None = None
    gives_logits: bool = False
    is_whole: bool = False

    @property
    def space(self) -> PairSpace:
        return PairSpace.named(self.metadata.states, self.metadata.objects, np.array(self.metadata.seen_pairs, int))

    def operating_point(self, share: float | None = None) -> tuple[float, float | None]:
        """The bias for photos of which that share shows unseen pairs, and the share, if there is a default one."""
        if self.unseen_share is None:
            return self.curve.best_bias(share), share
        return bias_for(share := self.unseen_share if share is None else share), share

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
            if self.graph:
                about["graph"] = self._write_graph(self.graph, partial)
            EXPORT.write_json(partial / DESCRIPTION, about)
            for name, content in (beside or {}).items():
                (partial / name).write_bytes(content)

    def _write_graph(self, graph: Graph, folder: Path) -> int:
        """Returns its checksum. Its outputs are `features`, and `scores`, `scores2` and so on for the state columns."""
        from pipeline.graphs.joining import scoring_part

        heads, columns, spec = {}, [], self.metadata.recipe
        for number, (column, part) in enumerate(zip(self.sheet.labels, (self, *self.others), strict=False), 1):
            if part.head_graph and part.gives_logits:
                name, space, (bias, _) = f"scores{number if number > 1 else ''}", part.space, part.operating_point()
                offsets = np.where(space.is_candidate, np.where(space.is_seen, 0, bias), -np.inf)
                heads[name] = part.head_graph, offsets.reshape(space.states, -1)
                columns.append({"output": name, "column": column, "states": part.metadata.states})
        frame = dict(zip(("resize", "crop", "framing", "interpolation"), spec.frame, strict=True))
        labels = {"states": self.metadata.states, "objects": self.metadata.objects, "columns": columns}
        LABELS.write_json(folder / LABELS_FILE, frame | labels)
        return graph.write(folder / GRAPH_FILE, b"" if self.is_whole else scoring_part(heads))

    def _stored(self) -> tuple[Arrays, dict[str, Any]]:
        others = [other._stored() for other in self.others]
        groups: dict[str, Any] = {"head": self.head, "backbone": self.backbone, "curve": vars(self.curve)}
        groups |= {name: vars(part) for name in ("outcomes", "familiarity") if (part := getattr(self, name))}
        if self.head_graph:
            groups["traced"] = {"graph": np.frombuffer(self.head_graph.content, np.uint8), "feasible": self.feasible}
        groups |= {f"others/{number}": arrays for number, (arrays, _) in enumerate(others)}
        about = {name: getattr(self, name) for name in ("gamma", "refitted", *OPTIONAL)}
        about |= {"card": self.metadata.as_plain(), "sheet": self.sheet._asdict(), "others": [x for _, x in others]}
        return {f"{group}/{name}": x for group in groups for name, x in groups[group].items() if x is not None}, about

    @classmethod
    def read(cls, folder: Path) -> "Export":
        about, (arrays, _) = EXPORT.read_json(folder / DESCRIPTION), read_arrays(folder / TENSORS, EXPORT)
        with EXPORT.reading(folder / DESCRIPTION):
            export = cls._from_stored(arrays, about)
        if "graph" not in about:
            return export
        return replace(export, graph=Graph.read(folder / GRAPH_FILE, about["graph"], EXPORT), is_whole=True)

    @classmethod
    def _from_stored(cls, arrays: Arrays, about: dict[str, Any]) -> "Export":
        head, backbone, curve = (under(arrays, f"{group}/") for group in ("head", "backbone", "curve"))
        metadata, (gamma2, gamma3) = CheckpointMetadata.from_plain(about["card"]), about["gamma"]
        others = enumerate(about.get("others", []))
        return replace(
            cls(metadata, head, backbone, (gamma2, gamma3), Curve(**curve), about["refitted"]),
            outcomes=Outcomes(**stored) if (stored := under(arrays, "outcomes/")) else None,
            familiarity=Familiarity(**stored) if (stored := under(arrays, "familiarity/")) else None,
            head_graph=Graph(arrays["traced/graph"].tobytes()) if "traced/graph" in arrays else None,
            feasible=arrays.get("traced/feasible"),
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
        fits = folder.is_dir() and (not alone or {path.name for path in folder.iterdir()} <= set(FILES))
        if fits and "card" in EXPORT.read_json(folder / DESCRIPTION):
            return
    raise CzslError(f"{folder} exists, and is not just an exported model. Name a new or an empty folder.")
