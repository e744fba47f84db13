"""Adapters and patch tokens: the token cache, tuning, the choice on validation, and the merged export."""

import copy
import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import towers
from pretend_gpu import pretend_gpu
from toys import COLOURS, PATTERNS, TINY, czsl, error_of, grid_manifest, picture, read_table, run_stages, set_params
from transformers import SiglipModel

import czsl as api
from pipeline.core.errors import CzslError
from pipeline.core.settings.data import ExtractSettings
from pipeline.core.storage.caches import user_cache
from pipeline.data.manifest import Manifest
from pipeline.encoders.adapters import LastBlocks
from pipeline.encoders.backbones.token_merging import Tokens
from pipeline.encoders.features import extraction, token_store
from pipeline.encoders.features.cache import open_cache
from pipeline.encoders.loading import build_encoder, feature_spec
from pipeline.encoders.tokens import TOKENS, first_tuned_level, token_shape, with_tokens
from pipeline.runtime.reports_folder import TABLE
from pipeline.runtime.spec import STAGES
from pipeline.training import open_world
from pipeline.training.adapters import tuning
from pipeline.training.adapters.tuned_dataset import adapters_for, tuned_dataset
from pipeline.training.checkpoint import read_metadata
from pipeline.training.image_source import augmented
from pipeline.training.tagging import with_adapters
from stages.dvc.inputs import open_dataset
from stages.workspace.layout import Run, Workspace
from stages.workspace.stamps import stamp_of

BRIEF = {"blocks": 1, "rank": 4, "epochs": 2, "learning_rate": 5e-3}
IMAGES = [picture(*pair, 7000 + seed) for seed, pair in enumerate(itertools.product(COLOURS, PATTERNS))]
PIXELS = torch.from_numpy(np.stack(IMAGES[:5]))
PLUGIN = """
from torch import nn
from torch.nn.functional import cross_entropy
from czsl import register_model
from czsl.models import PairModel

class LastTokens(PairModel):
    def __init__(self, problem, options):
        super().__init__()
        self.problem, shape = problem, problem.token_shape
        self.linear = nn.Linear(shape.original_tokens * shape.width, problem.states + problem.objects)

    def pair_scores(self, features):
        tokens = self.problem.split_tokens(features)[1].unmerged()
        logits = self.linear(nn.functional.normalize(tokens, dim=2).flatten(1))
        return (logits[:, : self.problem.states, None] + logits[:, None, self.problem.states :]).flatten(1)

    def losses(self, batch):
        pairs = batch.states * self.problem.objects + batch.objects
        yield {"pairs": cross_entropy(self.pair_scores(batch.features), pairs)}

register_model("last-tokens", LastTokens, tokens=True)
"""


@pytest.fixture(params=["siglip", "clip"])
def merging_spec(request, tmp_path):
    """The spec of a tiny tower that merges its 16 patches down to 12, and then to 8."""
    spec = feature_spec(
        ExtractSettings(backbone=str(towers.save(tmp_path, *towers.tiny(request.param)))), Path(), "cpu"
    )
    return replace(spec, config=json.dumps(json.loads(spec.config) | {"kept_tokens": [12, 8]}))


@pytest.fixture
def tunable(workspace, tower, photos):
    """A workspace on the tiny SigLIP, with the toy photos added."""
    set_params(workspace, models=["visprod"], episodic_models=[], modes=["ff", "adapters"], adapters=BRIEF)
    set_params(workspace, extract={"backbone": str(tower), "fast": True}, train={"epochs": 3})
    czsl("add", "toy", photos)
    return workspace


@pytest.fixture
def always_better(monkeypatch):
    """The toys are too easy for adapters to win on merit."""
    better_of = open_world._better_of

    def with_a_poor_frozen_model(frozen, tuned):
        return better_of(replace(frozen, metadata=replace(frozen.metadata, merit=-1.0)), tuned)

    monkeypatch.setattr(open_world, "_better_of", with_a_poor_frozen_model)


def extracted(root):
    for stage in ("extract", "embed"):
        czsl(stage, "--dataset", "toy")
    return open_dataset(Workspace.open(root), "toy")


@torch.no_grad()
def test_the_last_blocks_give_from_packed_tokens_what_the_tower_gives_from_pixels(merging_spec):
    tower = build_encoder(with_tokens(merging_spec, 1))
    arrays = tower.encode_images(PIXELS)
    assert arrays[TOKENS].shape == (5, token_shape(merging_spec, 1).packed_width)
    later = LastBlocks(tower, merging_spec, 1)(arrays[TOKENS], list(STAGES[3:]))
    torch.testing.assert_close(later, torch.cat([arrays[name] for name in STAGES[3:]], dim=1))


