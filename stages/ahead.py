"""Work of later stages, done by a process that has just trained, so that they need not each import torch.

It goes into the scratch folder alone, where those stages find it.
"""

import contextlib
import sys
from functools import partial

from pipeline.errors import CzslError
from pipeline.settings.params import CACHED
from stages.side_by_side import helpers, may_be_helped
from stages.table import EPISODIC, OPEN_WORLD, function_at
from stages.workspace.layout import Run, Workspace

# With more images the work itself is what takes the time.
MOST_IMAGES = 5000
# With more, a training keeps the cores busy by itself.
MOST_IMAGES_MEANWHILE = 1000
LATER_WORK = {
    OPEN_WORLD: ("infer:scores_of", "analyse:findings_of", "review:work_ahead"),
    EPISODIC: ("evaluate_episodic:work_ahead",),
}


def meanwhile(workspace: Workspace, run: Run) -> contextlib.AbstractContextManager[None]:
    """The review's cross-validation does not wait for Facet's training, and takes about as long."""
    manifest = workspace.manifest(run.dataset)
    is_small = not manifest.why_no_open_world and len(manifest.rows) <= MOST_IMAGES_MEANWHILE
    if is_small and run.model == "facet" and may_be_helped(workspace, run):
        return helpers([partial(function_at("review:work_ahead"), workspace, run)])
    return contextlib.nullcontext()


def work_ahead(workspace: Workspace, run: Run) -> None:
    has_trained = "pipeline.training.open_world" in sys.modules
    if has_trained and run.mode == CACHED and len(workspace.manifest(run.dataset).rows) <= MOST_IMAGES:
        with contextlib.suppress(CzslError):  # the stage whose work it is will report it
            for work in LATER_WORK[run.task]:
                function_at(work)(workspace, run)
