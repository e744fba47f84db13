"""The code's shape, and the wheel under the real DVC."""

import ast
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from toys import ROOT, make_photos, picture, read_table, shrink

from stages.dispatch import DATASET_STAGES, RUN_STAGES
from stages.workspace.shared_code import SHARED_CODE

DVC_STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def files_reached(module, found):
    path = ROOT / f"{module.replace('.', '/')}.py"
    if path.exists() and path not in found:
        found.add(path)
        for name in imports_of(path):
            files_reached(name, found)
    return found


@pytest.mark.parametrize("name", [name for name, stage in DVC_STAGES.items() if not stage.get("always_changed")])
def test_a_stages_dependencies_cover_its_imports(name):
    stage, reached = DVC_STAGES[name], set()
    for command in [stage["cmd"]] if isinstance(stage["cmd"], str) else stage["cmd"]:
        verb, task = command.split()[1], "episodic" if "--task episodic" in command else "open-world"
        address = RUN_STAGES[verb][task] if verb in RUN_STAGES else DATASET_STAGES.get(verb, verb)
        files_reached(f"stages.{address.split(':')[0]}", reached)
    assert len(reached) > 5
    groups = {f"data/checks/{group}-code.json": files for group, files in SHARED_CODE.items()}
    listed = [ROOT / path for dependency in stage["deps"] for path in groups.get(dependency, [dependency])]
    assert {str(path) for path in reached if not any(map(path.is_relative_to, listed))} == set()


def test_the_library_knows_nothing_of_the_stages():
    imported = {name.split(".")[0] for path in (ROOT / "pipeline").rglob("*.py") for name in imports_of(path)}
    assert "torch" in imported
    assert not imported & {"stages", "czsl", "click", "dvc", "ruamel"}


def test_the_cheap_stages_do_not_import_torch():
    modules = "czsl, stages.cli, stages.dispatch, stages.check, stages.download, stages.evaluate, stages.report"
    modules += ", stages.analyse"
    code = (
        f"import sys, {modules}, stages.train, stages.extract, stages.evaluate_episodic; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_wheel_runs_the_pipeline_outside_the_checkout(tmp_path, weights):
    """The environment borrows this one's third-party packages, and is never activated."""
    venv, work = tmp_path / "an environment", tmp_path / "my work"
    environment = os.environ | {"PATH": os.defpath, "GIT_CONFIG_GLOBAL": os.devnull, "PYTHONPATH": ""}

    def run(*command, cwd=work, fails=False):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    def dvc(*arguments, **options):
        return run(venv / "bin/python", "-m", "dvc", *arguments, **options)

    def stages_run(output):
        return set(re.findall(r"Running stage '([\w-]+)", output)) - {"check", "download"}

    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    installer = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", "--no-index"]
    run(*installer, next(tmp_path.glob("*.whl")), cwd=tmp_path)
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(venv / "bin/czsl-stage", "init", work, cwd=tmp_path)
    assert (work / "pipeline").resolve().is_relative_to(venv.resolve())
    shrink(work, weights, models=["sad-sp"], episodic_models=["metacgl"])
    table = make_photos(tmp_path / "their photos")
    run(venv / "bin/czsl-stage", "add", "toy", table)

    assert stages_run(dvc("repro")) == set(DVC_STAGES) - {"check", "download"}
    assert stages_run(dvc("repro")) == set()
    before = read_table(work / "reports/results.csv").query("variant == 'full'")
    assert stages_run(dvc("exp", "run", "-S", "gamma2=0.6")) == {"evaluate", "ablate", "analyse", "report"}
    after = read_table(work / "reports/results.csv").query("variant == 'full'")
    assert set(after["gamma2"].dropna()) == {0.6}
    assert list(after["value"]) != list(before["value"])
    assert "toy.sad-sp.val_AUC" in dvc("exp", "show", "--csv")
    dvc("plots", "show")
    assert "toy sad-sp ff seed 0" in (work / "dvc_plots/index.html").read_text()

    picture("red", "box", 999).save(Path(table.parent / "images/000.png"))
    assert "1 of 216 images to extract" in dvc("repro", "extract")
    with (work / "pipeline/errors.py").open("a") as shared:
        shared.write("# edited\n")
    assert stages_run(dvc("repro", "extract")) == {"extract"}
    refusal = dvc("exp", "run", "-S", "gamma3=0.9", fails=True)
    assert "gamma2 + gamma3" in refusal
    assert stages_run(refusal) == set()
