"""A change of γ, against the first `dvc repro` of a new workspace with default params."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from measuring import Comparison, timed


def compare(dataset: Path, workspace: Path) -> Iterator[Comparison]:
    def run(*command: str | Path, folder: Path = workspace) -> str:
        done = subprocess.run(
            [sys.executable, "-m", *command], cwd=folder, text=True, stdout=subprocess.PIPE, check=True
        )
        return done.stdout

    run("stages", "init", workspace, folder=workspace.parent)
    run("stages", "add", "photos", dataset.absolute())
    first, second = timed(lambda: run("dvc", "repro")), timed(lambda: run("dvc", "exp", "run", "-S", "gamma2=0.15"))
    repeated = [stage for stage in ("extract", "train", "infer") if f"Running stage '{stage}" in second.answer]
    agreement = f"repeated {', '.join(repeated)}" if repeated else "nothing trained again"
    yield Comparison("a change of γ, against the first `dvc repro`", "run", first, second, agreement, not repeated)
