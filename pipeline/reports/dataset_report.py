"""All that the report knows of one dataset."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pipeline.core.text import markdown
from pipeline.data.audit import Audit
from pipeline.data.manifest import Manifest
from pipeline.evaluation.analysis.findings import Findings
from pipeline.evaluation.results import RunResults, transductive_title
from pipeline.evaluation.space import OPEN_WORLD
from pipeline.reports.records import results_frame, where
from pipeline.reports.review.page import Page

REVIEW_PAGE = "review.html"


@dataclass(frozen=True)
class DatasetReport:
    """A dataset with its results. `notes` are plain sentences on how it was run. `findings` are by mode.

    `overrides` is its part of that section of params.yaml, and `compared_with` holds the model and the mode of the runs
    that `compare_with` names. A user's dataset also has its `accuracy` in plain sentences, and a review page.
    """

    name: str
    manifest: Manifest
    audit: Audit
    notes: list[str] = field(default_factory=list)
    open_world: list[RunResults] = field(default_factory=list)
    episodic: list[RunResults] = field(default_factory=list)
    findings: dict[str, Findings] = field(default_factory=dict)
    accuracy: list[str] = field(default_factory=list)
    review_page: Page | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    compared_with: list[tuple[str, str]] = field(default_factory=list)

    @cached_property
    def reference(self) -> tuple[str, str] | None:
        """The title and mode of the model that others are compared with: the best on validation of those named."""
        named = [run for run in self.open_world if (run.model, run.mode) in self.compared_with]
        frame = results_frame(named if self.compared_with else self.open_world)
        for metric in ("AUC", "accuracy@val-bias"):
            on_val = where(frame, task=OPEN_WORLD, variant="full", split="val", metric=metric)
            if len(on_val):
                title, mode = on_val.groupby(["title", "mode"], sort=False)["value"].mean().idxmax()
                return title, mode
        return None

    def in_plain_words(self, folder: str) -> list[str]:
        """Return paragraphs on the accuracy, and a link to the review page, which lies in `folder`."""
        link = f"[Review the mistakes and the doubtful labels]({folder}{REVIEW_PAGE}) in a browser."
        return ["\n".join(f"- {markdown(line)}" for line in self.accuracy), link] if self.review_page else []

    def curves(self, name: str) -> list[RunResults]:
        """Return the open-world runs that have that curve. Transductive curves count as a run of their own."""
        return [run for run in self._plain_and_transductive() if run.curves.get(name)]

    def _plain_and_transductive(self) -> Iterator[RunResults]:
        for run in self.open_world:
            yield run
            model, title = transductive_title(run.model), transductive_title(run.title)
            yield replace(run, model=model, title=title, curves=run.transductive_curves)
