"""One dataset's page, with its plots."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import pandas as pd

from pipeline.core.storage.arrays import under
from pipeline.core.text import markdown
from pipeline.evaluation.analysis.findings import Findings
from pipeline.evaluation.results import RunResults
from pipeline.reports import analysis_plots, episodic_plots, open_world_plots
from pipeline.reports.all_tables import OTHER_TABLES, Tables
from pipeline.reports.confidence_views import plot_confidence
from pipeline.reports.data_views import audit_markdown, plot_pair_map
from pipeline.reports.dataset_report import REVIEW_PAGE, DatasetReport
from pipeline.reports.episodic_tables import NOT_COMPARABLE
from pipeline.reports.lettering import Lettering
from pipeline.reports.records import where
from pipeline.reports.reproduction import reproduction_sections, reproduction_table
from pipeline.reports.table import Table

EXAMPLES = 4
LISTED_PAIRS = 40
TERMS = """## Terms

| term | meaning |
| --- | --- |
| pair | A state and an object, such as "red hat". It is *seen* if training has photos of it, and else *unseen*. |
| open world | The model chooses among all pairs, including those that do not exist. |
| bias | A number added to every unseen pair's score. Raising it trades accuracy on seen pairs for unseen ones. |
| S, U | The best accuracy that any bias gives on photos of seen pairs, and on photos of unseen pairs. |
| HM, AUC | The best harmonic mean of those two accuracies, and the area under the curve of one against the other. |
| transductive | The model has adapted to the test photos, without their labels, before it is scored on them. |
| mode | The backbone reads the photos. `ff` freezes it, `adapters` tunes small layers in it, and `end-to-end` all. |
| SP, SA, KD | SAD-SP's plain classifiers, its semantic attention, and its knowledge disentanglement. |
| pf, pc | The terms that SA and KD add to SAD-SP's score of the state (s) and of the object (o). |
| episode, K | A small task with new states and objects, learnt from K photos of each of a few pairs. |
| SA, UA in episodes | The accuracy on the pairs that an episode showed, and on their other combinations. |"""


def dataset_page(folder: Path, report: DatasetReport, frame: pd.DataFrame, tables: Tables, lead: str) -> Iterator[str]:
    """Yield the page's paragraphs, and write its plots and its review page to `folder`."""
    frame = where(frame, dataset=report.name)
    plot_pair_map(folder / "pairs.png", report.name, report.manifest)
    if report.review_page:
        (folder / REVIEW_PAGE).write_bytes(report.review_page.html())
    yield from (f"# {markdown(report.name)}", *report.in_plain_words(""), lead, *map(markdown, report.notes))
    yield from reproduction_sections(reproduction_table(tables).only(report.name))
    yield "## Open and closed world"
    yield from _why_skipped(report.open_world) or _open_world(folder, report, tables)
    if len(where(frame, model="sad-sp")):
        yield from _inside_sad_sp(folder, report, frame, tables)
    yield "## Few-shot episodes"
    yield from _why_skipped(report.episodic) or _episodic(folder, report, tables)
    yield from ("## The data", *audit_markdown(report.manifest, report.audit))
    yield _picture("pairs.png", "Which pairs are seen, unseen and absent.")
    if key := Lettering.of(report.manifest).key:
        yield "### Labels that are numbered in the plots"
        yield "No font that matplotlib knows of has their letters. The Noto fonts have most scripts."
        yield "\n".join(f"- {markdown(number)} {markdown(label)}" for number, label in key.items())
    if report.overrides:
        yield tables[OTHER_TABLES]["overrides"].only(report.name).section()
    yield TERMS


def _picture(name: str, caption: str) -> str:
    """Return a plot under its caption, whose first sentence is also its alternative text, and a link to its PDF."""
    return f"{caption} ([PDF]({Path(name).with_suffix('.pdf')}))\n\n![{caption.partition('. ')[0]}]({name})"


def _why_skipped(runs: list[RunResults]) -> list[str]:
    """Return a paragraph if the runs have no figures, and otherwise nothing."""
    if any(run.figures for run in runs):
        return []
    reason = next((run.skipped for run in runs if run.skipped), "No model was run.")
    return [markdown(f"This dataset takes no part in this task. {reason}")]


def _sections(dataset: str, *tables: Table) -> list[str]:
    parts = [table.only(dataset) for table in tables]
    return [part.section("###") for part in parts if part.rows]


def _open_world(folder: Path, report: DatasetReport, tables: Tables) -> Iterator[str]:
    name, others = report.name, tables[OTHER_TABLES]
    yield from _sections(name, tables["sad-sp"]["table1"])
    if runs := report.curves("seen-unseen"):
        open_world_plots.plot_seen_unseen(folder / "seen-unseen.png", name, runs)
        yield _picture("seen-unseen.png", "Seen against unseen accuracy as the bias rises. AUC is the area under it.")
    yield from _sections(name, others["differences"], others["transductive"])
    yield from _sections(name, others["validation-bias"], _first_pairs(others["pairs"], name))
    yield from _sections(name, others["predict"], others["thresholds"])
    if runs := report.curves("coverage"):
        plot_confidence(folder / "confidence.png", name, runs)
        yield _picture("confidence.png", "How far the score of each model's first seed can be trusted.")
    yield from _sections(name, others["closed-world"], others["search"], others["chosen"], others["adapters"])
    if runs := report.curves("training"):
        open_world_plots.plot_training(folder / "training.png", name, runs)
        yield "### Training"
        yield "The epoch with the best validation AUC is kept, except that Facet on a frozen backbone keeps its last."
        yield _picture("training.png", "The validation score, and each loss of the first seed on a scale of its own.")


