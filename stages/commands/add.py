"""`czsl-stage add`: register a dataset of the user's. Nothing is changed unless all of it can be read."""

import itertools
import logging
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import click

from pipeline.core.errors import CzslError
from pipeline.core.settings.data import Source
from pipeline.core.wording import PARAMS_FILE
from pipeline.models.registry import NAME_PATTERN, NAME_RULE
from pipeline.reports.data_views import audit_text
from pipeline.training.params import BUILT_IN, Params
from stages.commands.source_options import source_from, source_options
from stages.dvc.download import write_dataset
from stages.workspace.layout import Workspace
from stages.workspace.opening import open_workspace
from stages.workspace.ownership import require_unmanaged
from stages.workspace.params import edited_params, validated_params
from stages.workspace.scratch import exclusively

log = logging.getLogger(__name__)


@click.command()
@click.argument("name")
@click.argument("paths", metavar="PATH [CORRECTIONS]...", nargs=-1, required=True)
@source_options
def command(name: str, paths: list[str], **options: Any) -> None:
    """Add your own photos to the workspace as the dataset NAME, and print an audit of them.

    PATH is a table (CSV, TSV, xlsx, JSON), or a folder or zip file with a table, with labelled folders, or laid out
    like a public benchmark. CORRECTIONS are later tables, such as `review` saves, which correct and add to it.
    """
    workspace, source = open_workspace(), source_from(paths, options)
    if not NAME_PATTERN.fullmatch(name):
        raise CzslError(f"'{name}' cannot name a dataset. {NAME_RULE}")
    if name in BUILT_IN:
        raise CzslError(
            f"'{name}' is a built-in dataset. Choose another name. To use your own copy of a benchmark, "
            f"put its path under download.addresses in {PARAMS_FILE}."
        )
    source = _with_stored_paths(workspace, name, source)
    sources = _source_of_each_column(workspace.params, name, source)
    _require_distinct_case(workspace.params, sources)
    register, params_file = partial(_register, name, sources), workspace.root / PARAMS_FILE

    draft = workspace.params.model_dump()
    register(draft)
    planned, audits = Workspace(workspace.root, validated_params(draft, params_file)), []
    for dataset in sources:
        manifest, audit = write_dataset(planned, dataset, announce=dataset == name)
        audits.append(audit_text(dataset, manifest, audit, workspace.audit(dataset)))
    with exclusively(workspace, "params"):  # the file is read again: another `add` may have finished meanwhile
        _, save_params = edited_params(params_file, register)
        save_params()

    earlier = workspace.params.sources.get(name)
    if not Path(source.path).is_absolute() and (earlier is None or earlier.path != source.path):
        log.warning(
            "%s lies inside the workspace. If git tracks it, `dvc exp apply` puts back that experiment's version, and "
            "only stashes your later edits. Keep it outside, or commit your edits first.",
            workspace.root / source.path,
        )
    click.echo("\n\n".join(audits))
    click.echo(f"\n'{name}' is now in params.yaml. Next, run `dvc repro`.", err=True)


def _with_stored_paths(workspace: Workspace, name: str, source: Source) -> Source:
    """Return the source with paths by which the data is found again after the workspace has moved."""
    root, manifest = workspace.root, workspace.manifest_path(name)
    paths = [Path(os.path.normpath(Path(path).expanduser().absolute())) for path in (source.path, *source.corrections)]
    require_unmanaged(workspace, paths)
    if manifest in paths:
        raise CzslError(f"{manifest} is where the pipeline writes the dataset's manifest. Move it elsewhere first.")
    if source.images_folder:
        paths.append(source.images_folder)
    stored = [(path.relative_to(root) if path.is_relative_to(root) else path).as_posix() for path in paths]
    added_in = None if all(path.is_relative_to(root) for path in paths) else str(root)
    for text in (*stored, added_in or ""):
        if "${" in text:
            raise CzslError(f"{text} has '${{' in it, which DVC would read as a variable. Rename it.")
    images = stored.pop() if source.images_folder else None
    places = {"path": stored[0], "corrections": stored[1:], "images": images, "added_in": added_in}
    return source.model_copy(update=places)


def _source_of_each_column(params: Params, name: str, source: Source) -> dict[str, Source]:
    """Return a dataset for each state column, by name. Each lists all those columns, with its own first."""
    sources, state_columns = {name: source}, source.columns.states
    taken = {*BUILT_IN, *params.sources} - set(params.joining(name))
    for number, column in enumerate(state_columns[1:], 2):
        words = "-".join(re.findall("[a-z0-9]+", column.lower()))
        dataset = f"{name}-{words or number}"
        if dataset in taken or dataset in sources or not NAME_PATTERN.fullmatch(dataset):
            problem = f"The column '{column}' would be the dataset '{dataset}', which is not free."
            raise CzslError(f"{problem} Choose another name.")
        reordered = [column, *(other for other in state_columns if other != column)]
        columns = source.columns.model_copy(update={"state": reordered})
        sources[dataset] = source.model_copy(update={"columns": columns, "states": [], "joins": name})
    return sources


def _require_distinct_case(params: Params, sources: dict[str, Source]) -> None:
    for new, other in itertools.product(sources.keys() - params.sources, (*BUILT_IN, *params.sources)):
        if new.lower() == other.lower():
            raise CzslError(
                f"'{new}' differs from the dataset '{other}' only in the case of its letters, and on macOS the two "
                "would share their files. Choose another name."
            )


def _register(name: str, sources: dict[str, Source], document: Any) -> None:
    """Put the datasets into the document of params.yaml, and take out those of state columns that `name` has lost."""
    document["sources"] = known = document.get("sources") or {}
    listed = document.setdefault("datasets", ["shapes"])
    if not known and listed == ["shapes"]:  # the user's first dataset replaces the example
        listed.clear()
    dropped = [other for other in known if known[other].get("joins") == name and other not in sources]
    for other in dropped:
        del known[other]
        (document.get("overrides") or {}).pop(other, None)
    listed[:] = [dataset for dataset in dict.fromkeys([*listed, *sources]) if dataset not in dropped]
    known.update({dataset: source.model_dump(exclude_defaults=True) for dataset, source in sources.items()})
