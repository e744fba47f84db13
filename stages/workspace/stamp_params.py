"""The groups of params that a stamp resolves. A file that params name counts by its content, and never by its path."""

from collections.abc import Callable
from typing import Any

from pipeline.core.errors import CzslError
from pipeline.core.settings.data import OWN_TOWER, EmbedSettings, ExtractSettings
from pipeline.core.settings.episodic import FIT_KEYS
from pipeline.encoders.weights import local_file
from pipeline.models.registry import episodic_entry
from pipeline.runtime.spec import short_name
from pipeline.training.params import ADAPTERS, END_TO_END, flattened
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import content_digest
from stages.workspace.stage_table import EPISODIC, OPEN_WORLD


def backbone_params(workspace: Workspace, run: Run) -> dict[str, Any]:
    settings = workspace.settings(run.dataset).extract
    resize, crop = settings.sides
    values = {"resize": resize, "crop": crop, "framing": settings.framing, "fast": settings.fast}
    return dict(flattened({"extract": values})) | _weights(workspace, settings)


def vector_params(workspace: Workspace, run: Run) -> dict[str, Any]:
    """Return what decides the label vectors."""
    settings, params = workspace.settings(run.dataset).embed, {}
    if settings.encoder == OWN_TOWER and not settings.vectors:
        params = _text_params(workspace, run)
    elif settings.encoder != EmbedSettings().encoder:  # it may be a text tower
        params = {"embed.prompts": settings.prompts, "embed.partners": settings.partners}
    key, name = ("embed.vectors", settings.vectors) if settings.vectors else ("embed.encoder", settings.encoder)
    is_local = settings.vectors or workspace.resolve(name).is_dir()
    return params | {"embed.encoder or embed.vectors": _content(workspace, name, key) if is_local else name}


def training_params(workspace: Workspace, run: Run) -> dict[str, Any]:
    """Return the run's schedule, options and search, without the keys that it never reads."""
    settings, params = workspace.settings(run.dataset), dict[str, Any]()
    if run.task == EPISODIC:
        section, unread = "train_episodic", {"epochs", "batch_norm"}
        entry = episodic_entry(run.model)
        schedule, options = settings.episodic(run.model, entry)
        resolved = schedule.model_dump(exclude=None if entry.baseline else FIT_KEYS) | options.model_dump(mode="json")
        params |= flattened({"episodes": settings.episodes.model_dump(exclude={"test_episodes"})})
        params["search"] = [settings.episodic_search(entry, each.meta_learned) for each in workspace.variants(run)]
    else:
        section, unread = "train", {"episodic_backbone", "conv4_size", "adapt_backbone"}
        config, options = settings.open_world(run.model, run.entry)
        resolved = config.model_dump(mode="json") | options.model_dump(mode="json")
        params["search"] = settings.open_world_search(run.entry)
    params |= {f"{section}.models.{run.model}.{key}": value for key, value in resolved.items()}
    if run.mode == ADAPTERS:
        params |= flattened(settings.model_dump(include={"adapters"}))
    if run.mode == END_TO_END:
        params |= flattened({"end_to_end": settings.end_to_end.model_dump(exclude=unread)})
        params["distributed"] = workspace.params.distributed.size
    return params


def _text_params(workspace: Workspace, run: Run) -> dict[str, Any]:
    """Return what decides the vectors from the backbone's text tower."""
    settings = workspace.settings(run.dataset)
    prompts = {"embed.prompts": settings.embed.prompts, "embed.partners": settings.embed.partners}
    return _weights(workspace, settings.extract) | prompts


def _vectors_needed(workspace: Workspace, run: Run) -> dict[str, Any]:
    """Return whether a listed model reads the dataset's label vectors, and whether one reads its text tower's."""
    tasks = [task for task in (OPEN_WORLD, EPISODIC) if workspace.takes_part(run.dataset, task)]
    runs = [listed for task in tasks for listed in workspace.runs(run.dataset, task)]
    needed = any(listed.entry.label_vectors and not workspace.reads_text(listed) for listed in runs)
    return {"needed": needed, "text needed": any(map(workspace.reads_text, runs))}


def _model_params(workspace: Workspace, run: Run) -> dict[str, Any]:
    without_address = str(run.entry.constructor).partition(" at 0x")[0]
    constructor = getattr(run.entry.constructor, "__qualname__", without_address)
    return {"model": [run.task, run.model, constructor], "stages": run.entry.stages, "mode": run.mode, "seed": run.seed}


def _transduction_params(workspace: Workspace, run: Run) -> dict[str, Any]:
    """Return whether the scores are adapted at test time too and, if so, the γ at which SAD-SP's are."""
    settings = workspace.settings(run.dataset)
    gamma = {"the γ of the adapted scores": [settings.gamma2, settings.gamma3]} if settings.transductive else {}
    return {"transductive": settings.transductive} | gamma


def _listed_runs(workspace: Workspace, run: Run) -> dict[str, Any]:
    models = [workspace.model_names(task) for task in (OPEN_WORLD, EPISODIC)]
    return workspace.params.model_dump(include={"datasets", "modes", "seeds", "overrides"}) | {"models": models}


def _weights(workspace: Workspace, settings: ExtractSettings) -> dict[str, Any]:
    params = {"extract.backbone": settings.backbone, "extract.weights": settings.weights}
    for key, name in params.items():
        if name and local_file(name, workspace.home):
            params[key] = f"{short_name(name)} ({_content(workspace, name, key)})"
    return params


def _content(workspace: Workspace, name: str, key: str) -> str:
    """Return what stands in a stamp for the file that params.yaml names under `key`."""
    path = workspace.resolve(name)
    if not path.exists():
        raise CzslError(f"{path} does not exist. Put it there, or correct {key} in params.yaml.")
    return f"content {content_digest(workspace, path)[:16]}"


GROUPS: dict[str, Callable[[Workspace, Run], dict[str, Any]]] = {
    "backbone": backbone_params,
    "vectors": vector_params,
    "text": _text_params,
    "needed": _vectors_needed,
    "model": _model_params,
    "training": training_params,
    "title": lambda _, run: {"title": run.entry.title},
    "transduction": _transduction_params,
    "listed": _listed_runs,
    "reference": lambda workspace, _: {"compare_with": workspace.params.compare_with},
}
