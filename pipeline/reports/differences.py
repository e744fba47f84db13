"""Paired differences between open-world models, with intervals over the test split's pairs and over seeds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from pipeline.evaluation.bootstrap import RESAMPLES
from pipeline.evaluation.results import transductive_title
from pipeline.evaluation.space import OPEN_WORLD
from pipeline.reports.dataset_report import DatasetReport
from pipeline.reports.open_world_tables import STANDARD
from pipeline.reports.records import MAIN_VARIANTS, groups, paired_difference, where
from pipeline.reports.table import Difference, Table

INTERVALS = (
    "Figures are differences in percentage points in the open world on the test split, with their 95% intervals. One "
    f"that includes zero may be chance. The interval over pairs is from {RESAMPLES:,} resamples of the test split's "
    "pairs, which both models share. The interval over seeds takes the differences seed by seed."
)


class Entrant(NamedTuple):
    """One model in one mode: its rows of the results on the test split, and its bootstrap, a column for each metric.

    The bootstrap is the mean over its seeds, and empty if it has none.
    """

    figures: pd.DataFrame
    resamples: pd.DataFrame


def differences_table(frame: pd.DataFrame, reports: Sequence[DatasetReport]) -> Table:
    """Return each model's figures less those of its dataset's reference."""
    rows = []
    for report in reports:
        entrants, reference = _entrants(frame, report), report.reference
        if reference not in entrants:
            continue
        for (title, mode), entrant in entrants.items():
            if (title, mode) != reference:
                names = {"dataset": report.name, "model": title, "mode": mode, "against": ", ".join(reference)}
                rows += [names | row for row in _compared(entrant, entrants[reference])]
    caption = f"Each model, less the one that `compare_with` names, or else the best on validation. {INTERVALS}"
    labels = ("dataset", "model", "mode", "against", "interval over")
    return Table("Paired differences", caption, labels, STANDARD, rows, spreads=Difference.SPREADS)


def transduction_table(frame: pd.DataFrame, reports: Sequence[DatasetReport]) -> Table:
    """Return each transductive model's figures less those of the same model without adaptation."""
    rows = []
    for report in reports:
        entrants = _entrants(frame, report)
        for title, mode in entrants:
            adapted = transductive_title(title), mode
            if adapted in entrants:
                seeds = [run.curves["strength"]["value"][0] for run in report.curves("strength") if run.key == adapted]
                chosen = ", ".join(f"{strength:g}" for strength in seeds)
                names = {"dataset": report.name, "model": adapted[0], "mode": mode, "strength": chosen}
                rows += [names | row for row in _compared(entrants[adapted], entrants[title, mode])]
    caption = (
        "Each transductive model, less the same model without adaptation. Validation chose each seed's "
        f"strength, and 0 is no adaptation. {INTERVALS}"
    )
    labels = ("dataset", "model", "mode", "strength", "interval over")
    return Table("What adaptation at test time gains", caption, labels, STANDARD, rows, spreads=Difference.SPREADS)


def _entrants(frame: pd.DataFrame, report: DatasetReport) -> dict[tuple[str, str], Entrant]:
    """Return the dataset's models by their title and mode."""
    test = where(frame, dataset=report.name, task=OPEN_WORLD, split="test", variant=MAIN_VARIANTS, metric=STANDARD)
    entrants = {}
    for keys, figures in groups(test, ["title", "mode"]):
        key = keys["title"], keys["mode"]
        seeds = [pd.DataFrame(run.curves["resamples"]) for run in report.curves("resamples") if run.key == key]
        is_whole = len(seeds) == figures["seed"].nunique()
        entrants[key] = Entrant(figures, pd.concat(seeds).groupby(level=0).mean() if is_whole else pd.DataFrame())
    return entrants


def _compared(first: Entrant, second: Entrant) -> Iterator[dict[str, Any]]:
    """Yield first − second with the percentile interval over pairs, and with Student's over several seeds."""
    if len(first.resamples) and len(second.resamples):
        means = first.figures.groupby("metric")["value"].mean() - second.figures.groupby("metric")["value"].mean()
        bounds = (first.resamples - second.resamples).quantile([0.025, 0.975])
        yield {"interval over": "pairs"} | {name: Difference(means[name], *bounds[name]) for name in STANDARD}
    seeds = len(set(first.figures["seed"]) & set(second.figures["seed"]))
    if seeds > 1:
        by_seed = paired_difference(first.figures, second.figures)
        yield {"interval over": f"{seeds} seeds"} | {name: Difference.of(mean) for name, mean in by_seed.items()}
