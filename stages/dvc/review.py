"""The review of a user's dataset, for the report: its best model's test tags, and labels that Facet doubts."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.core.errors import CzslError, counted
from pipeline.core.storage.arrays import Arrays, read_arrays, write_arrays
from pipeline.core.storage.code import code_digests
from pipeline.core.storage.formats import Format
from pipeline.data.audit import Audit
from pipeline.data.photo_table import PhotoTable
from pipeline.data.splits.copies import group_names
from pipeline.evaluation.blend import Blend
from pipeline.evaluation.review.accuracy import Review
from pipeline.evaluation.review.held_out import HeldOutTags
from pipeline.reports.review.app_command import NEW_FILE, command_to_label, command_to_review, sheets_and_label_file
from stages.dvc.evaluate import best_open_world_run, gamma_of, open_evaluator
from stages.dvc.model_selection import RunFilter
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import made_once
from stages.workspace.stage_table import OPEN_WORLD
from stages.workspace.stamps import stamp_of

CROSS_VALIDATED = Format("cross-validation", 1, "It is made again.")


def review_of(workspace: Workspace, dataset: str, audit: Audit) -> Review:
    manifest, notes = workspace.manifest(dataset), []
    run = best_open_world_run(workspace, RunFilter(dataset))
    measured = _test_tags(workspace, run)
    try:
        arrays = _cross_validated(workspace, dataset)
        together = arrays.pop("together").astype(str).tolist()
        tags = HeldOutTags(**arrays)
    except CzslError as error:
        together, tags = group_names(manifest.rows), HeldOutTags.joined([], 2)
        notes.append(f"No label could be checked: {error}")
    trained = {together[row] for row in manifest.indices("train")}
    if leaks := sum(together[row] in trained for row in measured.rows):
        notes.append(
            f"Test photos that are nearly the same as a training photo: {leaks:,}. They flatter the figures. "
            "Name the products with --group-column, or measure with czsl-stage fit, which holds them out together."
        )
    method = (
        f"The figures are for the model that tags, {run.entry.title} ({run.mode}, seed {run.seed}), on the test "
        f"split of {counted(len(measured.rows), 'photo')}."
    )
    table = PhotoTable.of_manifest(manifest, audit.columns[0], audit.columns[-1])
    return Review(table, together, measured, tags, method, notes, frozenset(audit.checked), "photo")


def command_to_correct(workspace: Workspace, dataset: str) -> str:
    """Return two lines: the command that opens the dataset in the labelling app, and the one that trains on that."""
    if (source := workspace.params.sources.get(dataset)) is None:
        return f"{command_to_label(['PHOTOS'])}\nczsl-stage add NAME {NEW_FILE} && dvc repro"
    if source.joins in workspace.params.sources:
        return command_to_correct(workspace, str(source.joins))
    sheets, label_file = sheets_and_label_file(source)
    add = shlex.join(["czsl-stage", "add", dataset, *sheets, label_file, *source.flags()])
    return f"{command_to_review(source)}\n{add} && dvc repro"


def _test_tags(workspace: Workspace, run: Run) -> HeldOutTags:
    """Return the run's tags of the test split, with the bias and the calibration that `predict` takes."""
    evaluator, _ = open_evaluator(workspace, run)
    blend, rows = Blend.of(*gamma_of(workspace, run)), evaluator.manifest.indices("test")
    bias, calibration = evaluator.operating_point(blend)
    on_test = evaluator.outcomes("test", blend)
    scores = calibration(on_test.first_tags(bias)[0]) if on_test else np.zeros(len(rows))
    test = evaluator.evaluation("test", blend)
    labels = PhotoTable.of_manifest(evaluator.manifest).labels[rows]
    tags = np.stack(np.divmod(test.top_pairs.predict(bias), test.space.objects), axis=1)
    is_new = np.stack([~test.space.is_seen[test.truth]] * 2, axis=1)
    return HeldOutTags(rows, labels, tags, np.ones(tags.shape), is_new, scores, is_learnt=np.ones(len(rows), bool))


def _cross_validated(workspace: Workspace, dataset: str) -> Arrays:
    """Return the fields of Facet's `HeldOutTags`, and as `together` each row's group of repeated shots."""

    def make(result: Path) -> None:
        from pipeline.training.shots import held_out_groups
        from pipeline.training.tagging.cross_validation import cross_validate
        from stages.dvc.inputs import open_dataset

        data = replace(open_dataset(workspace, dataset), text_vectors=None)  # Facet may not be among the models
        groups = held_out_groups(data)
        tags = cross_validate(PhotoTable.of_manifest(data.manifest), [data], groups, seed=0).tags
        numbers = np.unique(groups, return_inverse=True)[1]
        write_arrays(result, CROSS_VALIDATED, vars(tags) | {"together": numbers}, {})

    stamp = stamp_of(workspace, "train", Run(dataset, OPEN_WORLD, "facet"))
    code = code_digests(["pipeline.training.tagging.cross_validation", "pipeline.training.shots"])
    return read_arrays(made_once(workspace, CROSS_VALIDATED, stamp, make, code, quiet=True), CROSS_VALIDATED)[0]
