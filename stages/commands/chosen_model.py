"""The model that `predict` tags with: a folder's, a workspace's, or one that is made from names.

All that a workspace or a model from names needs is imported only when an option asks for it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from pipeline.core.settings.data import TableOptions, extract_flags, extract_from_flags, name_flags
from pipeline.core.storage.caches import user_cache
from pipeline.core.wording import Caller, called_from
from pipeline.runtime.model_files import read_model
from pipeline.runtime.saved_model import SavedModel

# The CPU has tagged this many photos before torch would have started a GPU.
FEW_PHOTOS = 16
RUN_OPTIONS = ("dataset", "model", "mode", "seed")
NAME_OPTIONS = ("states", "objects", "backbone", "fast")


class ChosenModel(NamedTuple):
    """A model, where it runs and keeps features, and the flags with which `review` starts from it."""

    model: SavedModel
    device: str
    cache: Path
    flags: list[str]


def require_one_model(options: dict[str, Any]) -> None:
    from_workspace = any(options[key] is not None for key in RUN_OPTIONS)
    from_names = any(options[key] not in (None, False) for key in NAME_OPTIONS)
    is_whole = options["dataset"] or options["folder"] or None not in (options["states"], options["objects"])
    if from_workspace + from_names + bool(options["folder"]) != 1 or not is_whole:
        raise click.UsageError(
            "Give either --dataset, with --model, --mode and --seed if you like, or --from, or --states and --objects."
        )


def choose_model(options: dict[str, Any], tables: TableOptions, paths: Sequence[Path]) -> ChosenModel:
    is_few = 0 < len(paths) <= FEW_PHOTOS and not any(path.is_dir() for path in paths)
    device, cache = options["device"] or ("cpu" if is_few else "auto"), options["cache"] or user_cache()
    if folder := options["folder"]:
        return ChosenModel(read_model(folder), device, cache, [f"--from={folder}"])
    if options["dataset"]:
        from stages.commands.workspace_model import model_to_tag_with

        workspace, model = model_to_tag_with({key: options[key] for key in RUN_OPTIONS}, options["device"])
        return ChosenModel(
            model, workspace.params.device, options["cache"] or workspace.cache, ["--from=EXPORTED-MODEL"]
        )
    from pipeline.training.tagging.from_names import model_from_names

    states, objects, backbone, fast = (options[key] for key in NAME_OPTIONS)
    with called_from(Caller.COMMAND):
        extract = {"extract": extract_from_flags(backbone, fast)}
        model = model_from_names(states, objects, device, cache, tables.encoding, extract)
    flags = name_flags(model.schema.states[0].labels, model.schema.object.labels) + extract_flags(backbone, fast)
    return ChosenModel(model, device, cache, flags)
