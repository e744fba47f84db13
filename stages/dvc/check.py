"""check: validate params.yaml and the files that it names, and write the files by which DVC sees what is stale."""

import logging

from pipeline.core.errors import CzslError
from pipeline.core.storage.formats import Format
from pipeline.encoders.tokens import require_tower
from pipeline.training.params import ADAPTERS
from stages.workspace.from_0_1 import has_dvc_yaml_of_0_1
from stages.workspace.installation import under_dvc
from stages.workspace.layout import Run, Workspace
from stages.workspace.ownership import OUTPUT_NAME, files_under
from stages.workspace.stage_table import EPISODIC, OPEN_WORLD, STAGES
from stages.workspace.stamp_params import backbone_params, vector_params
from stages.workspace.stamps import stamp_of

log = logging.getLogger(__name__)

STAMP = Format("stamp", 1, "Run `dvc repro` to make it again.")


def check(workspace: Workspace) -> None:
    """Raise if a file that the params name is missing, or if a run needs a text tower or tokens and has none."""
    if has_dvc_yaml_of_0_1(workspace.root):
        message = f"{workspace.root / 'dvc.yaml'} is czsl 0.1's, and no longer runs. Run `czsl-stage init .` once."
        if under_dvc():  # that dvc.yaml runs this first, so DVC has deleted nothing yet
            raise CzslError(message)
        log.warning("%s", message)
    for dataset in workspace.params.datasets:
        backbone_params(workspace, Run(dataset))
        vector_params(workspace, Run(dataset))
        for run in (*workspace.runs(dataset, OPEN_WORLD), *workspace.runs(dataset, EPISODIC)):
            workspace.reads_text(run)
            if run.entry.tokens:
                require_tower(workspace.backbone(run), f"{run.entry.title}, which reads tokens,")
            if run.mode == ADAPTERS and run.task == OPEN_WORLD:
                require_tower(workspace.backbone(run), "Tuning adapters")


def write_stamps(workspace: Workspace, dataset: str) -> None:
    """Write the stamp's file that each later stage depends on in dvc.yaml, and delete those of runs that are gone."""
    old = {path for path in files_under(workspace.root / "data/stamps" / dataset) if OUTPUT_NAME.fullmatch(path.name)}
    for name, stage in list(STAGES.items())[1:]:  # all but `download`
        for run in workspace.runs(dataset, stage.task) if stage.task else [Run(dataset)]:
            stamp, path = stamp_of(workspace, name, run, with_outputs=False), workspace.stamp_file(name, run)
            STAMP.write_json(path, {"params": stamp.params, "inputs": stamp.inputs, "code": stamp.code})
            old.discard(path)
    for path in old:
        path.unlink()
