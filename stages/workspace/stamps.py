"""A stamp says what one stage's result for one run depends on. DVC, .scratch and every check use it."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pipeline import __version__
from pipeline.core.storage.code import ROOT, code_digests
from pipeline.core.storage.digests import file_digest, value_digest
from pipeline.data.manifest import streamed_manifest
from pipeline.encoders.features.cache import open_cache
from pipeline.encoders.features.versions import FEATURES_CODE
from pipeline.encoders.labels.words import label_words
from pipeline.encoders.registry import family_of
from pipeline.training.params import ADAPTERS, CACHED, flattened
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import content_digest, remembered_digest
from stages.workspace.stage_table import EPISODIC, OPEN_WORLD, STAGES
from stages.workspace.stamp_params import GROUPS

# Code that only some runs use: those with a trainable backbone, those with adapters, and those that read label vectors.
END_TO_END_CODE = (
    *(f"pipeline.encoders.{name}" for name in ("backbones", "base", "hub", "loading", "weight_files", "weights")),
    "pipeline.models.end_to_end",
    "pipeline.training.image_source",
)
ADAPTERS_CODE = ("pipeline.encoders.adapters", "pipeline.training.adapters")
LABEL_CODE = ("pipeline.encoders.labels", "stages.dvc.embed")
REPORT_FILES = ("published.csv", "review/page.html", "review/page.css")
# These choose among slow results or recombine them, so a change to one leaves those results good.
CHEAP_PARAMS = ("search", "needed", "text needed", "gamma2", "gamma3", "title")


@dataclass(frozen=True)
class Stamp:
    """Resolved params, and digests of the inputs and of the code. Stamps that differ only in `version` are equal."""

    params: dict[str, Any]
    inputs: dict[str, str]
    code: dict[str, str]
    version: str = field(compare=False)

    @property
    def scratch_key(self) -> str:
        slow = {key: value for key, value in self.params.items() if key not in CHEAP_PARAMS}
        return value_digest(slow, self.inputs, self.code)[:24]

    def as_plain(self) -> dict[str, Any]:
        return asdict(self)


def stamp_of(workspace: Workspace, name: str, run: Run, with_outputs: bool = True) -> Stamp:
    """Return the stamp that the stage would give its output now.

    Without `with_outputs` it leaves out the outputs of earlier stages, which DVC hashes itself once they exist.
    """
    keys, settings = _param_keys(workspace, name, run), workspace.settings(run.dataset)
    params: dict[str, Any] = {}
    for key in keys:
        params |= GROUPS[key](workspace, run) if key in GROUPS else flattened(settings.model_dump(include={key}))
    inputs = dict(_dataset_inputs(workspace, name, run, keys))
    for earlier in STAGES[name].reads:
        if with_outputs and all(path.exists() for path in workspace.outputs(earlier, run)):
            inputs[f"the output of {earlier}"] = _output_digest(workspace, earlier, run)
    return Stamp(json.loads(json.dumps(params)), inputs, _code_used(workspace, name, run, keys), __version__)


def _param_keys(workspace: Workspace, name: str, run: Run) -> list[str]:
    """Return the stage's keys in the table of stages, and those that this run's model and backbone add."""
    keys = list(STAGES[name].params)
    if "model" in keys:
        if workspace.reads_text(run):
            keys.append("text")
        elif run.entry.label_vectors:
            keys.append("vectors")
        if run.mode != CACHED:
            keys.append("backbone")
    if name == "embed" and family_of(workspace.backbone(run)).text:
        keys.append("text")
    return keys


def _code_used(workspace: Workspace, name: str, run: Run, keys: list[str]) -> dict[str, str]:
    """Return the digests of the files that the stage imports, with the run's own model and backbone and no other."""
    if name == "extract":
        return dict(FEATURES_CODE)
    modules, unused = [f"stages.dvc.{STAGES[name].function.split(':')[0]}"], []
    if "model" in keys:
        modules += run.entry.modules
        unused.append("pipeline.training.open_world" if run.task == EPISODIC else "pipeline.training.few_shot")
        if run.mode == CACHED and not run.entry.tokens:
            unused += END_TO_END_CODE
        else:
            modules.append(family_of(workspace.backbone(run)).module)
        if run.mode != ADAPTERS:
            unused += ADAPTERS_CODE
        if "text" not in keys and "vectors" not in keys:
            unused += LABEL_CODE
    code = code_digests(modules, unused, run.entry.plugin_files if "model" in keys else [])
    if "text" in keys:
        code |= code_digests([family_of(workspace.backbone(run)).text])
    if name == "report":
        code |= {Path(file).name: file_digest(ROOT / "pipeline/reports" / file) for file in REPORT_FILES}
    return code


def _dataset_inputs(workspace: Workspace, name: str, run: Run, keys: list[str]) -> Iterator[tuple[str, str]]:
    if name == "extract":
        path = workspace.manifest_path(run.dataset)
        with streamed_manifest(path) as pictures:
            yield "the images", remembered_digest(workspace, path, "images", lambda: pictures.images_digest)
        return
    manifest, spellings = workspace.manifest(run.dataset), workspace.settings(run.dataset).embed.spellings
    if "vectors" in keys or "text" in keys:
        kinds = manifest.states, manifest.objects
        words = [[(label, label_words(label, spellings)) for label in labels] for labels in kinds]
        yield "the labels' words", value_digest(words)
    if name != "embed":
        digest = {OPEN_WORLD: "open_world_digest", EPISODIC: "episodic_digest"}.get(run.task, "digest")
        yield "the images, labels or splits", getattr(manifest, digest)


def _output_digest(workspace: Workspace, name: str, run: Run) -> str:
    paths = workspace.outputs(name, run)
    if name == "extract":  # only the arrays that the model reads count
        cache = open_cache(paths[0])
        arrays = run.entry.arrays(cache.spec)
        return remembered_digest(workspace, paths[0], arrays, lambda: cache.digest(arrays))
    return value_digest([content_digest(workspace, path) for path in paths])
