"""How the models were set up: what params.yaml overrides, and what validation chose."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pipeline.evaluation.results import RunResults
from pipeline.reports.episodic_tables import variant_title
from pipeline.reports.table import Mean, Table
from pipeline.training.params import flattened
from pipeline.training.search import best_settings


def overrides_table(overrides: dict[str, Any]) -> Table:
    """Return a row for each section of params.yaml that a dataset overrides."""
    sections = defaultdict[str, dict[str, Any]](dict)
    for dotted_key, value in flattened(overrides):
        section, _, key = dotted_key.rpartition(".")
        sections[section.replace(".models.", ", for ")][key] = value
    rows = [{"section": section or "top level", "values": _text(values)} for section, values in sections.items()]
    caption = "For one dataset, `overrides` in params.yaml replaces these settings."
    return Table("The dataset's own settings", caption, ("section", "values"), (), rows)


def search_table(runs: Sequence[RunResults], measure: str) -> Table:
    """Return a row for each trial of each model's search, which its seeds and modes share."""
    searches = {
        (run.dataset, variant_title(run.title, variant)): trials
        for run in runs
        for variant, trials in run.searches.items()
        if trials
    }
    rows = []
    for (dataset, model), trials in searches.items():
        for trial in trials:
            score = "diverged" if trial["merit"] is None else f"{trial['merit']:.1f}"
            kept = "kept" if trial["settings"] == best_settings(trials) else ""
            tried = _text(trial["settings"])
            rows.append({"dataset": dataset, "model": model, "tried": tried, measure: score, "outcome": kept})
    caption = "Every model tries the same values, on a frozen backbone with seed 0, and keeps the best on validation."
    return Table("The search for settings", caption, ("dataset", "model", "tried", measure, "outcome"), (), rows)


def chosen_table(runs: Sequence[RunResults]) -> Table:
    """Return what was tuned after training. Facet's weights are left out: each expert's has a scale of its own."""
    rows = [
        {"dataset": run.dataset, "model": run.title, "mode": run.mode, "seed": run.seed, "chosen": _text(run.chosen)}
        for run in runs
        if run.chosen and run.model != "facet"
    ]
    caption = "These values are set after training. `dropped_share` is the share of pairs ruled out as not feasible."
    return Table("Chosen on validation", caption, ("dataset", "model", "mode", "seed", "chosen"), (), rows)


def adapters_table(runs: Sequence[RunResults]) -> Table:
    """Return a row for each run with adapters, which says whether validation kept them."""
    rows = []
    for run in runs:
        if trial := run.curves.get("adapters"):
            kept = "the adapters" if trial["kept"][0] else "the frozen backbone"
            scores = {name: Mean(trial[name][0]) for name in ("frozen", "tuned")}
            rows.append({"dataset": run.dataset, "model": run.title, "seed": run.seed, "kept": kept} | scores)
    caption = (
        "The validation AUC on the frozen backbone, and with adapters. Where they gain nothing, the rows of the mode "
        "`adapters` are those of the frozen backbone."
    )
    labels = ("dataset", "model", "seed", "kept")
    return Table("Adapters on validation", caption, labels, ("frozen", "tuned"), rows, spreads=())


def _text(settings: dict[str, Any]) -> str:
    return ", ".join(
        f"{key} = {value:g}" if isinstance(value, float) else f"{key} = {value}" for key, value in settings.items()
    )
