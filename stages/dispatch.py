"""Run a DVC stage for the runs that a command line selects. Each stage's module is imported only when it runs."""

import importlib
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from pipeline.errors import CzslError
from pipeline.parallel import usable_cores
from pipeline.settings.params import END_TO_END
from pipeline.settings.registry import ALL, EPISODIC_MODELS, MODELS, episodic_entry, model_entry
from pipeline.team import Team, TeamNeededError, joined_team, under_torchrun
from stages.choose import Wanted
from stages.workspace.layout import EPISODIC, OPEN_WORLD, Run, Workspace

DATASET_STAGES = {"download": "download:download", "extract": "extract:extract", "embed": "embed:embed"}
RUN_STAGES = {
    "train": {OPEN_WORLD: "train:train", EPISODIC: "train_episodic:train_episodic"},
    "infer": {OPEN_WORLD: "infer:infer", EPISODIC: "evaluate_episodic:infer_episodic"},
    "evaluate": {OPEN_WORLD: "evaluate:evaluate", EPISODIC: "evaluate_episodic:evaluate_episodic"},
    "ablate": {OPEN_WORLD: "evaluate:ablate", EPISODIC: "evaluate_episodic:ablate_episodic"},
    "gamma-grid": {OPEN_WORLD: "evaluate:gamma_grid"},
    "analyse": {OPEN_WORLD: "analyse:analyse"},
}


def run_dataset_stage(workspace: Workspace, stage: str, dataset: str, under_dvc: bool) -> None:
    """By hand, the manifest is brought up to date first, so that a stage works from nothing and sees new photos."""
    if stage != "download" and not under_dvc and not under_torchrun():
        _function(DATASET_STAGES["download"])(workspace, dataset)
    if stage == "extract":
        _in_team(workspace, ["extract", "--dataset", dataset], _function(DATASET_STAGES[stage]), dataset)
    else:
        _function(DATASET_STAGES[stage])(workspace, dataset)


def run_model_stage(workspace: Workspace, stage: str, wanted: Wanted, task: str | None) -> None:
    for run in _selected(workspace, stage, wanted, task):
        function = _function(RUN_STAGES[stage][run.task])
        if stage == "train" and run.mode == END_TO_END:
            _in_team(workspace, ["train", *run.flags.split()], function, run)
        else:
            function(workspace, run)


def _selected(workspace: Workspace, stage: str, wanted: Wanted, task: str | None) -> list[Run]:
    tasks = [name for name in RUN_STAGES[stage] if task is None or (name == EPISODIC) == (task == EPISODIC)]
    if not tasks:
        raise CzslError(f"{stage} is for the open world only. Leave out --task.")
    if wanted.model not in (None, ALL):
        known = [name for name in tasks if wanted.model in (EPISODIC_MODELS if name == EPISODIC else MODELS)]
        if not known:
            (episodic_entry if tasks == [EPISODIC] else model_entry)(str(wanted.model))
        listed = [name for name in known if any(x.model == wanted.model for x in workspace.runs(wanted.dataset, name))]
        tasks = listed or known[:1]
    return [run for name in tasks for run in wanted.runs(workspace, name)]


def _in_team(workspace: Workspace, arguments: list[str], function: Callable[..., None], subject: object) -> None:
    """Call the stage here or, if it has work for a team, have `torchrun` start the processes that each call it."""
    settings = workspace.params.distributed
    size = settings.processes * settings.machines
    if under_torchrun() or size == 1:
        with joined_team(workspace.params.device) as team:
            function(workspace, subject, team)
        return
    try:
        function(workspace, subject, Team(size=size, started=False))
    except TeamNeededError:
        _torchrun(workspace, arguments)


def _torchrun(workspace: Workspace, arguments: list[str]) -> None:
    settings, environment = workspace.params.distributed, dict(os.environ)
    if settings.machines > 1:
        meeting = [f"--nnodes={settings.machines}", "--rdzv-backend=c10d", f"--rdzv-endpoint={settings.rendezvous}"]
    else:
        meeting = ["--standalone", "--local-addr=127.0.0.1"]
        environment.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    environment.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // settings.processes)))
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={settings.processes}", *meeting]
    if subprocess.run([*launcher, "-m", "stages", *arguments], cwd=workspace.root, env=environment).returncode:
        raise CzslError(f"`czsl-stage {' '.join(arguments)}` failed under torchrun. The cause is above.")


def _function(address: str) -> Any:
    module, name = address.split(":")
    return getattr(importlib.import_module(f"stages.{module}"), name)