@torch.no_grad()
def test_merged_tokens_are_pooled_as_the_patches_that_they_stand_for(merging_spec):
    tower, shape = build_encoder(with_tokens(merging_spec, 2)), token_shape(merging_spec, 2)
    arrays = tower.encode_images(PIXELS)
    tokens = Tokens.unpacked(arrays[TOKENS], shape.tokens, shape.width)
    patches = torch.stack([values[places] for values, places in zip(*tokens, strict=True)])
    torch.testing.assert_close(tokens.mean(), patches.mean(1))
    if merging_spec.backbone == "siglip":
        model = tower.vision_model
        torch.testing.assert_close(arrays["features"], model.head(model.post_layernorm(patches)))


@torch.no_grad()
def test_merged_adapters_give_what_peft_computes_and_change_only_the_last_blocks(merging_spec):
    frozen = build_encoder(merging_spec)
    live, merged = copy.deepcopy(frozen), copy.deepcopy(frozen)
    tuning.add_adapters(live, 1, 4)
    for weight in live.parameters():
        if weight.requires_grad:
            weight.normal_(0, 0.1)
    tuning.adapters_in(live, 1).merge_into(merged)
    torch.testing.assert_close(merged(PIXELS), live(PIXELS), atol=1e-4, rtol=1e-4)
    changed = [name for name, weight in merged.named_parameters() if not weight.equal(frozen.get_parameter(name))]
    assert len(changed) == (8 if merging_spec.backbone == "siglip" else 6)
    assert all(".layers.1." in name or ".head.mlp." in name for name in changed)


def test_an_epoch_has_at_most_so_many_training_photos_of_each_pair():
    rows = grid_manifest(per_pair=12).rows
    manifest = Manifest([row for row in rows if row.state != "s0" or int(row.sha256) % 12 < 2], Path())
    available = np.bincount(manifest.pairs[manifest.indices("train")], minlength=36)
    first, second = (tuning.epoch_rows([manifest], 3, seed) for seed in (0, 1))
    assert np.bincount(manifest.pairs[first], minlength=36).tolist() == available.clip(max=3).tolist()
    assert set(first) != set(second)
    assert sorted(tuning.epoch_rows([manifest], None, 0)) == manifest.indices("train").tolist()


def test_a_cpu_tunes_the_last_four_blocks_unless_it_is_told(merging_spec):
    spec = replace(merging_spec, config="{}")  # twelve blocks
    assert [first_tuned_level(spec, blocks, "cpu") for blocks in ("auto", 1, 99, "all")] == [8, 11, 0, 0]


@pytest.mark.slow
def test_one_pass_gives_tokens_and_features_and_it_resumes_and_is_cleaned(tunable, monkeypatch):
    add_batches, counts = extraction.add_batches, []

    def stopping_once(store, batches, count):
        counts.append(count)
        add_batches(store, itertools.islice(batches, 1) if len(counts) == 1 else batches, count)

    monkeypatch.setattr(extraction, "add_batches", stopping_once)
    stopped = czsl("extract", "--dataset", "toy", fails=True)
    assert "The tokens of 216 photos take 0.2 MB" in stopped.stderr  # 16 tokens of 32 values of 2 bytes
    data = extracted(tunable)
    assert counts == [216, 20]
    pixels = torch.from_numpy(np.stack([picture("red", "left", 1)]))
    assert data.tokens(1).get([data.manifest.rows[0].sha256]).dtype == np.float16
    exact = data.encoder(data.spec)(pixels, ["features"]).detach().numpy()
    assert np.corrcoef(exact[0], open_cache(data.features).read()[0])[0, 1] > 0.99
    czsl("clean", "--all")
    assert list(user_cache().glob("features/*/*")) == []


