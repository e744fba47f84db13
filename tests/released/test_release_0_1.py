"""The two promises: what users stored with czsl 0.1 still opens, and what they wrote against it still runs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from packaging.version import Version
from toys import RELEASED, czsl, error_of, read_table, run_stages, set_params

from pipeline import __version__

pytestmark = pytest.mark.slow

TAGS = json.loads((RELEASED / "0.1/tags.json").read_text())
PHOTOS = [f"photos/images/{number:03}.png" for number in range(0, 144, 11)]


@pytest.mark.parametrize("command", TAGS)
def test_released_checkpoints_and_exports_give_the_same_tags(released, command):
    expected, tags = read_table(TAGS[command]), read_table(czsl(*command.split(), "--top-k", 2, *PHOTOS).stdout)
    assert tags.drop(columns="score").equals(expected.drop(columns="score"))
    if "predict --dataset" not in command:  # a workspace calibrates its scores anew, and an export keeps its own
        np.testing.assert_allclose(tags["score"], expected["score"], atol=1e-3)


def test_the_same_photos_and_params_give_the_released_features_and_the_golden_results(released, blank_plots):
    def features():
        with h5py.File("data/features/toy.h5") as file:
            return np.hstack(
                [file[f"{pooling}{stage}"] for pooling in ("", "focus/") for stage in ("stem", "features")]
            )

    stored = features()
    shutil.move("data/features/toy.h5", "stored.h5")
    shutil.rmtree("data")
    czsl("extract", "--dataset", "toy")
    np.testing.assert_allclose(features(), stored, atol=1e-4)
    # Training magnifies rounding, so it starts from the very features that gave the golden results.
    shutil.move("stored.h5", "data/features/toy.h5")
    set_params(released, models=["all"], episodic_models=["all"])
    set_params(released, train={"models": {"sad-sp": {"adversary_scale": None}}})  # as 0.1 trained it
    run_stages("toy", first="embed")
    results, golden = read_table(Path("reports/results.csv")), read_table(RELEASED / "0.1/results.csv")
    keys = [column for column in golden if column not in ("value", "ci95")]
    assert list(results) == list(golden)
    both = golden.merge(results, "outer", keys)
    # Facet's method has changed, and these three baselines have been mended for small datasets.
    is_free = both["model"].isin(["facet", "tmn", "aop", "kg-sp"]) & (both["task"] != "episodic")
    is_free |= both["metric"].str.fullmatch(r"ECE|(tagged|accuracy)@0\.\d")  # so has the calibration
    is_free |= both["metric"].isin(["Unseen state", "Unseen object"])  # 0.1 counted other images than the paper does
    is_free |= both["metric"].str.endswith("@predict")  # 0.1 had no such figures
    facet = both.query("model == 'facet' and task == 'open-world' and metric == 'AUC'")
    assert (facet["value_y"] > facet["value_x"] - 5).all()
    moved = both[~np.isclose(both["value_x"], both["value_y"], atol=0.05) & ~is_free]
    assert moved.empty, moved.to_string()


def test_a_program_written_against_the_release_prints_what_it_did(released):
    done = subprocess.run([sys.executable, RELEASED / "0.1/program.py"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == json.loads((RELEASED / "0.1/program.json").read_text())


def test_a_cache_of_format_1_serves_the_models_that_it_has_arrays_for(released):
    shutil.copy("../format-1.h5", "data/features/toy.h5")
    assert "kept epoch" in czsl("train", "--dataset", "toy", "--model", "sad-sp").stderr
    assert "made without 'stem'" in error_of("train", "--dataset", "toy", "--model", "facet")


def test_the_version_is_past_the_last_release():
    """Or an upgrade would look like an edit to the code, and what users trained before it would be refused."""
    assert Version(__version__) > Version("0.2.0")


@pytest.mark.parametrize(
    ("change", "command", "message"),
    [
        ({"train": {"models": {"facet": {"width": 64}}}}, "predict --dataset toy photos", "width was 32 and is now 64"),
        ({"train_episodic": {"inner_step": 0.5}}, "report", "inner_step was 0.2 and is now 0.5"),
        ({"gamma2": 0.5}, "report", "γ was (0.25, 0.05) and is now (0.5, 0.05)"),
        ({"embed": {"vectors": "other.txt"}}, "export --dataset toy x", "embed.vectors was words.txt"),
    ],
)
def test_outputs_without_a_stamp_are_still_held_to_what_they_record(released, change, command, message):
    set_params(released, **change)
    assert message in error_of(*command.split())


def test_a_released_model_stays_current_where_the_batch_size_was_left_to_its_default(released):
    set_params(released, train={"batch_size": None})
    czsl("predict", "--dataset", "toy", PHOTOS[0])


def test_released_results_are_refused_once_their_model_is_trained_again(released):
    czsl("train", "--dataset", "toy", "--model", "facet")
    assert "the output of train changed" in error_of("report")
