"""The SAD-SP paper's Tables 1 to 4, and the other open-world tables, as views of the results."""

from typing import Any

import pandas as pd

from pipeline.core.text import markdown
from pipeline.evaluation.blend import BRANCH_ABLATIONS, MODULE_ABLATIONS
from pipeline.evaluation.results import TRANSDUCTIVE
from pipeline.evaluation.space import CLOSED_WORLD, OPEN_WORLD
from pipeline.reports.records import MAIN_VARIANTS, groups, means_by, paired_difference, seed_count, where, with_sources
from pipeline.reports.table import Table

STANDARD = ("S", "U", "HM", "AUC")
# The metrics at a single bias, with their headings.
AT_ONE_BIAS = {"S": "seen", "U": "unseen", "HM": "HM", "accuracy": "whole pair", "state": "state", "object": "object"}
INTERVALS = "Figures are percentages on the test split. With several seeds, each is a mean with its 95% interval."


def paper_tables(frame: pd.DataFrame) -> dict[str, Table]:
    test = where(frame, task=OPEN_WORLD, split="test")
    return {
        "table1": _comparison(test),
        "table2": _modules(test),
        "table3": _branches(test, 3, "AUC"),
        "table4": _branches(test, 4, "HM"),
    }


def closed_world_table(frame: pd.DataFrame) -> Table:
    caption = f"Here a model chooses only among the seen pairs and those that the test split shows. {INTERVALS}"
    test = where(frame, task=CLOSED_WORLD, split="test", variant=MAIN_VARIANTS)
    labels = ("dataset", "model", "mode", "seeds")
    return Table("Closed world", caption + _on_transduction(test), labels, STANDARD, model_rows(test))


def validation_bias_table(frame: pd.DataFrame) -> Table:
    caption = (
        "The standard protocol takes the best bias for each figure on the test split itself. These figures are at "
        "one bias, that with the best HM on validation. The whole pair, the state and the object "
        f"count all test images. AUC-exact is AUC over every bias, and not a sample of them. {INTERVALS}"
    )
    test = where(frame, task=OPEN_WORLD, split="test", variant=MAIN_VARIANTS)
    caption += _on_transduction(test)
    labels, rows = ("dataset", "model", "mode"), model_rows(test)
    headings = {f"{name}@val-bias": heading for name, heading in AT_ONE_BIAS.items()}
    return Table("Accuracy at the validation bias", caption, labels, (*headings, "AUC-exact"), rows, headings)


def predict_table(frame: pd.DataFrame) -> Table:
    caption = (
        "How often `predict` is right without `--unseen-share`. Facet sets its bias by the share of new pairs that it "
        f"expects, and any other model takes the one with the best HM on validation. {INTERVALS}"
    )
    headings = {f"{name}@predict": heading for name, heading in AT_ONE_BIAS.items()}
    rows = model_rows(where(frame, task=OPEN_WORLD, split="test", variant="full", metric=list(headings)))
    return Table("The accuracy of the tags", caption, ("dataset", "model", "mode"), tuple(headings), rows, headings)


def sad_sp_gains_table(frame: pd.DataFrame) -> Table:
    test = where(frame, task=OPEN_WORLD, split="test", metric=("HM", "AUC"))
    rows = []
    for keys, group in groups(test, ["dataset", "mode"]):
        sad_sp = where(group, model="sad-sp")
        rivals = {name: where(sad_sp, variant=name) for name in MODULE_ABLATIONS}
        rivals |= dict(iter(where(group, variant="full").groupby("title", sort=False)))
        for name, rival in rivals.items():
            difference = paired_difference(where(sad_sp, variant="full"), rival)
            if difference and name != "SAD-SP":
                rows.append(keys | {"difference": f"SAD-SP − {name}"} | difference)
    caption = f"Differences are taken seed by seed. One whose interval includes zero may be chance. {INTERVALS}"
    return Table(
        "What SAD-SP gains over its parts and over other models",
        caption,
        ("dataset", "mode", "difference"),
        ("HM", "AUC"),
        rows,
    )


