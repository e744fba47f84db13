"""Plain figures, several state columns as one answer, and the review of a workspace's dataset."""

import html
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageOps
from scipy.stats import binomtest
from toys import (
    COLOURS,
    PATTERNS,
    czsl,
    error_of,
    make_photos,
    picture,
    read_table,
    relabel,
    run_stages,
    set_params,
    write_table,
)

from pipeline.core.schema import BLANK
from pipeline.evaluation.review.accuracy import Accuracy
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.joint import best_candidates, factors
from pipeline.training.best_pairs import absorb_blanks

# A second state column: the grey level of the frame around a toy picture.
FRAMES = {"light": 255, "dark": 0}


def test_independent_cases_get_wilsons_interval():
    right = np.arange(1000) < 830
    wilson = binomtest(830, 1000).proportion_ci(method="wilson")
    assert Accuracy.of(right, np.arange(1000))[:3] == pytest.approx((0.83, wilson.low, wilson.high), abs=1e-4)
    assert str(Accuracy.of(right, np.arange(1000))) == "83% (81–85%)"


@pytest.mark.parametrize(("clusters", "alike"), [(6, 0.5), (20, 0.5), (20, 50), (60, 3)])
def test_the_interval_covers_the_truth_when_a_clusters_cases_go_together(clusters, alike):
    generator, covered = np.random.default_rng(0), []
    for _ in range(400):
        cluster_of = np.repeat(np.arange(clusters), generator.integers(5, 30, clusters))
        chances = generator.beta(0.7 * alike, 0.3 * alike, clusters)[cluster_of]
        accuracy = Accuracy.of(generator.random(len(chances)) < chances, cluster_of)
        covered.append(accuracy.low <= 0.7 <= accuracy.high)
    assert 0.9 < np.mean(covered) < 1


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 70))
def test_the_joint_tags_are_those_of_brute_force(seed, columns, top_k):
    generator = np.random.default_rng(seed)
    masks = [(generator.random((2 + x, 3)) < 0.7) | (np.arange(3) == 0) for x in range(columns)]
    spaces = [PairSpace(*mask.shape, np.zeros(0, int), np.flatnonzero(mask)) for mask in masks]
    tables = [generator.random(mask.shape) * mask for mask in masks]
    tables, joint = [table / table.sum() for table in tables], {}
    for *states, name in itertools.product(*(range(len(mask)) for mask in masks), range(3)):
        if all(mask[state, name] for mask, state in zip(masks, states, strict=True)):
            conditionals = [x[state, name] / x[:, name].sum() for x, state in zip(tables, states, strict=True)]
            joint[*states, name] = np.mean([x[:, name].sum() for x in tables]) * np.prod(conditionals)
    total, flat = sum(joint.values()), [table.reshape(1, -1) for table in tables]
    scores, tags = zip(*next(best_candidates(factors(flat, spaces), spaces, top_k)), strict=True)
    assert list(tags) == sorted(joint, key=lambda tag: -joint[tag])[:top_k]
    assert scores == pytest.approx([joint[tag] / total for tag in tags])
    for column, marginal in enumerate(factors(flat, spaces).label_probabilities()):
        assert marginal[0, 0] == pytest.approx(sum(x for tag, x in joint.items() if tag[column] == 0) / total)


@given(st.integers(0, 10**6), st.booleans())
def test_a_blank_label_is_no_tag_and_gives_its_mass_to_the_other_label(seed, flipped):
    names, logits = [["a", BLANK, "b"], ["x", "y"]], np.random.default_rng(seed).normal(0, 3, (5, 3, 2))
    seen = np.array([[1, 0], [0, 1], [1, 0]])  # the blank is seen with y alone
    turned = (lambda x: np.swapaxes(x, -1, -2)) if flipped else np.asarray
    space = PairSpace.named(*names[:: -1 if flipped else 1], np.flatnonzero(turned(seen)))
    assert turned(space.is_candidate.reshape(turned(seen).shape)).tolist() == [[1, 1], [0, 0], [1, 1]]
    before = np.exp(logits)
    absorbed = absorb_blanks(torch.tensor(turned(logits).reshape(5, -1)), space).exp().numpy()
    after = turned(absorbed.reshape(turned(logits).shape))[:, ::2]
    assert after[:, :, 0] == pytest.approx(before[:, ::2, 0])
    assert after[:, :, 1].sum(axis=1) == pytest.approx(before[:, :, 1].sum(axis=1))
    assert after[:, 0] / after[:, 1] == pytest.approx(before[:, 0] / before[:, 2])


