"""The one table of stages. The commands, the stamps and the report read it, and a test holds dvc.yaml to it."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

OPEN_WORLD, EPISODIC = "open-world", "episodic"


class Stage(NamedTuple):
    """What a stage runs, what its stamp is made of, and where it writes."""

    function: str  # "file:name" in stages/dvc. It takes the workspace, and a run or else a dataset's name.
    task: str | None = None  # the task of its runs, if it has any
    params: tuple[str, ...] = ()  # keys of params.yaml, or of `stamp_params.GROUPS`
    reads: tuple[str, ...] = ()  # the stages whose outputs it reads
    folder: str = "results"  # its folder under data/. What lies in results/ goes into the report.

    def call(self, *arguments: Any) -> None:
        """Run the stage. Its module is imported only now, so a process imports no other stage."""
        resolve_name(f"stages.dvc.{self.function}")(*arguments)


_GAMMA, _EPISODES = ("gamma2", "gamma3", "title"), ("model", "episodes")
STAGES = {
    "download": Stage("download:download", folder="raw"),
    "extract": Stage("extract:extract", params=("backbone",), folder="features"),
    "embed": Stage("embed:embed", params=("vectors", "needed"), folder="features"),
    "train": Stage("train:train", OPEN_WORLD, ("model", "training"), ("extract",), "models"),
    "infer": Stage("infer:infer", OPEN_WORLD, ("model", "transduction"), ("extract", "train"), "scores"),
    "evaluate": Stage("evaluate:evaluate", OPEN_WORLD, _GAMMA, ("infer",)),
    "ablate": Stage("evaluate:ablate", OPEN_WORLD, _GAMMA, ("infer",)),
    "gamma-grid": Stage("evaluate:gamma_grid", OPEN_WORLD, ("gamma_grid", "title"), ("infer",)),
    "analyse": Stage("analyse:analyse", OPEN_WORLD, ("model", *_GAMMA), ("extract", "train", "infer")),
    "train-episodic": Stage("train_episodic:train_episodic", EPISODIC, ("model", "training"), ("extract",), "models"),
    "infer-episodic": Stage(
        "evaluate_episodic:infer_episodic", EPISODIC, _EPISODES, ("extract", "train-episodic"), "scores"
    ),
    "evaluate-episodic": Stage("evaluate_episodic:evaluate_episodic", EPISODIC, ("title",), ("infer-episodic",)),
    "ablate-episodic": Stage(
        "evaluate_episodic:ablate_episodic", EPISODIC, (*_EPISODES, "training", "title"), ("extract",)
    ),
    "report": Stage("report:report", params=("listed", "reference"), folder=""),
}


def stage_name(command: str, task: str) -> str:
    return f"{command}-episodic" if task == EPISODIC else command


def command_of(stage: str) -> str:
    """Return the command of czsl-stage that runs the stage."""
    return stage.removesuffix("-episodic")
