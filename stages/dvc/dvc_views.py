"""The files behind `dvc metrics show`, `dvc exp show` and `dvc plots show`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.core.text import csv_text
from pipeline.reports.dataset_report import DatasetReport
from pipeline.reports.records import MAIN_VARIANTS, groups, where

# Each file's curve, and its columns.
PLOTS = {"seen-unseen": ("unseen", "seen"), "training": ("epoch", "val/AUC")}
# DVC's own templates draw one line per revision. This one draws one per run as well.
TEMPLATE = {
    "$schema": "https://vega.github.io/schema/vega-lite/v5.json",
    "data": {"values": "<DVC_METRIC_DATA>"},
    "title": "<DVC_METRIC_TITLE>",
    "width": 480,
    "height": 320,
    "mark": {"type": "line", "tooltip": True},
    "encoding": {
        "x": {"field": "<DVC_METRIC_X>", "type": "quantitative", "title": "<DVC_METRIC_X_LABEL>"},
        "y": {"field": "<DVC_METRIC_Y>", "type": "quantitative", "title": "<DVC_METRIC_Y_LABEL>"},
        "color": {"field": "run", "type": "nominal"},
        "strokeDash": {"field": "rev", "type": "nominal"},
        "order": {"field": "point", "type": "quantitative"},
    },
}


def write_dvc_views(folder: Path, frame: pd.DataFrame, reports: Sequence[DatasetReport]) -> None:
    (folder / "metrics.json").write_text(json.dumps(_headline(frame), indent=1) + "\n", encoding="utf-8")
    plots = folder / "plots"
    plots.mkdir()
    (plots / "template.json").write_text(json.dumps(TEMPLATE, indent=1) + "\n", encoding="utf-8")
    for curve, columns in PLOTS.items():
        rows: list[Sequence[object]] = [("run", "point", *(name.replace("/", "_") for name in columns))]
        for run in (run for report in reports for run in report.curves(curve)):
            name = f"{run.dataset} {run.model} {run.mode} seed {run.seed}"
            points = zip(*(run.curves[curve][column] for column in columns), strict=True)
            rows += [(name, index, x, y if y is None else round(y, 3)) for index, (x, y) in enumerate(points)]
        (plots / f"{curve}.csv").write_text(csv_text(rows), encoding="utf-8")


def _headline(frame: pd.DataFrame) -> dict[str, Any]:
    """Return the means over seeds, by dataset and model. The validation figures are there to compare experiments."""
    open_world = where(frame, task="open-world", variant=MAIN_VARIANTS)
    on_val = where(open_world, split="val", metric="AUC")
    on_test = where(open_world, split="test", metric=("AUC", "HM"))
    episodic = where(frame, task="episodic", variant=("full", "maml"), metric="HM")
    metrics: dict[str, Any] = {}
    for part in (on_val, on_test, episodic):
        for keys, group in groups(part, ["dataset", "model", "mode", "variant", "shots", "split", "metric"]):
            model = "+".join(keys[key] for key in ("model", "variant", "mode") if keys[key] not in ("full", "ff"))
            name = f"{keys['split']}_{keys['metric']}" + ("" if pd.isna(keys["shots"]) else f"_K{keys['shots']}")
            metrics.setdefault(keys["dataset"], {}).setdefault(model, {})[name] = round(group["value"].mean(), 3)
    return metrics
