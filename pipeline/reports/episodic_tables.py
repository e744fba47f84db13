"""The MetaCGL paper's Tables 1 to 4, as views of the results."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pipeline.data.audit import Audit
from pipeline.evaluation.results import TRANSDUCTIVE
from pipeline.reports.records import groups, means_by, published_frame, seed_count, where, with_sources
from pipeline.reports.table import Table

MAIN = ("UA", "SA", "HM")
LABELS = ("dataset", "K", "model", "mode", "source", "interval over")
INTERVALS = "Figures are percentages on test episodes, with a 95% interval over the episodes, or over several seeds."
NOT_COMPARABLE = (
    "Few-shot figures from a pretrained backbone are not comparable with the MetaCGL paper's. Its networks appear to "
    "have been trained from scratch at 84 pixels, and it does not give the sizes of its episodes."
)


def paper_tables(frame: pd.DataFrame, audits: Mapping[str, Audit]) -> dict[str, Table]:
    test = where(frame, task="episodic", split="test").sort_values("shots", kind="stable")
    ablated = test[~test["variant"].isin(["full", "maml"])]
    whole = where(test, variant="full").merge(ablated[["dataset", "model", "shots"]].drop_duplicates())
    main = (
        "A model learns from K photos of each of a few pairs. SA is its accuracy on those pairs, UA on their other "
        f"combinations, and HM the harmonic mean. Prim 1 is the state, and Prim 2 the object. {INTERVALS}"
    )
    ablations = (
        "MetaCGL is trained again without (w/o) its graph (G), correlation map (M), bi-level optimisation (BO) or "
        f"Compositional Mixup (CM). {INTERVALS}"
    )
    maml = f"A baseline is fitted on each episode's photos. With MAML it also learns where to start. {INTERVALS}"
    figures = (*MAIN, "Prim 1 HM", "Prim 2 HM")
    return {
        "table1": _statistics(audits),
        "table2": Table("Table 2: few-shot results", main, LABELS, figures, _rows(where(test, variant="full"), 2)),
        "table3": Table("Table 3: ablations", ablations, LABELS, MAIN, _rows(pd.concat([ablated, whole]), 3)),
        "table4": Table("Table 4: with MAML", maml, LABELS, MAIN, _rows(where(test, variant=("full", "maml")), 4)),
    }


def errors_table(frame: pd.DataFrame) -> Table:
    test = where(frame, task="episodic", split="test", variant=("full", "maml")).sort_values("shots", kind="stable")
    caption = (
        "The share of the photos of unseen pairs that are taken for a seen pair (U→S), and for a wrong unseen pair "
        f"(U→U). A high U→S shows that a model clings to the pairs that it was shown. {INTERVALS}"
    )
    labels = ("dataset", "K", "model", "mode")
    headings = {"U->S": "U→S", "U->U": "U→U"}
    return Table("Where unseen pairs go wrong", caption, labels, tuple(headings), _rows(test, None), headings)


def variant_title(title: str, variant: str) -> str:
    return {"full": title, TRANSDUCTIVE: title, "maml": f"{title} + MAML"}.get(variant, f"{title} {variant}")


def _rows(measured: pd.DataFrame, number: int | None) -> list[dict[str, Any]]:
    """Return the measured rows, with those of the paper's table of that number."""
    rows = []
    both = with_sources(measured, f"metacgl/table{number}")
    for keys, group in groups(both, ["dataset", "source", "shots", "title", "mode", "variant"]):
        seeds = seed_count(group)
        interval = {None: None, 1: "episodes"}.get(seeds, f"{seeds} seeds")
        names = {"K": keys["shots"], "model": variant_title(keys["title"], keys["variant"]), "interval over": interval}
        rows.append(keys | names | means_by(group, "metric"))
    return rows


def _statistics(audits: Mapping[str, Audit]) -> Table:
    rows: list[dict[str, Any]] = []
    for dataset, audit in audits.items():
        for split, counts in audit.episodic_splits.items():
            rows.append({"dataset": dataset, "source": "measured", "split": split} | counts)
        for keys, group in groups(published_frame("metacgl/table1", [dataset]), ["variant"]):
            counts = dict(zip(group["metric"], map(int, group["value"]), strict=True))
            rows.append({"dataset": dataset, "source": "published", "split": keys["variant"]} | counts)
    labels = ("dataset", "source", "split", "pairs", "states", "objects", "images")
    return Table("Table 1: episodic splits", "Measured rows count the pairs with enough images.", labels, (), rows)
