"""Jobs that forked helpers share with their stage."""

import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from toys import czsl, set_params

from pipeline.errors import CzslError
from stages import side_by_side as module
from stages.workspace.layout import Run, Workspace

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has helpers"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
RUN = Run("toy", "episodic", "metacgl")


@pytest.fixture
def two_cores(finished, monkeypatch):
    monkeypatch.setattr(module, "usable_cores", lambda: 2)
    set_params(finished, device="cpu")
    return finished


def wait_for(path):
    for _ in range(6000):
        if path.exists():
            return
        time.sleep(0.01)
    pytest.fail(f"{path} never came")


def shared(root, job, count=4):
    jobs = {root / f"{number}.txt": partial(job, root / f"{number}.txt") for number in range(count)}
    return module.side_by_side(Workspace.open(root), RUN, jobs, "jobs")


def test_helpers_write_the_bytes_that_one_process_wrote(two_cores):
    def files():
        return {
            path: path.read_bytes()
            for path in Path("data").glob("*/toy/episodic/metacgl-ff-seed0*/*")
            if path.is_file()
        }

    alone = files()
    shutil.rmtree(".scratch/made")
    for path in alone:
        path.unlink()
    said = "".join(
        czsl(stage, "--dataset", "toy", "--task", "episodic", "--model", "metacgl", "--seed", "0").stderr
        for stage in ("train", "infer", "evaluate", "ablate")
    )
    assert "4 trainings, 2 at a time" in said
    assert "reusing" not in said
    assert len(alone) >= 2
    assert files() == alone


def test_each_job_is_done_once_and_by_more_than_one_process(two_cores):
    def job(path):
        with path.open("x") as file:
            file.write(str(os.getpid()))
        wait_for(two_cores / "1.txt")
        return path

    paths = shared(two_cores, job)
    assert [path.name for path in paths] == ["0.txt", "1.txt", "2.txt", "3.txt"]
    assert len({path.read_text() for path in paths}) == 2


@pytest.mark.parametrize("is_lasting", [False, True])
def test_the_stage_takes_over_from_a_helper_that_fails_and_meets_the_error_itself(two_cores, capfd, is_lasting):
    stage, failed = os.getpid(), two_cores / "failed"

    def job(path):
        if os.getpid() != stage:
            failed.write_text(path.name)
            raise RuntimeError("in the helper")
        wait_for(failed)
        if is_lasting and failed.read_text() == path.name:
            raise CzslError("in the stage")
        path.touch()
        return path

    if is_lasting:
        with pytest.raises(CzslError, match="in the stage"):
            shared(two_cores, job)
    else:
        assert all(path.exists() for path in shared(two_cores, job))
    assert "in the helper" not in capfd.readouterr().err


def test_no_helper_starts_without_room_for_its_features(two_cores, monkeypatch):
    set_params(two_cores, memory_gb=1.5e-9 * Path("data/features/toy.h5").stat().st_size)
    monkeypatch.setattr(os, "fork", None)
    assert all(path.exists() for path in shared(two_cores, lambda path: path.touch() or path))


@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "raise KeyboardInterrupt"])
def test_no_helper_outlives_its_stage(end):
    """Its output stays open for as long as a helper lives."""
    code = "import os, time; from stages.side_by_side import helpers\nwith helpers([lambda: time.sleep(600)] * 3): "
    done = subprocess.run([sys.executable, "-c", code + end], capture_output=True, timeout=120, check=False)
    assert done.returncode in (-9, -2)


def test_the_reviews_folds_are_trained_by_a_helper_beside_facet(two_cores, monkeypatch):
    (before,) = (x.read_bytes() for x in Path(".scratch/made").iterdir() if b"together" in x.read_bytes()[:4000])
    shutil.rmtree(".scratch/made")
    monkeypatch.setenv("DVC_STAGE", "train")
    monkeypatch.setattr("stages.ahead.LATER_WORK", {"open-world": ()})
    czsl("train", "--dataset", "toy", "--task", "open-world", "--model", "facet", "--seed", "0")
    assert before in [x.read_bytes() for x in Path(".scratch/made").iterdir()]
