"""Params, `init` and `add`."""

import subprocess

import pytest
from toys import PATTERNS, ROOT, czsl, error_of, make_photos, set_params, write_table

from pipeline.core.storage.digests import file_digest
from pipeline.data.manifest import read_manifest
from pipeline.models.registry import EPISODIC_MODELS, MODELS
from pipeline.training.params import Params
from stages.workspace.params import read_params


def digests(folder):
    return {path: (file_digest(path), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def table(tmp_path):
    return make_photos(tmp_path / "photos", 4, ("red", "green", "teal"), PATTERNS[:3])


def test_params_yaml_states_the_codes_defaults():
    written, defaults = read_params(ROOT / "params.yaml"), Params()
    own = {"overrides": True, "train": {"models"}, "train_episodic": {"models"}}
    assert written.model_dump(exclude=own) == defaults.model_dump(exclude=own)
    for name, entry in MODELS.items():
        assert written.open_world(name, entry) == defaults.open_world(name, entry)
    for name, entry in EPISODIC_MODELS.items():
        assert written.episodic(name, entry) == defaults.episodic(name, entry)


def test_overrides_reach_one_dataset_and_numbers_written_as_text_are_read():
    params = Params(train={"learning_rate": "1e-4", "epochs": 7}, overrides={"mit": {"train": {"epochs": 2}}})
    assert (params.for_dataset("mit").train.epochs, params.for_dataset("cgqa").train.epochs) == (2, 7)
    assert params.for_dataset("mit").train.learning_rate == 1e-4
    assert len(params.gamma_grid.cells()) == 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma2": 0.6, "gamma3": 0.5}, "gamma2 + gamma3 is 1.1"),
        ({"gamma3": -0.1}, "gamma3: should be greater than or equal to 0"),
        ({"gamma2": float("nan")}, "gamma2"),
        ({"gama2": 0.1}, "unknown key 'gama2'. Did you mean 'gamma2'?"),
        ({"train": {"epoch": 1}}, "train: unknown key 'epoch'. Did you mean 'epochs'?"),
        ({"train": {"epochs": "many"}}, "train.epochs"),
        ({"train": 5}, "train: should hold keys"),
        ({"train": {"models": {"sad-sp": {"dropuot": 0}}}}, "Did you mean 'dropout'?"),
        ({"train": {"models": {"sadsp": {}}}}, "Did you mean 'sad-sp'?"),
        ({"overrides": {"shapes": {"train": {"epoch": 1}}}}, "overrides.shapes.train: unknown key"),
        ({"overrides": {"shapes": {"gamma2": 0.99}}}, "overrides.shapes: gamma2 + gamma3"),
        ({"overrides": {"shape": {}}}, "Did you mean 'shapes'?"),
        ({"datasets": ["zapos"]}, "no dataset 'zapos'. Did you mean 'zappos'?"),
        ({"models": ["visprod_pp"]}, "Did you mean 'visprod-pp'?"),
        ({"episodic_models": ["sad-sp"]}, "no few-shot model 'sad-sp'"),
        ({"modes": ["frozen"]}, "'ff', 'adapters' or 'end-to-end'"),
        ({"seeds": [1, 1]}, "listed twice"),
        ({"extract": {"crop": 999}}, "larger than resize"),
        ({"plugins": ["nowhere.py"]}, "not a Python file"),
        ({"format_version": 2}, "Upgrade czsl"),
    ],
)
def test_a_mistake_in_params_stops_every_stage_before_any_work(workspace, change, message):
    set_params(workspace, **change)
    for command in (["check"], ["download", "--dataset", "shapes"]):
        found = error_of(*command)
        assert "params.yaml" in found
        assert message in found
    assert not (workspace / "data").exists()


@pytest.mark.parametrize("text", ["gamma2: [", "gamma2: 0.1\ngamma2: 0.2", "", "- a"])
def test_broken_yaml_is_named(workspace, text):
    (workspace / "params.yaml").write_text(text)
    assert "params.yaml" in error_of("check")


def test_commands_outside_a_workspace_or_on_an_unknown_dataset_say_what_to_do(workspace, tmp_path, monkeypatch):
    assert "Did you mean 'shapes'?" in error_of("extract", "--dataset", "shape")
    assert "dvc repro" in error_of("train", "--dataset", "shapes")
    monkeypatch.chdir(tmp_path)
    assert "czsl-stage init" in error_of("check")


