"""The table with a row for each pair of the test split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Any

import numpy as np

from pipeline.reports.dataset_report import DatasetReport
from pipeline.reports.open_world_plots import run_title
from pipeline.reports.table import Mean, Table

LABELS = ("dataset", "state", "object", "kind", "train photos", "test photos", "most often taken for")


def pair_table(reports: Sequence[DatasetReport]) -> Table:
    """Return each model's accuracy on each pair. The unseen pairs come first, and of each kind the commonest."""
    rows = [
        row
        for report in reports
        for row in sorted(_rows(report), key=lambda row: (row["kind"] == "seen", -row["test photos"]))
    ]
    models = dict.fromkeys(run_title(run) for report in reports for run in report.curves("pairs"))
    caption = (
        "The percentage of each pair's test photos that are right in the open world at the validation bias, as the "
        "mean over seeds. The commonest mistake is that of the first seed of the model that differences are taken "
        "against."
    )
    return Table("Accuracy on each pair", caption, LABELS, tuple(models), rows, spreads=())


def _rows(report: DatasetReport) -> Iterator[dict[str, Any]]:
    manifest, runs = report.manifest, report.curves("pairs")
    accuracies = defaultdict[int, dict[str, list[float]]](dict)
    for run in runs:
        for pair, accuracy in zip(run.curves["pairs"]["pair"], run.curves["pairs"]["accuracy"], strict=True):
            accuracies[pair].setdefault(run_title(run), []).append(accuracy)
    reference = next((run.curves["pairs"] for run in runs if run.key == report.reference), None)
    mistakes = dict(zip(reference["pair"], reference["taken for"], strict=True)) if reference else {}
    size = len(manifest.states) * len(manifest.objects)
    train, test = (np.bincount(manifest.pairs[manifest.indices(split)], minlength=size) for split in ("train", "test"))

    def labels_of(pair: int) -> tuple[str, str]:
        state, object_ = divmod(pair, len(manifest.objects))
        return manifest.states[state], manifest.objects[object_]

    for pair, by_model in accuracies.items():
        kind = "seen" if train[pair] else "unseen"
        mistake = None if mistakes.get(pair) is None else " ".join(labels_of(mistakes[pair]))
        labels = (report.name, *labels_of(pair), kind, int(train[pair]), int(test[pair]), mistake)
        yield {model: Mean(mean(seeds)) for model, seeds in by_model.items()} | dict(zip(LABELS, labels, strict=True))
