"""Where everything lives in a workspace."""

import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pipeline.core.errors import CzslError
from pipeline.core.storage.caches import user_cache
from pipeline.core.storage.paths import why_unwritable
from pipeline.core.wording import PARAMS_FILE
from pipeline.data.manifest import Manifest, read_manifest
from pipeline.encoders.features.versions import store_folder
from pipeline.encoders.loading import find_architecture
from pipeline.encoders.registry import family_of
from pipeline.models.registry import ALL, EPISODIC_MODELS, MODELS, NEEDED, Entry, episodic_entry, model_entry
from pipeline.models.variants import Variant, variants
from pipeline.runtime.spec import FeatureSpec
from pipeline.training.params import CACHED, END_TO_END, DatasetParams, Params
from stages.workspace.params import read_params
from stages.workspace.stage_table import EPISODIC, OPEN_WORLD, STAGES, command_of

SKIPPED_FILE = "skipped.json"
MODELS_OF_TASK: dict[str, Mapping[str, Entry]] = {OPEN_WORLD: MODELS, EPISODIC: EPISODIC_MODELS}


class Run(NamedTuple):
    """One model, trained on a dataset in one mode with one seed. Without a task, it stands for the dataset alone."""

    dataset: str
    task: str = ""
    model: str = ""
    mode: str = CACHED
    seed: int = 0

    @property
    def entry(self) -> Entry:
        return episodic_entry(self.model) if self.task == EPISODIC else model_entry(self.model)

    @property
    def name(self) -> str:
        return f"{self.model}-{self.mode}-seed{self.seed}"


