"""The report's plots and tables can be read."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from toys import grid_manifest

from pipeline.evaluation.results import RunResults
from pipeline.reports.analysis_plots import plot_attention, plot_gallery
from pipeline.reports.choice_tables import adapters_table, chosen_table, overrides_table, search_table
from pipeline.reports.open_world_plots import plot_training
from pipeline.reports.table import Mean, Table

RUN = RunResults("shop", "sad-sp", "ff", 0, "SAD-SP")


@pytest.fixture
def figures(monkeypatch):
    """The figures that would have been saved."""
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))
    return saved


def test_a_large_loss_does_not_flatten_the_others_in_the_training_plot(figures, tmp_path):
    losses = {"loss/small": [0.2, 0.1], "loss/large": [1.0, 80.0], "loss/signed": [0, -1]}
    run = replace(RUN, curves={"training": {"epoch": [1, 2], "val/AUC": [None, 20.0], **losses}})
    plot_training(tmp_path / "training.png", "shop", [run])
    _, *panels = figures[0].axes
    for axes, values in zip(panels, losses.values(), strict=True):
        low, high = axes.get_ylim()
        assert list(axes.lines[0].get_ydata()) == values
        assert 0.8 < np.ptp(values) / (high - low) <= 1


def test_the_training_plot_of_a_model_without_losses_has_the_validation_score_alone(figures, tmp_path):
    run = replace(RUN, curves={"training": {"epoch": [1], "val/AUC": [None], "val/S": [90.0]}})
    plot_training(tmp_path / "training.png", "shop", [run])
    assert [axes.get_ylabel() for axes in figures[0].axes] == ["validation accuracy (%)"]


@pytest.mark.slow
def test_the_attention_map_does_not_grow_with_the_vocabulary(tmp_path):
    for states, objects in ((30, 50), (100, 150)):
        maps = dict.fromkeys(("state", "object"), np.random.default_rng(0).random((states, objects)))
        plot_attention(tmp_path / f"{states}.png", "", grid_manifest(states, objects, 3), maps)
    with Image.open(tmp_path / "30.png") as small, Image.open(tmp_path / "100.png") as large:
        assert small.size == large.size


def test_the_gallery_has_a_row_only_for_the_changes_that_occurred(figures, tmp_path):
    cases = [
        {"kind": "SA mended", "count": 0, "examples": []},
        {"kind": "KD spoiled", "count": 1, "examples": [[0, 0, 7]]},
    ]
    plot_gallery(tmp_path / "gallery.png", "", grid_manifest(), cases)
    first, *others = figures[0].axes
    assert (first.get_title("left"), first.get_xlabel()) == ("disentanglement spoiled 1 tag", "s0\no0\n↓\ns1\no1")
    assert len(others) == 2


def test_overrides_are_grouped_by_section():
    overrides = {"gamma2": 0.1, "train": {"epochs": 5, "models": {"sad-sp": {"width": 8, "dropout": 0.5}}}}
    assert [tuple(row.values()) for row in overrides_table(overrides).rows] == [
        ("top level", "gamma2 = 0.1"),
        ("train", "epochs = 5"),
        ("train, for sad-sp", "width = 8, dropout = 0.5"),
    ]


def test_the_search_has_a_row_for_each_trial_and_marks_the_one_kept():
    trials = [{"settings": {"width": width}, "merit": merit} for width, merit in ((1, 10.0), (2, 30.0), (3, None))]
    runs = [replace(RUN, seed=seed, searches={"full": trials}) for seed in (0, 1)]
    rows = search_table(runs, "AUC").rows
    assert [(row["AUC"], row["outcome"]) for row in rows] == [("10.0", ""), ("30.0", "kept"), ("diverged", "")]


def test_the_weights_of_facets_experts_are_not_listed():
    facet = replace(RUN, model="facet", chosen={"discriminant_0_004": 0.007})
    kg_sp = replace(RUN, model="kg-sp", chosen={"dropped_share": 0.25})
    assert [row["chosen"] for row in chosen_table([facet, kg_sp]).rows] == ["dropped_share = 0.25"]


def test_a_run_whose_adapters_lost_on_validation_says_that_it_is_frozen():
    lost = replace(RUN, curves={"adapters": {"level": [9], "frozen": [30.0], "tuned": [29.5], "kept": [False]}})
    assert adapters_table([RUN, lost]).csv().splitlines()[1:] == ["shop,SAD-SP,0,the frozen backbone,30.0,29.5"]


def test_a_plainer_heading_shows_in_markdown_and_leaves_the_csv_as_it_is():
    table = Table("", "", ("dataset",), ("U->S",), [{"dataset": "shop", "U->S": Mean(1.0)}], {"U->S": "U→S"})
    assert table.only("shop").markdown().startswith("| U→S |")
    assert table.csv() == "dataset,U->S,U->S ci95\nshop,1.0,\n"