def _first_pairs(table: Table, dataset: str) -> Table:
    """Return as many of the dataset's pairs as a page has room for, with the models that were run on it."""
    rows = [row for row in table.rows if row["dataset"] == dataset]
    caption = table.caption
    if len(rows) > LISTED_PAIRS:
        caption += f" These are the first {LISTED_PAIRS} of [the whole table](../../{OTHER_TABLES}/pairs.md)."
    models = tuple(model for model in table.figures if any(model in row for row in rows))
    return replace(table, caption=caption, figures=models, rows=rows[:LISTED_PAIRS])


def _inside_sad_sp(folder: Path, report: DatasetReport, frame: pd.DataFrame, tables: Tables) -> Iterator[str]:
    name, paper, others = report.name, tables["sad-sp"], tables[OTHER_TABLES]
    yield "## Inside SAD-SP"
    yield from _sections(name, paper["table2"], others["sad-sp-gains"], paper["table3"], paper["table4"])
    yield from _sections(name, others["gamma"])
    for mode, grid in where(frame, variant="grid", metric="AUC").groupby("mode", sort=False):
        if grid["split"].nunique() == 2:
            open_world_plots.plot_gamma_lines(folder / f"gamma-lines-{mode}.png", f"{name}, {mode}", grid)
            open_world_plots.plot_gamma_map(folder / f"gamma-map-{mode}.png", f"{name}, {mode}", grid)
            yield _picture(f"gamma-lines-{mode}.png", "AUC at each γ. This is the paper's Fig. 7.")
            yield _picture(f"gamma-map-{mode}.png", "The same figures as a map. Each split has its own scale.")
    yield from _sections(name, _first_rows(paper, "table5", name), _first_rows(paper, "table6", name))
    yield from _sections(name, paper["table7"], others["attention"], others["disentanglement"])
    for mode, findings in report.findings.items():
        yield from _analysis(folder, report, mode, findings)


def _analysis(folder: Path, report: DatasetReport, mode: str, findings: Findings) -> Iterator[str]:
    name, manifest = report.name, report.manifest
    yield f"### The paper's Figs. 3 to 6 ({mode}, first seed)"
    analysis_plots.plot_attention(folder / f"attention-{mode}.png", f"{name}: attention", manifest, findings.maps)
    yield _picture(f"attention-{mode}.png", "Mean attention on the test images of seen pairs. Darker is more feasible.")
    for shared in ("object", "state"):
        if points := under(findings.projections, f"{shared}/"):
            picture, title = f"tsne-{shared}-{mode}.png", f"{name}: two pairs with the same {shared}"
            analysis_plots.plot_projections(folder / picture, title, manifest, points)
            caption = (
                f"Each photo's features by t-SNE, with a cross at each pair's mean. Disentangled {shared} features"
            )
            yield _picture(picture, f"{caption} should mix these two pairs.")
    title = f"{name}: tags that SAD-SP's modules changed"
    analysis_plots.plot_gallery(folder / f"gallery-{mode}.png", title, manifest, findings.cases)
    counts = ", ".join(map(analysis_plots.change_text, findings.cases))
    caption = f"Examples of the plain classifiers' tag, above the changed one. On the test split, {counts}."
    yield _picture(f"gallery-{mode}.png", caption)


def _first_rows(paper: dict[str, Table], number: str, dataset: str) -> Table:
    """Return Table 5 or 6 for the few commonest states and objects."""
    table = paper[number]
    in_dataset = (row for row in table.rows if row["dataset"] == dataset)
    kinds = groupby(in_dataset, lambda row: (row["mode"], row["given"]))
    rows = [row for _, of_kind in kinds for row in islice(of_kind, EXAMPLES)]
    return replace(table, rows=rows, caption=f"{table.caption} See [the whole table](../../sad-sp/{number}.md).")


def _episodic(folder: Path, report: DatasetReport, tables: Tables) -> Iterator[str]:
    name, paper, others = report.name, tables["metacgl"], tables[OTHER_TABLES]
    yield NOT_COMPARABLE
    yield from _sections(name, paper["table2"], paper["table3"], paper["table4"], others["few-shot-errors"])
    errors = others["few-shot-errors"].only(name)
    if errors.rows:
        episodic_plots.plot_errors(folder / "unseen-errors.png", name, errors)
        yield _picture("unseen-errors.png", "The two kinds of error, with their ratio at the end of each bar.")
    yield from _sections(name, paper["table1"], others["few-shot-search"])
    if any(run.curves for run in report.episodic):
        episodic_plots.plot_meta_training(folder / "meta-training.png", name, report.episodic)
        yield "### Meta-training"
        yield _picture("meta-training.png", "Validation HM during training. The model at the best point is kept.")