@pytest.mark.slow
def test_the_report_leads_with_the_figures_of_predicts_model_and_links_a_page_that_says_how_to_correct(
    workspace, blank_plots, tmp_path
):
    set_params(workspace, models=["visprod-pp"], episodic_models=[])
    relabel(table := make_photos(tmp_path / "photos"), 8, "teal")
    assert not re.search("episod|few-shot", czsl("add", "toy", table).stdout)
    run_stages("toy")
    rows = read_table(Path("data/raw/toy/manifest.csv"))
    test = rows.query("split == 'test'")
    tags = read_table(czsl("predict", "--dataset", "toy", *test["image"]).stdout)
    is_known = test.set_index(["state", "object"]).index.isin(
        rows.query("split == 'train'").set_index(["state", "object"]).index
    )
    right = (tags["state"].values == test["state"].values)[is_known].mean()
    for page, link in (("README.md", "datasets/toy/review.html"), ("datasets/toy/README.md", "review.html")):
        lead = Path("reports", page).read_text().partition("In the open world")[0]
        assert f"'state' is right on {right:.0%}" in lead
        assert f"]({link})" in lead
    page = html.unescape(Path("reports/datasets/toy/review.html").read_text())
    first_suspect = page.partition("<h2>Probably mislabelled")[2].partition("</article>")[0]
    assert re.search(r">008.png<.*>teal · right<.*looks like 'red'", first_suspect)
    header = ["image", "state", "object", "czsl_corrections"]
    write_table(Path("reviewed.csv"), [header, [table.parent / "images/008.png", "red", "right", 2]])
    czsl(*re.search("czsl-stage (add .*) &&", page)[1].split())
    after = read_table(Path("data/raw/toy/manifest.csv"))
    assert (after["state"][8], list(after["split"])) == ("red", list(rows["split"]))


@pytest.mark.slow
def test_a_workspace_learns_every_state_column_and_a_label_that_only_half_labelled_rows_have(
    workspace, blank_plots, tmp_path
):
    set_params(
        workspace,
        models=["facet", "compcos"],
        episodic_models=[],
        embed={"spellings": {"dark": "red", "light": "pink"}},
    )
    kinds = list(itertools.product(list(COLOURS)[:3], FRAMES, PATTERNS[:4]))
    rows = [("image", "state", "Frame", "object")]
    for number, (colour, frame, shape) in enumerate(kinds * 5):
        inside = picture(colour, shape, number).crop((2, 2, 30, 30))
        ImageOps.expand(inside, 2, (FRAMES[frame],) * 3).save(tmp_path / f"{number}.png")
        rows.append((f"{number}.png", "" if shape == "top" else colour, frame, shape))
    table = write_table(tmp_path / "labels.csv", rows)
    czsl("add", "toy", table, "--state-column", "state", "--state-column", "frame")
    assert set(read_table(Path("data/raw/toy/manifest.csv")).query("object == 'top'")["split"]) == {"train"}
    run_stages("toy", "toy-frame")
    images = [tmp_path / f"{number}.png" for number in range(len(kinds))]
    czsl("export", "--dataset", "toy", "--model", "facet", tmp_path / "model")
    tags = read_table(czsl("predict", "--from", tmp_path / "model", *images).stdout)
    kinds = [("" if shape == "top" else colour, frame, shape) for colour, frame, shape in kinds]  # it never has one
    assert (tags[["state", "Frame", "object"]].fillna("").values == np.array(kinds)).mean(axis=0).min() > 0.8
    every = read_table(czsl("predict", "--dataset", "toy", "--model", "compcos", "--top-k", 99, images[0]).stdout)
    assert sorted(map(tuple, every[["state", "Frame", "object"]].fillna("").values)) == sorted(set(kinds))

    header = ["image", "state:Frame", "object", "group", "rechecked", "content", "czsl_corrections"]
    saved = write_table(tmp_path / "saved.csv", [header, [images[0], "dark", "left", "", "no", "", 2]])
    czsl("add", "toy", table, saved, "--state-column", "state", "--state-column", "frame")
    assert [read_table(Path(f"data/raw/{x}/manifest.csv"))["state"][0] for x in ("toy", "toy-frame")] == ["red", "dark"]
    assert "given more than once" in error_of("add", "toy", table, "--object-column", "a", "--object-column", "b")
    czsl("remove", "toy")
    assert "toy" not in Path("params.yaml").read_text()
