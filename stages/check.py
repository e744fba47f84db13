"""check: validate params.yaml and the files that it names, and write the files by which DVC sees what is stale."""

from pipeline.storage.code import ROOT, code_digests
from pipeline.storage.digests import file_digest, value_digest
from pipeline.storage.formats import Format
from stages.table import EPISODIC, OPEN_WORLD, STAGES
from stages.workspace.installation import use_this_installation
from stages.workspace.layout import Run, Workspace
from stages.workspace.ownership import OUTPUT_NAME, files_under, rescue
from stages.workspace.splits import keep_splits, kept_splits
from stages.workspace.stamp_params import backbone_params, vector_params
from stages.workspace.stamps import stamp_of

STAMP = Format("stamp", 1, "Run `dvc repro` to make it again.")


def check(workspace: Workspace) -> None:
    """A dvc.yaml of czsl 0.1 runs this first, and watches five fingerprints in place of stamps."""
    datasets = [Run(dataset) for dataset in workspace.params.datasets]
    weights, vectors = ([dict(group(workspace, x)) for x in datasets] for group in (backbone_params, vector_params))
    runs = [run for x in datasets for task in (OPEN_WORLD, EPISODIC) for run in workspace.runs(x.dataset, task)]
    for run in runs:
        workspace.reads_text(run)  # it refuses a model that needs a text tower and has none
    if workspace.has_released_dvc_yaml:
        for name in workspace.params.sources:  # that dvc.yaml is about to delete the manifests
            keep_splits(workspace, name, kept_splits(workspace, name))
        plugins = code_digests([], plugins=[file for run in runs for file in run.entry.plugin_files])
        code = [file_digest(file) for name in ("pipeline", "stages") for file in sorted((ROOT / name).rglob("*.py"))]
        training = [plugins, workspace.params.distributed.size, weights, vectors]
        watched = {
            "weights": weights,
            "vectors": vectors,
            "plugins": plugins,
            "base-code": code,
            "feeding-code": training,
        }
        for name, value in watched.items():
            STAMP.write_json(workspace.root / f"data/checks/{name}.json", {"digest": value_digest(value)})


def prepare_for_dvc(workspace: Workspace, dataset: str) -> None:
    """`download` runs first and every time, and ends with this. Each later stage depends on its own stamp's file."""
    use_this_installation(workspace.home, under_dvc=True)
    rescue(workspace, dataset)
    if workspace.has_released_dvc_yaml:
        return
    old = {path for path in files_under(workspace.root / "data/stamps" / dataset) if OUTPUT_NAME.fullmatch(path.name)}
    for name, stage in list(STAGES.items())[1:]:
        for run in workspace.runs(dataset, stage.task) if stage.task else [Run(dataset)]:
            stamp, path = stamp_of(workspace, name, run, with_outputs=False), workspace.stamp_file(name, run)
            STAMP.write_json(path, {"params": stamp.params, "inputs": stamp.inputs, "code": stamp.code})
            old.discard(path)
    for path in old:
        path.unlink()
