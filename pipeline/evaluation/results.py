"""Measured figures as plain records: what the evaluating stages write and the report reads."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pipeline.core.storage.formats import Format

RESULTS = Format("result file", 2, "Run `dvc repro` to make it again.")
# The variant of a model that has adapted to the unlabelled photos of the split that it is scored on.
TRANSDUCTIVE = "transductive"
# The start of the names under which that variant's scores and curves are stored.
TRANSDUCTIVE_PREFIX = f"{TRANSDUCTIVE}/"


def transductive_title(title: str) -> str:
    return f"{title} ({TRANSDUCTIVE})"


@dataclass(frozen=True)
class Metric:
    """One row of results.csv, without the columns that its whole run shares. `value` is in percent."""

    task: str
    variant: str
    split: str
    metric: str
    value: float
    ci95: float | None = None
    shots: int | None = None
    gamma2: float | None = None
    gamma3: float | None = None


@dataclass(frozen=True)
class RunResults:
    """What one stage measured of one run. `manifest` is the digest of the data, and `curves` holds columns of numbers.

    `searches` holds each variant's trials, and `chosen` what was tuned after training. Format 1 has no `stamp`.
    """

    dataset: str
    model: str
    mode: str
    seed: int
    title: str = ""
    backbone: str = ""
    manifest: str = ""
    figures: list[Metric] = field(default_factory=list)
    curves: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    skipped: str | None = None
    searches: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    chosen: dict[str, float] = field(default_factory=dict)
    stamp: Any = None

    @property
    def key(self) -> tuple[str, str]:
        """The title and the mode, which a model's seeds share."""
        return self.title, self.mode

    @property
    def transductive_curves(self) -> dict[str, dict[str, list[Any]]]:
        prefix = TRANSDUCTIVE_PREFIX
        return {name.removeprefix(prefix): curve for name, curve in self.curves.items() if name.startswith(prefix)}

    def write(self, path: Path) -> None:
        RESULTS.write_json(path, asdict(self))

    @classmethod
    def read(cls, path: Path) -> "RunResults":
        content = RESULTS.read_json(path)
        with RESULTS.reading(path):
            figures = [Metric(**figure) for figure in content.pop("figures")]
            return cls(**content, figures=figures)


def as_columns(records: list[dict[str, float | None]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: [record.get(key) for record in records] for key in keys}
