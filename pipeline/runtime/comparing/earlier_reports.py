"""Learn some of a model's training photos from its `held-out.csv`, if it has no record of them."""

import contextlib
import csv
import html
import json
from pathlib import Path

from pipeline.core.storage.file_sets import current_file
from pipeline.data.inventory import take_inventory
from pipeline.data.reading.columns import id_key
from pipeline.data.splits.lookalikes import signature_table
from pipeline.runtime.comparing.training_record import TrainingRecord
from pipeline.runtime.model_folder import DESCRIPTION, EXPORT
from pipeline.runtime.reports_folder import PAGE, TABLE, reports_folder


def record_from_table(model: Path, scratch: Path) -> TrainingRecord | None:
    """Return what the model's `held-out.csv` tells. It lists one photo of most products, by a path that may be gone."""
    with contextlib.suppress(OSError, UnicodeError, csv.Error, KeyError):
        table = _own_table(model)
        if table is None:
            return None
        with table.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, restval=""))
        signatures = take_inventory([row["image"] for row in rows], scratch / "inventory.json", True).signatures
        products = frozenset(id_key(row["group"]) for row in rows if row["group"])
        if signatures:
            table_of_signatures = signature_table(list(signatures.values()))
            return TrainingRecord(list(signatures), products, table_of_signatures, partial_source=table)
    return None


def _own_table(model: Path) -> Path | None:
    """Return the path of `held-out.csv`, unless it may be left from another model that once had this folder."""
    description = EXPORT.read_json(current_file(model, DESCRIPTION))
    if description.get("command"):  # the `fit` of czsl 0.2 wrote its reports into the model's folder
        return model / TABLE
    reports = reports_folder(model)
    if any(reports.glob("held-out-*.csv")):  # a later `fit` found the table changed, and kept it
        return None
    page = html.unescape((reports / PAGE).read_text(encoding="utf-8"))
    # The page quotes the summary of its own model, but for the figures that it shows as a table.
    remarks = [line for line in description.get("summary", "").splitlines() if " right on " not in line]
    quoted = (line in page or json.dumps(line) in page for line in remarks)
    return reports / TABLE if remarks and all(quoted) else None
