"""A table that can be written as CSV and as Markdown. `latex` writes it too."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from pipeline.core.text import csv_text, markdown

CSV_DIGITS = 4
EMPTY = "This table is empty, because no model that it lists was run."


class Mean(NamedTuple):
    """A figure, with half the width of its 95% interval if it has one."""

    value: float
    ci95: float | None = None

    def text(self, digits: int = 2) -> str:
        value = f"{self.value:z.{digits}f}"
        return value if self.ci95 is None else f"{value} ± {self.ci95:.{digits}f}"


@dataclass(frozen=True)
class Difference:
    """A difference, with the ends of its 95% interval."""

    SPREADS: ClassVar = ("low", "high")
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, mean: Mean) -> "Difference":
        return cls(mean.value, mean.value - (mean.ci95 or 0.0), mean.value + (mean.ci95 or 0.0))

    def text(self) -> str:
        return f"{self.value:+z.2f} ({self.low:z.2f} to {self.high:z.2f})"


@dataclass(frozen=True)
class Table:
    """`labels` are columns of text or counts, and `figures` columns of `Mean` or `Difference`. A row may lack any.

    `headings` gives some columns a plainer name for readers, and the CSV keeps their own. There each figure also has a
    column for each of the fields in `spreads`.
    """

    title: str
    caption: str
    labels: tuple[str, ...]
    figures: tuple[str, ...]
    rows: list[dict[str, Any]]
    headings: dict[str, str] = field(default_factory=dict)
    spreads: tuple[str, ...] = ("ci95",)

    def only(self, dataset: str) -> "Table":
        """Return the table of one dataset's rows, without the column that names it."""
        labels = tuple(label for label in self.labels if label != "dataset")
        return replace(self, labels=labels, rows=[row for row in self.rows if row["dataset"] == dataset])

    def csv(self) -> str:
        numbers = [(name, part) for part in ("value", *self.spreads) for name in self.figures]
        lines: list[list[Any]] = [[*self.labels, *(f"{name} {part}".removesuffix(" value") for name, part in numbers)]]
        for row in self.rows:
            values = (getattr(row.get(name), part, None) for name, part in numbers)
            rounded = [None if value is None else round(float(value), CSV_DIGITS) for value in values]
            lines.append([*map(row.get, self.labels), *rounded])
        return csv_text(lines)

    def cells(self) -> list[list[str]]:
        """Return the headings and then the rows, as a reader sees them. Nothing in them is escaped."""
        lines = [[self.headings.get(name, name) for name in (*self.labels, *self.figures)]]
        for row in self.rows:
            labels = [_label(row.get(name)) for name in self.labels]
            lines.append(labels + [row[name].text() if row.get(name) else "–" for name in self.figures])
        return lines

    def markdown(self) -> str:
        if not self.rows:
            return EMPTY
        heading, *rows = ([markdown(cell) for cell in line] for line in self.cells())
        rule = ["---"] * len(self.labels) + ["---:"] * len(self.figures)
        return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows))

    def section(self, heading: str = "##") -> str:
        return "\n\n".join(filter(None, [f"{heading} {self.title}", self.caption, self.markdown()]))


def _label(value: object) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else str(value)
