"""The whole report: results.csv, every table in three forms, a page per dataset, and a front page."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from pipeline.core.errors import counted
from pipeline.core.storage.atomic import write_text
from pipeline.core.text import markdown
from pipeline.evaluation.results import TRANSDUCTIVE
from pipeline.evaluation.space import OPEN_WORLD
from pipeline.reports import episodic_tables
from pipeline.reports.all_tables import Tables, all_tables
from pipeline.reports.dataset_page import TERMS, dataset_page
from pipeline.reports.dataset_report import DatasetReport
from pipeline.reports.latex import latex_document, latex_table
from pipeline.reports.records import groups, means_by, results_csv, results_frame, where
from pipeline.reports.reproduction import PAPERS, reproduction_sections, reproduction_table
from pipeline.reports.table import Table

LINK_TO_TERMS = "The end of [the front page](../README.md) explains the terms."


def write_report(folder: Path, reports: Sequence[DatasetReport]) -> pd.DataFrame:
    """Fill an empty folder, and return the frame of results."""
    frame = results_frame(run for report in reports for run in (*report.open_world, *report.episodic))
    tables = all_tables(frame, reports)
    reproduction = reproduction_table(tables)
    write_text(folder / "results.csv", results_csv(frame))
    files = _table_files(tables) | ({"reproduction": reproduction} if reproduction.rows else {})
    for name, table in files.items():
        _write_table(folder, name, table)
    write_text(folder / "tables.tex", latex_document(name for name, table in files.items() if table.rows))
    leads = {report.name: _lead(where(frame, dataset=report.name)) for report in reports}
    for report in reports:
        place = folder / "datasets" / report.name
        _write_page(place / "README.md", dataset_page(place, report, frame, tables, leads[report.name]))
    _write_page(folder / "README.md", _front_page(reports, leads, tables, reproduction))
    return frame


def _table_files(tables: Tables) -> dict[str, Table]:
    """Return the tables that get files, by their path without its suffix. A paper's get them even if they are empty."""
    return {
        f"{folder}/{name}": table
        for folder, named in tables.items()
        for name, table in named.items()
        if table.rows or folder in PAPERS
    }


def _write_table(folder: Path, name: str, table: Table) -> None:
    """Write the table as CSV and as LaTeX, and as a page unless it lies beside the front page, which shows it."""
    write_text(folder / f"{name}.csv", table.csv())
    write_text(folder / f"{name}.tex", latex_table(table, label=name.replace("/", "-")))
    if "/" in name:
        remark = [episodic_tables.NOT_COMPARABLE] if name.startswith("metacgl/") and table.figures else []
        _write_page(folder / f"{name}.md", [table.section("#"), *remark, LINK_TO_TERMS])


def _lead(frame: pd.DataFrame) -> str:
    """Return one dataset's result in a few sentences. The models that it names are chosen on validation."""
    sentences = []
    full = where(frame, task=OPEN_WORLD, variant="full")
    if best := _best_on_validation(full, "AUC", "HM") or _best_on_validation(full, "accuracy@val-bias"):
        sentences.append(f"In the open world, {best}")
    if best := _best_on_validation(where(frame, task=OPEN_WORLD, variant=TRANSDUCTIVE), "AUC", "HM"):
        sentences.append(f"With adaptation to the unlabelled test photos, {best}")
    for keys, episodes in groups(where(frame, task="episodic", variant=("full", "maml")), ["shots"]):
        photos = counted(keys["shots"], "photo")
        sentences.append(f"In episodes with {photos} of each pair, {_best_on_validation(episodes, 'HM')}")
    return " ".join(sentences) or "No model gave a figure on this dataset."


def _best_on_validation(frame: pd.DataFrame, criterion: str, *other_metrics: str) -> str | None:
    """Return words on the model with the best `criterion`, or None if validation does not give that metric."""
    on_val = where(frame, split="val", metric=criterion)
    if on_val.empty:
        return None
    title, mode, variant = on_val.groupby(["title", "mode", "variant"], sort=False)["value"].mean().idxmax()
    test = where(frame, title=title, mode=mode, variant=variant, split="test")
    means = means_by(test, "metric")
    shown = [name for name in (criterion, *other_metrics) if name in means] or ["accuracy@val-bias"]
    figures = " and ".join(f"{name} **{means[name].text(1)}**" for name in shown)
    name = markdown(episodic_tables.variant_title(title, variant))
    how = f"{'frozen backbone' if mode == 'ff' else mode}, {counted(test['seed'].nunique(), 'seed')}"
    return f"{name} is best on validation, and has {figures} on the test split ({how})."


def _front_page(
    reports: Sequence[DatasetReport], leads: Mapping[str, str], tables: Tables, reproduction: Table
) -> Iterable[str]:
    yield "# Results"
    if reproduction.rows:
        yield from reproduction_sections(reproduction)
        yield from (f"These figures are also in columns ({_other_forms('reproduction')}).", "## The datasets")
    for report in reports:
        title = f"**[{markdown(report.name)}](datasets/{report.name}/README.md).**"
        plain = report.in_plain_words(f"datasets/{report.name}/")
        yield from [title, *plain, leads[report.name]] if plain else [f"{title} {leads[report.name]}"]
        yield from map(markdown, report.notes)
    if tables["sad-sp"]["table1"].rows:
        yield tables["sad-sp"]["table1"].section()
        for report in reports:
            if report.curves("seen-unseen"):
                yield f"![Seen against unseen accuracy](datasets/{report.name}/seen-unseen.png)"
    if tables["metacgl"]["table2"].rows:
        yield from (tables["metacgl"]["table2"].section(), episodic_tables.NOT_COMPARABLE)
    yield "## All tables"
    yield "[results.csv](results.csv) holds every measured figure. Rows marked `published` are the papers' own."
    yield "[tables.tex](tables.tex) is a LaTeX document of all these tables."
    yield "\n".join(_listed(name, table) for name, table in _table_files(tables).items())
    yield TERMS


def _listed(name: str, table: Table) -> str:
    paper = PAPERS.get(name.partition("/")[0])
    return f"- {f'{paper}, ' if paper else ''}[{table.title}]({name}.md) ({_other_forms(name)})"


def _other_forms(name: str) -> str:
    return f"[CSV]({name}.csv), [LaTeX]({name}.tex)"


def _write_page(path: Path, paragraphs: Iterable[str]) -> None:
    write_text(path, "\n\n".join(paragraphs) + "\n")
