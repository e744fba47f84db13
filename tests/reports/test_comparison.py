"""All models through the stages, with the search."""

from pathlib import Path

import pytest
from toys import czsl, error_of, read_table, set_params

from pipeline.models import registry
from pipeline.training.checkpoint import read_metadata

MODELS, EPISODIC_MODELS = (
    {name: entry for name, entry in models.items() if name not in ("zero-shot", "coop", "csp")}
    for models in (registry.MODELS, registry.EPISODIC_MODELS)
)
NARROW = {"hidden_width": 16, "width": 16}
BASELINES = ("le", "aop", "tmn", "symnet", "compcos-cw", "compcos", "cge", "kg-sp")


@pytest.mark.slow
def test_all_runs_every_model_cached_and_end_to_end_into_the_papers_tables(finished, blank_plots):
    set_params(finished, models=["all"], episodic_models=["all"], modes=["ff", "end-to-end"], seeds=[0])
    set_params(finished, train={"epochs": 1, "models": dict.fromkeys(BASELINES, NARROW)}, episodes={"shots": [1]})
    set_params(
        finished,
        episodes={"val_episodes": 1, "test_episodes": 2},
        end_to_end={"batch_size": 128, "episodic_backbone": "conv4"},
    )
    set_params(finished, train_episodic={"episodes": 1, "fit_steps": 1})
    czsl("download", "--dataset", "toy")
    czsl("train", "--dataset", "toy", "--model", "all")
    for stage in ("infer", "evaluate"):
        czsl(stage, "--dataset", "toy")
    assert Path("data/models/toy/open-world/all-ff-seed0/cge-ff-seed0").is_dir()
    for stale in Path("data/results/toy/open-world").glob("[ag]*/*"):
        stale.unlink()
    czsl("report")
    open_world, plain, maml = (
        read_table(Path(f"reports/{x}.csv")) for x in ("sad-sp/table1", "metacgl/table2", "metacgl/table4")
    )
    assert open_world.groupby("model")["AUC"].count().to_dict() == {entry.title: 2 for entry in MODELS.values()}
    assert {name for name in open_world["model"] if "*" in name} == {"CompCos-CW*", "CompCos*", "CGE*", "KG-SP*"}
    assert plain.groupby("model")["HM"].count().to_dict() == {entry.title: 2 for entry in EPISODIC_MODELS.values()}
    assert {x for x in maml["model"] if "MAML" in x} == {
        f"{x} + MAML" for x in ("VisProd", "LE", "SymNet", "CompCos", "CGE")
    }
    closed = read_table(Path("reports/results.csv")).query("task == 'closed-world' and metric == 'AUC'")
    assert set(closed["model"]) == set(MODELS)
    test = read_table(Path("data/raw/toy/manifest.csv")).query("split == 'test'")
    stated = read_table(Path("reports/results.csv")).query(
        "task == 'open-world' and split == 'test' and metric == 'accuracy@predict'"
    )
    for model, mode in (("kg-sp", "ff"), ("compcos", "ff"), ("facet", "end-to-end")):
        tags = read_table(czsl("predict", "--dataset", "toy", "--model", model, "--mode", mode, *test["image"]).stdout)
        right = (tags[["state", "object"]].values == test[["state", "object"]].values).all(axis=1)
        assert 100 * right.mean() == pytest.approx(
            stated.query("model == @model and mode == @mode")["value"].item(), abs=1e-3
        )


@pytest.mark.slow
def test_the_search_keeps_the_best_on_validation_for_every_seed_and_survives_divergence(finished, blank_plots):
    set_params(finished, models=["visprod-pp", "facet"], episodic_models=["visprod"])
    set_params(finished, train={"search": {"learning_rate": [1e-7, 5e-3, 1e30]}})
    set_params(finished, train_episodic={"search": {"fit_learning_rate": [1e-9, 0.05], "inner_step": [0.3]}})
    for stage in ("train", "infer", "evaluate"):
        czsl(stage, "--dataset", "toy")
    for stale in [*Path("data/results/toy").glob("*/[ag]*/*")]:
        stale.unlink()
    czsl("report")
    for seed in (0, 1):
        metadata = read_metadata(Path(f"data/models/toy/open-world/visprod-pp-ff-seed{seed}/weights.safetensors"))
        assert metadata.schedule["learning_rate"] == 5e-3
        assert metadata.search[0]["merit"] < metadata.search[1]["merit"]
    assert read_metadata(Path("data/models/toy/open-world/facet-ff-seed0/weights.safetensors")).search == []
    fitted, learnt = (
        read_metadata(Path(f"data/models/toy/episodic/visprod-ff-seed1/{x}-k1.safetensors")) for x in ("full", "maml")
    )
    assert (
        fitted.schedule["fit_learning_rate"]
        == max(fitted.search, key=lambda x: x["merit"])["settings"]["fit_learning_rate"]
    )
    assert [trial["settings"] for trial in learnt.search] == [{"inner_step": 0.3}]
    assert "| VisProd++ | learning\\_rate = 1e+30 | diverged |  |" in Path("reports/datasets/toy/README.md").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": ["all", "le"]}, "List it alone"),
        ({"train": {"search": {"learning_rat": [1]}}}, "Did you mean 'learning_rate'?"),
        ({"train": {"search": {"dropout": [0.1, 2]}}}, "train.search.dropout"),
        ({"train_episodic": {"search": {"inner_step": []}}}, "train_episodic.search.inner_step"),
    ],
)
def test_a_bad_list_or_search_is_refused_before_any_work(workspace, change, message):
    set_params(workspace, **change)
    assert message in error_of("check")


@pytest.mark.slow
def test_features_read_from_disk_train_the_same_weights(finished):
    paths = [Path(f"data/models/toy/open-world/{model}-ff-seed0/weights.safetensors") for model in ("facet", "sad-sp")]
    before = [path.read_bytes() for path in paths]
    for made in Path(".scratch/made").iterdir():
        made.unlink()
    set_params(finished, memory_gb=1e-5, models=["facet", "sad-sp"], seeds=[0])
    assert "read from disk" in czsl("train", "--dataset", "toy", "--task", "open-world").stderr
    assert [path.read_bytes() for path in paths] == before