@pytest.mark.slow
def test_a_disk_without_room_is_refused_before_a_photo_is_encoded(tunable, monkeypatch):
    usage = shutil.disk_usage(tunable)._replace(free=token_store.SPARE_BYTES + 200_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "has only 1.0 GB free" in error_of("extract", "--dataset", "toy")
    assert list(user_cache().glob("features/*/*.safetensors")) == []


@pytest.mark.slow
def test_tuning_lowers_the_loss_resumes_exactly_and_reads_no_label_outside_train(tunable, tmp_path, monkeypatch):
    data, losses = extracted(tunable), []
    monkeypatch.setattr("pipeline.training.state.SAVE_SECONDS", 0)
    monkeypatch.setattr(tuning, "require_finite", lambda loss, *_: losses.append(loss["probes"]))
    whole = tuning.tune_adapters(data, [data.manifest], 1, 0)
    assert np.mean(losses[len(losses) // 2 :]) < np.mean(losses[: len(losses) // 2])

    def stop_in_second_epoch(_, where, remedy):
        if "epoch 2" in where:
            raise KeyboardInterrupt

    rows = [row if row.split == "train" else row._replace(state="red", object="box") for row in data.manifest.rows]
    relabelled, resume = Manifest(rows, data.manifest.folder), tmp_path / "state"
    monkeypatch.setattr(tuning, "require_finite", stop_in_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        tuning.tune_adapters(data, [relabelled], 1, 0, resume)
    monkeypatch.setattr(tuning, "require_finite", lambda _, where, remedy: losses.append(where))
    assert tuning.tune_adapters(data, [relabelled], 1, 0, resume).digest == whole.digest
    assert "epoch 1 of the adapters" not in losses


@pytest.mark.slow
@pytest.mark.usefixtures("blank_plots", "always_better")
def test_models_share_one_tuning_and_the_export_is_the_same_int8_graph_with_other_weights(tunable, monkeypatch):
    Path("plugin.py").write_text(PLUGIN)
    set_params(tunable, models=["facet", "last-tokens"], episodic_models=["visprod"], plugins=["plugin.py"])
    tune, tunings = tuning.tune_adapters, []
    monkeypatch.setattr(tuning, "tune_adapters", lambda *arguments: tunings.append(1) or tune(*arguments))
    run_stages("toy")
    results = read_table(Path("reports/results.csv")).query("mode == 'adapters'")
    assert (len(tunings), set(results["model"])) == (1, {"facet", "last-tokens"})
    for model, mode in (("facet", "ff"), ("facet", "adapters"), ("last-tokens", "adapters")):
        czsl("export", "--dataset", "toy", "--model", model, "--mode", mode, f"{model}-{mode}")
    graphs = [onnx.load(f"facet-{mode}/model.onnx").graph for mode in ("ff", "adapters")]
    frozen, tuned = ([node.op_type for node in graph.node if "MatMul" in node.op_type] for graph in graphs)
    assert (tuned, "MatMulIntegerToFloat" in tuned) == (frozen, True)

    data = open_dataset(Workspace.open(tunable), "toy")
    trained_on = tuned_dataset(data, adapters_for(data, [data.manifest], 0))
    tagged_with = api.load("facet-adapters").embed(list(map(data.manifest.path_of, data.manifest.rows)))
    to_tuned, to_frozen = (np.abs(tagged_with - open_cache(x.features).read()).mean() for x in (trained_on, data))
    assert to_tuned < 0.1 * to_frozen

    run = Run("toy", "open-world", "last-tokens", "adapters")
    trained = open_world.TrainedOpenWorld.load(Workspace.open(tunable).weights_file(run))
    rows, seen = data.manifest.indices("train"), data.manifest.pairs_of("train")
    logits = trained.model.pair_scores(*trained.dataset(data).source(run.entry).inputs([rows]))
    tags = api.load("last-tokens-adapters").predict([data.manifest.path_of(data.manifest.rows[row]) for row in rows])
    tagged = np.array([6 * data.manifest.states.index(x.state) + data.manifest.objects.index(x.object) for x in tags])
    is_seen = np.isin(tagged, seen)  # the export's bias moves only the unseen pairs
    assert is_seen.sum() > 20
    assert np.mean((tagged == seen[logits[:, seen].argmax(1).numpy()])[is_seen]) > 0.9

    czsl("clean")
    assert not (tunable / ".scratch/tuned").exists()
    czsl("export", "--dataset", "toy", "--model", "facet", "--mode", "adapters", "--refit", "refitted")
    np.testing.assert_array_equal(api.load("refitted").embed(IMAGES), api.load("facet-adapters").embed(IMAGES))
    assert len(tunings) == 1


@pytest.mark.slow
def test_adapters_that_do_not_help_on_validation_leave_the_frozen_model(tunable):
    set_params(tunable, adapters={"learning_rate": 3.0})
    extracted(tunable)
    czsl("train", "--dataset", "toy")
    files = [Workspace.open(tunable).weights_file(Run("toy", "open-world", "visprod", x)) for x in ("ff", "adapters")]
    frozen, chosen = map(open_world.TrainedOpenWorld.load, files)
    record = read_metadata(files[1]).adapters
    assert (chosen.adapters, record["kept"], record["tuned"] < record["frozen"]) == (None, False, True)
    torch.testing.assert_close(chosen.model.state_dict(), frozen.model.state_dict())


@pytest.mark.slow
def test_the_adapters_params_are_in_no_other_modes_stamp(tunable):
    def stamps():
        runs = [Run("toy", "open-world", "visprod", mode) for mode in ("ff", "end-to-end", "adapters")]
        return [stamp_of(Workspace.open(tunable), "train", run, with_outputs=False) for run in runs]

    before = stamps()
    set_params(tunable, adapters={"rank": 8})
    assert [old == new for old, new in zip(before, stamps(), strict=True)] == [True, True, False]


@pytest.mark.slow
@pytest.mark.usefixtures("always_better")
@pytest.mark.parametrize(("kind", "blocks"), [("cuda", "auto"), ("mps", 1)])
def test_a_gpu_tunes_all_blocks_on_augmented_photos_unless_it_is_told(tower, photos, monkeypatch, kind, blocks):
    crops = []
    monkeypatch.setattr("pipeline.training.image_source.augmented", lambda *x: crops.append(1) or augmented(*x))
    params = TINY | {"extract": {"backbone": str(tower)}, "adapters": BRIEF | {"blocks": blocks, "epochs": 1}}
    with pretend_gpu(kind):
        tagger = api.train(photos, model="visprod", mode="adapters", **params | {"train": {"epochs": 2}})
        assert len(tagger.predict(IMAGES)) == len(IMAGES)
    assert bool(crops) == (blocks == "auto")


@pytest.mark.slow
def test_a_backbone_without_tokens_is_refused_before_any_work(workspace, backbone, photos):
    set_params(workspace, modes=["adapters"])
    assert "Tuning adapters needs a SigLIP or a CLIP as the backbone" in error_of("check")
    with pytest.raises(CzslError, match="needs a SigLIP or a CLIP"):
        api.train(photos, mode="adapters", extract={"backbone": str(backbone), "resize": 32, "crop": 32})


def test_a_gain_is_clear_once_it_passes_its_standard_error():
    before = np.arange(100) < 50
    # Of 100 cases, 10 are lost. With 14 gained, the mean is 0.04 and its error 0.049. With 16, 0.06 and 0.051.
    afters = [(np.arange(100) >= 10) & (np.arange(100) < 50 + gained) for gained in (10, 14, 16)]
    assert [with_adapters.is_clear_gain(before, after) for after in afters] == [False, False, True]
    assert not with_adapters.is_clear_gain(before, before)


@pytest.mark.slow
@pytest.mark.usefixtures("distinct_toys")
def test_fit_measures_adapters_only_on_photos_that_they_never_saw(tower, photos, tmp_path, monkeypatch):
    tune, tuned_on = tuning.tune_adapters, set()

    def noting_photos(data, views, *rest):
        tuned_on.update(Path(row.image).name for row in views[0].rows if row.split == "train")
        return tune(data, views, *rest)

    monkeypatch.setattr(tuning, "tune_adapters", noting_photos)
    monkeypatch.setattr("pipeline.encoders.tokens.CPU_BLOCKS", 1)
    monkeypatch.setattr(with_adapters, "is_clear_gain", lambda *_: True)
    summary = czsl("fit", photos, tmp_path / "model", "--backbone", tower, "--adapters").stdout
    measured = {Path(image).name for image in read_table(tmp_path / "model-reports" / TABLE).iloc[:, 0]}
    assert (len(measured | tuned_on), measured & tuned_on) == (216, set())
    assert f"Adapters were tuned on {len(tuned_on)} photos" in summary

    monkeypatch.setattr(with_adapters, "is_clear_gain", lambda *_: False)
    summary = czsl("fit", photos, tmp_path / "frozen", "--backbone", tower, "--adapters").stdout
    assert "The model has no adapters, because they did not clearly help" in summary
    assert len(set(read_table(tmp_path / "frozen-reports" / TABLE).iloc[:, 0])) == 216
    frozen, tuned = (api.load(tmp_path / name).embed(IMAGES) for name in ("frozen", "model"))
    exact = towers.library_output(SiglipModel.from_pretrained(tower), *towers.tiny("siglip")[1:], IMAGES, ["red"])
    np.testing.assert_allclose(frozen, exact.vision_model_output.pooler_output.detach(), atol=1e-4)
    assert np.abs(tuned - frozen).max() > 1e-3