def test_init_commits_its_own_files_without_a_git_identity(tmp_path, monkeypatch):
    for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"):
        monkeypatch.setenv(name, str(tmp_path / "no-config"))
    (tmp_path / "photo.jpg").touch()
    czsl("init", tmp_path)
    status = subprocess.run(["git", "status", "--short"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert status.stdout == "?? photo.jpg\n"


@pytest.mark.parametrize("name", ["params.yaml", "dvc.yaml", "reports", ".dvc"])
def test_init_overwrites_nothing(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert name in error_of("init", tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_add_replaces_shapes_once_keeps_comments_and_leaves_the_photos_alone(tmp_path, table, monkeypatch):
    czsl("init", tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    before = digests(table.parent)
    output = czsl("add", "first", table).stdout
    czsl("add", "second", "../photos/labels.csv")
    czsl("add", "first", table)
    params = read_params(tmp_path / "work/params.yaml")
    assert params.datasets == ["first", "second"]
    assert params.sources["second"].path == str(table)
    assert "never retrains" in (tmp_path / "work/params.yaml").read_text()
    assert "36 images of 9 pairs, out of 3 states × 3 objects" in output
    assert "few-shot models are skipped" in output
    assert digests(table.parent) == before


@pytest.mark.slow
def test_add_gives_each_state_column_a_dataset_and_drops_one_that_is_no_longer_named(workspace, table):
    rows = [(*line.split(","), ("dark", "light")[number % 2]) for number, line in enumerate(table.read_text().split())]
    write_table(table, [("image", "colour", "object", "tone"), *rows[1:]])
    colour, tone = ("--state-column", "colour"), ("--state-column", "tone")
    czsl("add", "toy", table, *colour, *tone)
    assert read_params(workspace / "params.yaml").datasets == ["toy", "toy-tone"]
    set_params(workspace, overrides={"toy-tone": {"gamma2": 0.1}})
    czsl("add", "toy", table, *colour)
    params = read_params(workspace / "params.yaml")
    assert (params.datasets, list(params.sources), list(params.overrides)) == (["toy"], ["toy"], ["shapes"])
    czsl("add", "toy", table, *colour, *tone)
    czsl("remove", "toy")
    params = read_params(workspace / "params.yaml")
    assert (params.datasets, params.sources) == (["shapes"], {})


def test_a_seed_that_is_out_of_range_is_refused():
    assert "--seed" in error_of("train", "--dataset", "toy", "--seed", -1)


def test_photos_inside_a_workspace_move_with_it(workspace, tmp_path):
    czsl("add", "toy", make_photos(workspace / "photos", 3, ("red", "green"), PATTERNS[:2]))
    manifest = read_manifest(workspace.rename(tmp_path / "moved") / "data/raw/toy/manifest.csv")
    assert all(file_digest(manifest.path_of(row)) == row.sha256 for row in manifest.rows)


def test_all_bad_images_are_listed_at_once_and_can_be_skipped(workspace, table):
    images, params = table.parent / "images", (workspace / "params.yaml").read_text()
    (images / "001.png").unlink()
    (images / "002.png").write_bytes((images / "002.png").read_bytes()[:900])
    (images / "003.png").write_text("<html>")
    message = error_of("add", "toy", table)
    for part in ("001.png: missing", "002.png: cut", "003.png: not a readable", "--skip-bad-images"):
        assert part in message
    assert (workspace / "params.yaml").read_text() == params
    assert "002.png" in czsl("add", "toy", table, "--skip-bad-images").stdout
    czsl("download", "--dataset", "toy")
    assert len(read_manifest(workspace / "data/raw/toy/manifest.csv").rows) == 33


def test_add_refuses_bad_names_and_places(workspace, table):
    assert "cannot name" in error_of("add", "../up", table)
    assert "built-in" in error_of("add", "mit", table)
    assert "does not exist" in error_of("add", "toy", "nowhere.csv")
    assert "writes and deletes" in error_of("add", "toy", "reports/labels.csv")
    elsewhere = write_table(workspace / "moved.csv", [("image", "state", "object"), ("images/000.png", "a", "b")])
    assert "beside the table" in error_of("add", "toy", elsewhere)


@pytest.mark.slow
def test_names_that_differ_only_in_case_are_refused_where_they_would_share_files(workspace, photos):
    czsl("add", "shop", photos)
    czsl("add", "shop", photos)
    for name in ("Shop", "MIT"):
        assert "only in the case of its letters" in error_of("add", name, photos)
    set_params(workspace, datasets=["shop", "Shop"], sources={"Shop": {"path": str(photos)}})
    if not (workspace / "PARAMS.YAML").exists():
        czsl("check")
        (workspace / "PARAMS.YAML").symlink_to("params.yaml")  # as a disk that ignores case would have it
    assert "'shop' and 'Shop' would share their files" in error_of("check")
