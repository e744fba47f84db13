"""Every table of the report, made once. The pages, the CSV files and the LaTeX files are all views of these."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from pipeline.reports import episodic_tables, open_world_tables
from pipeline.reports.analysis_tables import analysis_tables, claim_tables
from pipeline.reports.choice_tables import adapters_table, chosen_table, overrides_table, search_table
from pipeline.reports.confidence_views import threshold_table
from pipeline.reports.data_views import splits_table
from pipeline.reports.dataset_report import DatasetReport
from pipeline.reports.differences import differences_table, transduction_table
from pipeline.reports.pair_table import pair_table
from pipeline.reports.table import Table

# The folder of the tables that are in neither paper.
OTHER_TABLES = "tables"
# The tables by their folder, and by their files' name.
Tables = dict[str, dict[str, Table]]


def all_tables(frame: pd.DataFrame, reports: Sequence[DatasetReport]) -> Tables:
    """Return the tables of all datasets. One whose models were not run has no rows."""
    findings = {report.name: report.findings for report in reports}
    open_world = [run for report in reports for run in report.open_world]
    episodic = [run for report in reports for run in report.episodic]
    attention, disentanglement = claim_tables(frame)
    others = {
        "closed-world": open_world_tables.closed_world_table(frame),
        "differences": differences_table(frame, reports),
        "transductive": transduction_table(frame, reports),
        "pairs": pair_table(reports),
        "validation-bias": open_world_tables.validation_bias_table(frame),
        "predict": open_world_tables.predict_table(frame),
        "thresholds": threshold_table(frame),
        "search": search_table(open_world, "validation AUC"),
        "chosen": chosen_table(open_world),
        "adapters": adapters_table(open_world),
        "sad-sp-gains": open_world_tables.sad_sp_gains_table(frame),
        "gamma": open_world_tables.grid_table(frame),
        "attention": attention,
        "disentanglement": disentanglement,
        "few-shot-errors": episodic_tables.errors_table(frame),
        "few-shot-search": replace(search_table(episodic, "validation HM"), title="The search for few-shot settings"),
        "splits": _of_each_dataset(reports, lambda report: splits_table(report.audit)),
        "overrides": _of_each_dataset(reports, lambda report: overrides_table(report.overrides)),
    }
    return {
        "sad-sp": open_world_tables.paper_tables(frame) | analysis_tables(frame, findings),
        "metacgl": episodic_tables.paper_tables(frame, {report.name: report.audit for report in reports}),
        OTHER_TABLES: others,
    }


def _of_each_dataset(reports: Sequence[DatasetReport], table_of: Callable[[DatasetReport], Table]) -> Table:
    """Return the datasets' tables as one, with a column that names the dataset."""
    tables = {report.name: table_of(report) for report in reports}
    rows = [{"dataset": name} | row for name, table in tables.items() for row in table.rows]
    widest = max(tables.values(), key=lambda table: len(table.labels))
    return replace(widest, labels=("dataset", *widest.labels), rows=rows)
