"""A model's folder is safe to ship and is replaced whole, and its reports lie beside it."""

import itertools
import json
import os
import shutil
import signal
import stat
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from toys import PATTERNS, czsl, make_photos, picture, read_table

import czsl as api
from pipeline.core.storage.atomic import atomic_folder
from pipeline.runtime.model_files import read_model, write_model

MODEL_FILES = {"model.json", "model.safetensors", "model.onnx", "labels.json"}
FILE_OPERATIONS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"}
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture(scope="module")
def made(shared, tower):
    """A folder with few labelled photos, and with two models of as many labels: `old` and `new`."""

    def make(folder):
        make_photos(folder / "photos", 2, ("red", "teal"), PATTERNS[:2])
        for name, states in (("old", ["red", "green"]), ("new", ["pink", "teal"])):
            api.from_names(states, PATTERNS[:2], extract={"backbone": str(tower)}, cache=folder).save(folder / name)

    return shared("two models", make)


@pytest.fixture
def fit(made, tower, tmp_path, monkeypatch):
    """Runs `fit` on those photos, in an empty folder."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return lambda *arguments, **options: czsl(
        "fit", made / "photos/labels.csv", *arguments, "--backbone", tower, **options
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def finishes_despite(signal_number, step, work):
    """Return whether the work finishes in a process that gets the signal just before file operation number `step`."""
    child = os.fork()
    if child:
        return os.waitpid(child, 0)[1] == 0
    steps = itertools.count()

    def interrupt(event, arguments):
        only_reads = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in FILE_OPERATIONS and not only_reads and next(steps) == step:
            signal.raise_signal(signal_number)

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(interrupt)
        work()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("others", [{}, {"notes.txt": b"mine"}])
def test_a_save_that_is_stopped_at_any_file_operation_leaves_the_old_or_the_new_model(
    made, tmp_path, signal_number, others
):
    old, new = (contents(made / name) for name in ("old", "new"))
    export, survivors = read_model(made / "new"), []
    for step in range(200):
        folder = shutil.copytree(made / "old", tmp_path / str(step))
        for name, content in others.items():
            (folder / name).write_bytes(content)
        finished = finishes_despite(signal_number, step, lambda folder=folder: write_model(export, folder))
        write_model(read_model(folder), tmp_path / "loaded")
        survivors.append([old, new].index(contents(tmp_path / "loaded")))
        left = contents(folder)
        if "labels.json" in left or signal_number == signal.SIGINT:  # what a program without czsl would open
            assert left in (old | others, new | others)
        write_model(export, folder)
        assert (contents(folder), len(list(folder.iterdir()))) == (new | others, len(new | others))
        if finished:
            break
    assert finished
    assert survivors == sorted(survivors)
    assert min(survivors.count(0), survivors.count(1)) > 5


def test_a_ctrl_c_between_two_renames_keeps_a_folder_that_is_being_replaced(tmp_path):
    def rewrite():
        with atomic_folder(tmp_path / "folder") as partial:
            (partial / "file").write_text("new")

    (tmp_path / "folder").mkdir()
    for step in range(50):
        (tmp_path / "folder/file").write_text("old")
        finished = finishes_despite(signal.SIGINT, step, rewrite)
        assert (tmp_path / "folder/file").read_text() in ("old", "new")
        if finished:
            break
    assert finished


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "model.onnx"])
def test_the_files_of_two_models_never_load_together(made, tmp_path, name):
    folder = shutil.copytree(made / "old", tmp_path / "model")
    shutil.copy(made / "new" / name, folder)
    with pytest.raises(api.CzslError, match=r"belong to different models|checksum does not match"):
        api.load(folder)


@pytest.mark.slow
def test_a_model_without_a_graph_leaves_none_of_the_earlier_model(made, tmp_path):
    folder = shutil.copytree(made / "old", tmp_path / "model")
    write_model(replace(read_model(made / "new"), graph=None), folder)
    assert set(contents(folder)) == {"model.json", "model.safetensors"}


@pytest.mark.slow
def test_no_way_of_writing_a_model_leaves_a_path_a_photo_or_the_command_in_it(made, tower, finished, tmp_path):
    private = shutil.copytree(tower, tmp_path / "alice/tower")
    table = shutil.copytree(made / "photos", tmp_path / "alice/photos") / "labels.csv"
    czsl("export", "--dataset", "toy", tmp_path / "exported")
    czsl("fit", table, tmp_path / "fitted", "--backbone", private, "--fast", "--cache", tmp_path / "alice")
    api.from_names(["red"], PATTERNS, extract={"backbone": "../alice/tower"}, cache=tmp_path).save(tmp_path / "named")
    for folder in (tmp_path / "exported", tmp_path / "fitted", tmp_path / "named", *tmp_path.glob("names/*")):
        assert {path.name for path in folder.iterdir()} <= MODEL_FILES
        stored = b"".join(contents(folder).values())
        for secret in ("alice", "/tmp/", tmp_path.parent, sys.prefix, "czsl-stage", "labels.csv", "000.png", "base64"):
            assert str(secret).encode() not in stored
    assert set(contents(tmp_path / "fitted-reports")) >= {"review.html", "held-out.csv"}


@pytest.mark.slow
def test_the_folders_mode_and_link_are_kept_and_the_reports_are_as_private(fit):
    Path("real").mkdir(0o700)
    Path("model").symlink_to("real")
    fit("model")
    Path("model/model.onnx").chmod(0o600)
    fit("model")
    assert Path("model").is_symlink()
    modes = [stat.S_IMODE(Path(name).stat().st_mode) for name in ("real", "real/model.onnx", "model-reports")]
    assert modes == [0o700, 0o600, 0o700]


@pytest.mark.slow
def test_a_report_that_the_user_changed_is_kept_and_others_are_replaced(fit):
    fit("model")
    Path("model-reports/held-out.csv").write_text("my edits")
    for _ in range(2):
        assert "held-out.csv has been changed" in fit("model").stderr
    assert Path("model-reports/held-out.csv").read_text() == "my edits"
    assert {path.name for path in Path("model-reports").glob("[!.]*")} == {
        "held-out.csv",
        "held-out-2.csv",
        "near-copies.csv",
        "review.html",
        "trained-on",
    }
    assert len(read_table(Path("model-reports/held-out-2.csv"))) == 8


@pytest.mark.slow
def test_the_reports_in_a_folder_of_czsl_0_2_move_beside_it(made, tmp_path):
    folder = shutil.copytree(made / "old", tmp_path / "model")
    description = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(description | {"command": "czsl-stage fit labels.csv FILE model"}))
    for name in ("review.html", "held-out.csv"):
        (folder / name).write_text(f"my {name}")
    api.load(folder).save(folder)
    assert contents(folder) == contents(made / "old")
    assert set(contents(tmp_path / "model-reports").values()) == {b"my review.html", b"my held-out.csv"}


@pytest.mark.slow
def test_the_current_folder_can_be_the_models_whatever_else_it_holds(fit):
    Path("notes.txt").write_text("mine")
    for _ in range(2):
        assert "work-reports/review.html" in fit(".").stdout
    assert set(contents(Path())) == {*MODEL_FILES, "notes.txt"}
    assert Path("../work-reports/review.html").is_file()
    assert api.load(".").predict(picture("teal", "left", 9))[0].state == "teal"


@pytest.mark.slow
def test_reports_that_cannot_go_beside_the_model_go_elsewhere(fit, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("model-reports").write_text("mine")
    assert Path(fit("model").stdout.rpartition("Open ")[2].split()[0]).is_file()
    assert (Path("model-reports").read_text(), set(contents(Path("model")))) == ("mine", MODEL_FILES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("labels.json", "is a file"),
        ("labels.json/model", "is not a folder"),
        (".", "labels.json is not part of a model"),
        ("x" * 300, "too long"),
    ],
)
def test_a_place_where_no_model_can_be_written_is_refused_before_any_work(fit, folder, cause):
    Path("labels.json").write_text("{}")
    message = fit(folder, fails=True).stderr
    assert cause in message
    assert "extract" not in message
    assert contents(Path()) == {"labels.json": b"{}"}


@pytest.mark.slow
def test_a_place_where_no_page_can_be_written_is_refused_before_any_tag(made):
    result = czsl("predict", "--from", made / "old", "--review", made / "old/model.json/x.html", made, fails=True)
    assert (result.stdout, "is not a folder" in result.stderr) == ("", True)
