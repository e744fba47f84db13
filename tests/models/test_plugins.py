"""Models of the user's own, starting with those in the docs."""

import re
from pathlib import Path

import pytest
from toys import ROOT, czsl, error_of, read_table, run_stages, set_params

from pipeline.training.checkpoint import read_metadata

pytestmark = pytest.mark.slow

BILINEAR, *_, PROTONET = re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.S)
UNTRAINED = """
import torch
import czsl
from czsl.models import PairModel
from helper import SCALE

class Means(PairModel):
    def __init__(self, problem, options):
        super().__init__()
        assert (problem.state_names[0], problem.object_names[0], problem.array_widths) == ("green", "bottom", (64, 64))
        self.register_buffer("means", torch.zeros(problem.states * problem.objects, problem.feature_width))

    def prepare(self, passes):
        for batch in passes():
            self.means[batch.states * 6 + batch.objects] = batch.features

    def pair_scores(self, features):
        return -SCALE * torch.cdist(features, self.means)

czsl.register_model("means", Means, stages=["stem", "focus/stage2"])
"""


def test_the_documented_open_world_plugin_trains_reports_and_tags(finished, blank_plots):
    (finished / "bilinear.py").write_text(BILINEAR)
    options = {"models": {"bilinear": {"width": 16, "epochs": 30}}}
    set_params(finished, plugins=["bilinear.py"], models=["bilinear"], episodic_models=[], seeds=[0], train=options)
    run_stages("toy")
    results = read_table(Path("reports/results.csv"))
    reported = results.query("task == 'open-world' and split == 'test' and metric == 'accuracy@val-bias'").value.item()
    test = read_table(finished / "data/raw/toy/manifest.csv").query("split == 'test'")
    tags = read_table(czsl("predict", "--dataset", "toy", *test["image"]).stdout)
    right = (tags[["state", "object"]].values == test[["state", "object"]].values).all(axis=1)
    assert 100 * right.mean() == pytest.approx(reported, abs=1e-3)
    assert reported > 40


@pytest.mark.parametrize("mode", ["ff", "end-to-end"])
def test_the_documented_protonet_meta_trains_and_adapts_without_label_vectors(finished, photos, mode):
    (finished / "protonet.py").write_text(PROTONET)
    (finished / "words.txt").write_text("")
    set_params(finished, plugins=["protonet.py"], episodic_models=["protonet"], seeds=[0], modes=[mode])
    for stage in ("train", "infer", "evaluate"):
        czsl(stage, "--dataset", "toy", "--task", "episodic")
    assert len(PROTONET.splitlines()) <= 40
    history = read_metadata(Path(f"data/models/toy/episodic/protonet-{mode}-seed0/full-k2.safetensors")).history
    assert [record["episode"] for record in history] == [3, 6]
    tags = read_table(czsl("adapt", "--dataset", "toy", "--support", photos, photos.parent / "images").stdout)
    assert (tags["state"] == read_table(photos)["state"]).mean() > 0.8


def test_a_plugin_may_read_early_stages_know_the_names_and_train_nothing_and_its_helpers_are_stamped(
    finished, blank_plots, monkeypatch
):
    monkeypatch.syspath_prepend(finished)
    for name, text in {"means.py": UNTRAINED, "helper.py": "SCALE = 1\n", "bilinear.py": BILINEAR}.items():
        (finished / name).write_text(text)
    set_params(finished, plugins=["means.py", "bilinear.py"], models=["means"], episodic_models=[], seeds=[0])
    run_stages("toy")
    seen = read_table(Path("reports/results.csv")).query("metric == 'S@val-bias' and task == 'open-world'")
    assert seen["value"].min() > 60
    (finished / "bilinear.py").write_text(BILINEAR + "# edited\n")
    czsl("export", "--dataset", "toy", "model")
    (finished / "helper.py").write_text("SCALE = 2\n")
    assert "the code in helper.py changed" in error_of("export", "--dataset", "toy", "model")
