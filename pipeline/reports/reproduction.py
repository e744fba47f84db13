"""The check of a reproduction: each published row that was run, beside the measured one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from pipeline.reports.episodic_tables import NOT_COMPARABLE
from pipeline.reports.records import NO_MODE
from pipeline.reports.table import Mean, Table

# What makes a row the same experiment as another. The mode counts too, where the paper states one.
KEYS = ("dataset", "K", "model", "metric", "disabled")
PAPERS = {"sad-sp": "SAD-SP", "metacgl": "MetaCGL"}
CAPTION = (
    "Each cell reads: measured / published (difference), in percent on the test split. Where a paper does not say "
    "whether the backbone was trained, its figure stands beside each mode. The end of this page explains the terms."
)


def reproduction_table(tables: Mapping[str, Mapping[str, Table]]) -> Table:
    """Return a row for each figure that is both measured and published."""
    rows = [
        {"table": f"{PAPERS[paper]}, Table {name.removeprefix('table')}", "title": f"{PAPERS[paper]}, {table.title}"}
        | row
        for paper in PAPERS
        for name, table in tables[paper].items()
        if "source" in table.labels and table.figures
        for row in _compared(table)
    ]
    labels = ("table", "dataset", "row", "mode", "figure")
    caption = "Each figure that is both measured and published, in percent on the test split."
    return Table("Against the published figures", caption, labels, ("measured", "published", "difference"), rows)


def _compared(table: Table) -> Iterator[dict[str, Any]]:
    keys = [key for key in KEYS if key in table.labels]
    measured = [row for row in table.rows if row["source"] == "measured"]
    published = [row for row in table.rows if row["source"] == "published"]
    for ours, theirs in product(measured, published):
        if theirs["mode"] not in (ours["mode"], NO_MODE) or any(ours[key] != theirs[key] for key in keys):
            continue
        name = ", ".join(_named(key, ours[key]) for key in ("model", "K", "disabled") if key in keys)
        for column in table.figures:
            if ours.get(column) and theirs.get(column):
                # The modules' table has a row for each metric, and a column for each model.
                row, figure = (column, ours["metric"]) if "metric" in keys else (name, column)
                place = {"dataset": ours["dataset"], "row": row, "mode": ours["mode"], "figure": figure}
                difference = Mean(ours[column].value - theirs[column].value)
                yield place | {"measured": ours[column], "published": theirs[column], "difference": difference}


def _named(key: str, value: object) -> str:
    return {"K": f"K = {value}", "disabled": f"without {value}"}.get(key, str(value))


def reproduction_sections(reproduction: Table) -> Iterator[str]:
    """Yield a page's paragraphs, with the figures laid out again as in the papers' tables."""
    if reproduction.rows:
        yield from (f"## {reproduction.title}", CAPTION)
    labels = [label for label in ("dataset", "row", "mode") if label in reproduction.labels]
    tables = defaultdict[str, dict[tuple[str, ...], dict[str, str]]](dict)
    for entry in reproduction.rows:
        names: dict[str, str] = {label: entry[label] for label in labels}
        row = tables[entry["title"]].setdefault(tuple(names.values()), names)
        ours, theirs, difference = (entry[name] for name in reproduction.figures)
        row[entry["figure"]] = f"{ours.text()} / {theirs.value:g} ({difference.value:+.2f})"
    for title, rows in tables.items():
        columns = tuple(dict.fromkeys(key for row in rows.values() for key in row))
        caption = NOT_COMPARABLE if title.startswith("MetaCGL, Table 2") else ""
        yield Table(title, caption, columns, (), list(rows.values()), {"row": "model"}).section("###")