@dataclass(frozen=True)
class Workspace:
    """A folder with a params.yaml: the runs that it asks for, and the paths of their files."""

    root: Path
    params: Params
    _settings: dict[str, DatasetParams] = field(default_factory=dict, init=False, repr=False, compare=False)
    _manifests: dict[object, Manifest] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def open(cls, start: Path) -> "Workspace":
        """Return the workspace that `start` lies in."""
        for folder in (start, *start.parents):
            if (folder / PARAMS_FILE).is_file():
                return cls(folder, read_params(folder / PARAMS_FILE))
        raise CzslError(
            f"{start} is in no workspace: there is no {PARAMS_FILE}. Go to one, or make one with `czsl-stage init DIR`."
        )

    def settings(self, dataset: str) -> DatasetParams:
        """Return the params with the dataset's overrides applied. They are validated once."""
        if dataset not in self._settings:
            self._settings[dataset] = self.params.for_dataset(dataset)
        return self._settings[dataset]

    def model_names(self, task: str) -> list[str]:
        """Return the task's models in params.yaml, with `all` spelt out."""
        return list(MODELS_OF_TASK[task]) if self._listed(task) == [ALL] else self._listed(task)

    def runs(self, dataset: str, task: str, model: str | None = None) -> list[Run]:
        """Return the runs that params.yaml asks for, or would ask for if it listed only `model`."""
        listed = [model] if model else self._listed(task)
        names = MODELS_OF_TASK[task] if listed == [ALL] else listed
        runs = [Run(dataset, task, *rest) for rest in itertools.product(names, self.params.modes, self.params.seeds)]
        if listed == [ALL]:  # which means all that the backbone allows
            return [run for run in runs if run.entry.text_tower != NEEDED or family_of(self.backbone(run)).text]
        return runs

    def takes_part(self, dataset: str, task: str) -> bool:
        """Return whether the dataset has the splits that the task needs."""
        manifest = self.manifest(dataset)
        return any(row.episodic_split for row in manifest.rows) if task == EPISODIC else not manifest.why_no_open_world

    def backbone(self, run: Run) -> str:
        """Return the architecture that the run reads pictures with, as a feature spec names it."""
        settings = self.settings(run.dataset)
        if run.task == EPISODIC and run.mode == END_TO_END and settings.end_to_end.from_scratch:
            return "conv4"
        return find_architecture(settings.extract.backbone, self.home)[0]

    def reads_text(self, run: Run) -> bool:
        """Return whether the run's model reads the backbone's text tower. Raise if it must, and there is none."""
        return bool(run.entry.text_tower) and run.entry.reads_text(self.backbone(run))

    def variants(self, run: Run) -> list[Variant]:
        return variants(episodic_entry(run.model), self.settings(run.dataset).episodes.shots)

    @property
    def home(self) -> Path:
        """The root or, for an experiment in a copy under .dvc/tmp, the original, whose data and scratch it shares."""
        return Path(str(self.root).partition("/.dvc/tmp/")[0])

    def resolve(self, path: str) -> Path:
        """Return the absolute form of a path in params.yaml."""
        return Path(os.path.normpath(self.home / Path(path).expanduser()))

    @property
    def scratch(self) -> Path:
        """The folder for slow work, since DVC deletes a stage's outputs before it runs. Losing it costs only time."""
        return self.home / ".scratch"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @cached_property
    def cache(self) -> Path:
        """Where features are stored: the user's cache, which `fit` uses too, or else the scratch folder.

        Several machines share only the workspace, and the user's cache may be read-only.
        """
        if self.params.distributed.machines > 1 or why_unwritable(user_cache()):
            return self.scratch
        return user_cache()

    def store_folder(self, spec: FeatureSpec) -> Path:
        """Return the folder of that spec's feature store. Any features in the scratch folder are moved there."""
        return store_folder(self.cache, spec, self.scratch)

    def manifest_path(self, dataset: str) -> Path:
        return self.root / "data/raw" / dataset / "manifest.csv"

    def manifest(self, dataset: str) -> Manifest:
        """Return the dataset's manifest. The last one is kept in memory until its file changes."""
        path = self.manifest_path(dataset)
        version = (path, path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
        if version not in self._manifests:
            self._manifests.clear()
            self._manifests[version] = read_manifest(path)
        return self._manifests[version]

    def inventory(self, dataset: str) -> Path:
        return self.scratch / "inventory" / f"{dataset}.json"

    def audit(self, dataset: str) -> Path:
        return self.root / "data/results" / dataset / "audit.json"

    def features(self, dataset: str) -> Path:
        return self.root / "data/features" / f"{dataset}.h5"

    def label_vectors(self, dataset: str) -> Path:
        return self.root / "data/features" / f"{dataset}.labels.safetensors"

    def weights_file(self, run: Run, part: str = "weights") -> Path:
        return self.root / "data/models" / run.dataset / run.task / self._run_path(run) / f"{part}.safetensors"

    def scores_file(self, run: Run, part: str = "scores") -> Path:
        return self.root / "data/scores" / run.dataset / run.task / self._run_path(run) / f"{part}.safetensors"

    def results(self, run: Run, stage: str) -> Path:
        name = self._run_path(run, ".json") if run.task == EPISODIC else f"{run.name}.json"
        return self.root / "data/results" / run.dataset / run.task / command_of(stage) / name

    def outputs(self, stage: str, run: Run) -> list[Path]:
        """Return the files that carry the stage's stamp. A stage that was skipped has left a note in their place."""
        kind = STAGES[stage].folder
        if kind == "features":
            return [self.features(run.dataset) if stage == "extract" else self.label_vectors(run.dataset)]
        if kind == "results":
            return [self.results(run, stage)]
        file_of = self.weights_file if kind == "models" else self.scores_file
        note = file_of(run).with_name(SKIPPED_FILE)
        if note.exists():
            return [note]
        return [file_of(run, each.file_stem) for each in self.variants(run)] if run.task == EPISODIC else [file_of(run)]

    def stamp_file(self, stage: str, run: Run) -> Path:
        folder = self.root / "data/stamps" / run.dataset
        return folder / stage / self._run_path(run, ".json") if run.task else folder / f"{stage}.json"

    def findings(self, run: Run) -> Path:
        return self.results(run, "analyse").with_suffix(".safetensors")

    def _listed(self, task: str) -> list[str]:
        return self.params.episodic_models if task == EPISODIC else self.params.models

    def _run_path(self, run: Run, suffix: str = "") -> Path:
        """Return the run's name as a path. dvc.yaml takes `all` for one model, so its runs then share a folder."""
        folder = run._replace(model=ALL).name + suffix if self._listed(run.task) == [ALL] else ""
        return Path(folder, run.name + suffix)