def grid_table(frame: pd.DataFrame) -> Table:
    """Return the γ with the best mean validation AUC, beside the γ that params.yaml asks for."""
    rows = []
    for keys, group in groups(where(frame, task=OPEN_WORLD, metric="AUC").dropna(subset="gamma2"), ["dataset", "mode"]):
        grid, cells = where(group, variant="grid"), {"in params.yaml": where(group, variant="full")}
        on_val = where(grid, split="val")
        if len(on_val):
            gamma2, gamma3 = on_val.groupby(["gamma2", "gamma3"])["value"].mean().idxmax()
            cells["best on validation"] = where(grid, gamma2=gamma2, gamma3=gamma3)
        for name, cell in cells.items():
            if len(cell):
                gammas = {"γ": name, "γ2": float(cell["gamma2"].iloc[0]), "γ3": float(cell["gamma3"].iloc[0])}
                rows.append(keys | gammas | means_by(cell, "split"))
    caption = (
        "γ2 weighs SAD-SP's attention and γ3 its disentangled features. The other tables use the γ in params.yaml. "
        "The test figure plays no part in choosing the best."
    )
    headings = {"val": "validation AUC", "test": "test AUC"}
    return Table("The weights γ", caption, ("dataset", "mode", "γ", "γ2", "γ3"), tuple(headings), rows, headings)


def model_rows(frame: pd.DataFrame, *more_keys: str) -> list[dict[str, Any]]:
    """Return a row for each dataset, model and mode, with the mean of each metric."""
    return [
        keys | {"model": keys["title"], "seeds": seed_count(group)} | means_by(group, "metric")
        for keys, group in groups(frame, ["dataset", "title", "mode", *more_keys])
    ]


def _on_transduction(frame: pd.DataFrame) -> str:
    """Return the sentence that a caption needs if some of these figures are transductive."""
    if where(frame, variant=TRANSDUCTIVE).empty:
        return ""
    return " A transductive model has adapted to the test photos without their labels, which `predict` never does."


def _comparison(test: pd.DataFrame) -> Table:
    caption = (
        "A model chooses among all combinations of a state and an object. S and U are its best accuracy on seen and on "
        f"unseen pairs, HM and AUC sum up both, and higher is better. The mode `ff` is a frozen backbone. {INTERVALS}"
    )
    rows = model_rows(with_sources(where(test, variant=MAIN_VARIANTS), "sad-sp/table1"), "source")
    caption += _on_transduction(test)
    if any(row["model"].endswith("*") for row in rows):
        caption += " A star marks a model that uses outside knowledge, such as word vectors."
    if backbones := sorted(set(test["backbone"])):
        caption += f" Measured rows are on {markdown(' or '.join(backbones))}."
    if any(row["source"] == "published" for row in rows):
        caption += " Published rows are on ResNet18, except those on CLIP, which are from the TOMCAT paper."
    labels = ("dataset", "model", "mode", "source", "seeds")
    return Table("Table 1: open-world results", caption, labels, STANDARD, rows)


def _modules(test: pd.DataFrame) -> Table:
    measured = where(test, model="sad-sp", variant=[*MODULE_ABLATIONS, "full"], metric=("AUC", "HM"))
    rows = [
        keys | means_by(group.replace({"variant": {"full": "SAD-SP"}}), "variant")
        for keys, group in groups(with_sources(measured, "sad-sp/table2"), ["dataset", "mode", "source", "metric"])
    ]
    caption = (
        "One trained SAD-SP, with modules switched off when it predicts. SP has only the plain classifiers, SA-SP adds "
        f"semantic attention, KD-SP adds knowledge disentanglement, and SAD-SP has both. {INTERVALS}"
    )
    labels = ("dataset", "mode", "source", "metric")
    return Table("Table 2: modules", caption, labels, (*MODULE_ABLATIONS, "SAD-SP"), rows)


def _branches(test: pd.DataFrame, number: int, metric: str) -> Table:
    measured = where(test, model="sad-sp", metric=metric)
    both = with_sources(where(measured, variant=list(BRANCH_ABLATIONS)), f"sad-sp/table{number}")
    rows = []
    for keys, group in groups(both, ["dataset", "mode", "source", "variant"]):
        row = keys | {"disabled": keys["variant"].removeprefix("no ")} | means_by(group, "metric")
        if keys["source"] == "measured":
            full = where(measured, dataset=keys["dataset"], mode=keys["mode"], variant="full")
            row["change"] = paired_difference(group, full).get(metric)
        rows.append(row)
    caption = (
        "pf(s|o) is the attention on states given the object, and pf(o|s) the reverse. pc(s) and pc(o) are the state "
        f"and the object by the disentangled features. The change is from the whole SAD-SP. {INTERVALS}"
    )
    labels = ("dataset", "mode", "source", "disabled")
    return Table(f"Table {number}: {metric} without a branch", caption, labels, (metric, "change"), rows)
