"""All measured figures as one frame, which is results.csv, and its means over seeds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from pipeline.core.storage.formats import VERSION_KEY
from pipeline.evaluation.results import TRANSDUCTIVE, RunResults, transductive_title
from pipeline.reports.table import Mean

CSV_VERSION = 1
# The mode of a published row whose paper does not say whether the backbone was trained.
NO_MODE = "not stated"
# The variants that stand for a whole open-world model, and not for an ablation of it.
MAIN_VARIANTS = ("full", TRANSDUCTIVE)
COLUMNS = (
    *("dataset", "task", "model", "mode", "variant", "shots", "seed", "backbone", "gamma2", "gamma3"),
    *("split", "metric", "value", "ci95"),
)


def results_frame(runs: Iterable[RunResults]) -> pd.DataFrame:
    """Return a row for each figure, with the `COLUMNS` and the model's `title`, which says if it is transductive."""
    shared = ("dataset", "model", "mode", "seed", "backbone", "title")
    rows = [{key: getattr(run, key) for key in shared} | asdict(figure) for run in runs for figure in run.figures]
    frame = pd.DataFrame(rows, columns=[*COLUMNS, "title"])
    frame["title"] = frame["title"].mask(frame["variant"] == TRANSDUCTIVE, frame["title"].map(transductive_title))
    return frame.astype({"shots": "Int64", "gamma2": float, "gamma3": float, "value": float, "ci95": float})


def results_csv(frame: pd.DataFrame) -> str:
    stored = frame[list(COLUMNS)].round({"value": 4, "ci95": 4}).assign(**{VERSION_KEY: CSV_VERSION})
    return str(stored.to_csv(index=False, lineterminator="\n"))


def published_frame(table: str, datasets: Iterable[str]) -> pd.DataFrame:
    """Return what a paper printed in that table for those datasets. The `title` column holds the model's name."""
    frame = pd.read_csv(Path(__file__).with_name("published.csv"), dtype={"shots": "Int64"})
    frame = frame.fillna({"mode": NO_MODE}).assign(title=frame["model"], seed=pd.NA)
    return where(frame, table=table, dataset=list(datasets))


def where(frame: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    """Return the rows that have these values. A list or a tuple stands for any of its values."""
    keep = np.ones(len(frame), bool)
    for column, value in wanted.items():
        keep &= frame[column].isin(value if isinstance(value, list | tuple) else [value]).to_numpy(bool)
    return frame[keep]


def groups(frame: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Yield each combination of the keys' values with its rows, in order of first appearance."""
    for values, group in frame.groupby(list(keys), sort=False, dropna=False):
        plain = (value.item() if isinstance(value, np.generic) else value for value in values)
        yield dict(zip(keys, plain, strict=True)), group


def means_by(frame: pd.DataFrame, column: str) -> dict[str, Mean]:
    """Return the mean over seeds for each value of the column."""
    return {keys[column]: _mean_over_seeds(group) for keys, group in groups(frame, [column])}


def _mean_over_seeds(rows: pd.DataFrame) -> Mean:
    """Return the mean with Student's interval. A single figure keeps its own interval, if it has one."""
    values, count = rows["value"].to_numpy(), len(rows)
    if count == 1:
        ci95 = rows["ci95"].iloc[0]
        return Mean(float(values[0]), None if pd.isna(ci95) else float(ci95))
    return Mean(float(values.mean()), float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count)))


def paired_difference(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, Mean]:
    """Return first − second for each metric, taken seed by seed."""
    pairs = first.merge(second, on=["seed", "metric"], suffixes=("", "_other"))
    return means_by(pairs.assign(value=pairs["value"] - pairs["value_other"], ci95=np.nan), "metric")


def with_sources(measured: pd.DataFrame, table: str) -> pd.DataFrame:
    """Return each dataset's measured rows and then its published ones, told apart by `source`."""
    published = published_frame(table, measured["dataset"].unique())
    parts = [
        where(frame, dataset=dataset).assign(source=source)
        for dataset in measured["dataset"].unique()
        for source, frame in (("measured", measured), ("published", published))
    ]
    filled = [part.astype({"seed": "Int64"}) for part in parts if len(part)]
    return pd.concat(filled) if filled else measured.assign(source="measured")


def seed_count(frame: pd.DataFrame) -> int | None:
    """Return the number of seeds, or None for published figures."""
    return int(frame["seed"].nunique()) or None
