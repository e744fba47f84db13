"""What a paper takes from the report: LaTeX, PDF, paired differences, each pair's accuracy and the closed world."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from toys import czsl, error_of, read_table, set_params

from pipeline.core.text import markdown
from pipeline.evaluation.results import RunResults
from pipeline.reports.latex import escaped, latex_document, latex_table
from pipeline.reports.table import Difference, Mean, Table

ODD_LABELS = [r"\end{table}", "50% & $5 #1", "[red]", "*new*", "a_b^c~{d", '<5" | x>', "e\u0301\x07\n--", "^^5c"]


def stated(metric, task="open-world"):
    """Return each model's mean on the test split, from results.csv."""
    results = read_table(Path("reports/results.csv")).query("split == 'test' and variant == 'full'")
    return results[(results["metric"] == metric) & (results["task"] == task)].groupby("model")["value"].mean()


def test_a_table_becomes_booktabs():
    rows = [{"model": "KG-SP*", "AUC": Mean(22.214, 1.5)}, {"model": "A & B", "gain": Difference(-0.5, -1, 0.001)}]
    caption = f'The mode `ff` is "frozen", on {markdown("my_net<`1`>")}.'
    text = latex_table(Table("Table 1: results", caption, ("model",), ("AUC", "gain"), rows, {"gain": "γ2"}), "one")
    assert text.partition("\\begin{tabular}")[2].splitlines()[:7] == [
        "{lrr}",
        r"\toprule",
        r"model & AUC & $\gamma$2 \\",
        r"\midrule",
        r"KG-SP{*} & 22.21 $\pm$ 1.50 & \textendash{} \\",
        r"A \& B & \textendash{} & $-$0.50 ($-$1.00 to 0.00) \\",
        r"\bottomrule",
    ]
    assert r"{Results. The mode \texttt{ff} is ``frozen'', on my\_net\textless{}\`{}1\`{}\textgreater{}.}" in text


@pytest.mark.parametrize("label", ODD_LABELS)
def test_a_label_brings_no_command_or_special_character_into_latex(label):
    harmless = r"\\[&%$#_{}]|\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{}|\\texttt\{\\char34}|\{[][*]?}"
    assert re.fullmatch(r"[a-z\d é-]*", re.sub(harmless, "", escaped(label)))


def test_a_long_table_continues_in_further_floats_and_keeps_every_row():
    text = latex_table(Table("Pairs", "", ("n",), (), [{"n": number} for number in range(90)]), "pairs")
    assert (text.count(r"\begin{table}"), text.count(r"\label")) == (3, 1)
    assert re.findall(r"^(\d+) \\\\$", text, re.M) == [str(number) for number in range(90)]


@pytest.mark.slow
def test_the_reports_latex_compiles_and_so_do_odd_labels(finished):
    if not shutil.which("pdflatex") or subprocess.run(["kpsewhich", "booktabs.sty"], check=False).returncode:
        pytest.skip("LaTeX with booktabs is not installed")
    rows = [{"label": label} for label in ODD_LABELS]
    Path("reports/odd.tex").write_text(latex_table(Table("Odd", "", ("label",), (), rows), "odd"), encoding="utf-8")
    Path("reports/only-odd.tex").write_text(latex_document(["odd"]))
    for name in ("tables", "only-odd"):
        command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", name]
        subprocess.run(command, cwd="reports", check=True, capture_output=True)
        assert not re.findall(r"Overfull|Float too large", Path(f"reports/{name}.log").read_text(errors="replace"))


@pytest.mark.slow
def test_every_table_has_latex_and_every_plot_a_pdf_with_its_fonts(finished):
    tables = [path for path in Path("reports").glob("*/*.csv") if path.parent.name != "plots"]
    assert Path("reports/tables/closed-world.csv") in tables
    for path in tables:
        text = path.with_suffix(".tex").read_text(encoding="utf-8")
        assert text.count("\\\\\n") - text.count(r"\toprule") == len(read_table(path))
    plots = [path.with_suffix(".pdf").read_bytes() for path in Path("reports").rglob("*.png")]
    assert len(plots) > 8
    for pdf in plots:
        assert b"/FontFile2" in pdf
        assert not re.search(rb"/Type3|/CreationDate", pdf)


@pytest.mark.slow
def test_the_closed_world_and_the_pairs_add_up_to_the_results(finished):
    closed = read_table(Path("reports/tables/closed-world.csv")).set_index("model")
    assert closed["AUC"]["SAD-SP"] == pytest.approx(stated("AUC", "closed-world")["sad-sp"], abs=1e-3)
    pairs = read_table(Path("reports/tables/pairs.csv"))
    test = read_table(Path("data/raw/toy/manifest.csv")).query("split == 'test'")
    assert dict(pairs.set_index(["state", "object"])["test photos"]) == dict(test.value_counts(["state", "object"]))
    for kind, metric in (("seen", "S@val-bias"), ("unseen", "U@val-bias")):
        rows = pairs[pairs["kind"] == kind]
        assert np.average(rows["SAD-SP"], weights=rows["test photos"]) == pytest.approx(stated(metric)["sad-sp"], 1e-4)


@pytest.mark.slow
def test_differences_are_taken_against_the_best_on_validation_or_the_chosen_model(finished, blank_plots):
    def resampled_areas(model):
        paths = Path("data/results/toy/open-world/evaluate").glob(f"{model}-ff-*")
        return np.mean([RunResults.read(path).curves["resamples"]["AUC"] for path in paths], axis=0)

    on_val = read_table(Path("reports/results.csv")).query("task == 'open-world' and split == 'val'")
    best = on_val.query("metric == 'AUC' and variant == 'full'").groupby("model")["value"].mean().idxmax()
    assert set(read_table(Path("reports/tables/differences.csv"))["against"]) == {
        {"facet": "Facet, ff", "sad-sp": "SAD-SP, ff", "visprod-pp": "VisProd++, ff"}[best]
    }
    set_params(finished, compare_with="visprod-pp-ff")
    czsl("report")
    table = read_table(Path("reports/tables/differences.csv")).set_index(["model", "interval over"])
    assert list(table.index) == [(model, over) for model in ("Facet", "SAD-SP") for over in ("pairs", "2 seeds")]
    bounds = np.percentile(resampled_areas("facet") - resampled_areas("visprod-pp"), [2.5, 97.5])
    expected = [stated("AUC")["facet"] - stated("AUC")["visprod-pp"], *bounds]
    assert list(table.loc["Facet", "pairs"][["AUC", "AUC low", "AUC high"]]) == pytest.approx(expected, abs=1e-3)
    set_params(finished, compare_with="visprod-p")
    assert "Did you mean 'visprod-pp'?" in error_of("report")
