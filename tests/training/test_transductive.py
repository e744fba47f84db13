"""A trained model adapts to the test photos without their labels, and its rows stand beside the plain ones."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import ROOT, additive_features, czsl, error_of, read_table, run_stages, set_params

from czsl import CzslError
from czsl.models import PairModel, PrimitiveScores, ProductModel, Transductive
from pipeline.core.storage.digests import value_digest
from pipeline.data.manifest import ListedPair, Manifest, Row
from pipeline.evaluation.blend import PAPER_BLEND
from pipeline.evaluation.scores import EVALUATED_SPLITS, read_scores
from pipeline.evaluation.space import CLOSED_WORLD, OPEN_WORLD, PairSpace
from pipeline.evaluation.strength import Strength
from pipeline.evaluation.transduction import Unlabelled
from pipeline.training import open_world, transductive
from pipeline.training.inference import score_split
from pipeline.training.sources import CachedSource

SEEN = [pair for pair in range(64) if pair % 3 == 0]
SHOWN = {"train": SEEN, "val": [*SEEN[:5], 1, 10, 20, 29, 38, 47], "test": [*SEEN[5:10], 4, 14, 23, 34, 43, 61]}
LABELLED = [(split, pair) for split, pairs in SHOWN.items() for pair in pairs for _ in range(15)]
MANIFEST = Manifest(
    [
        Row(f"{number}.png", f"s{pair // 8}", f"o{pair % 8}", split, "", value_digest(number))
        for number, (split, pair) in enumerate(LABELLED)
    ],
    Path(),
)
FEATURES = additive_features(MANIFEST, width=16, noise=1.8)
TEST_ROWS = MANIFEST.indices("test")


class Nearest(PairModel):
    """It knows the mean of every pair."""

    def __init__(self):
        super().__init__()
        every_pair = Manifest([Row("", f"s{pair // 8}", f"o{pair % 8}") for pair in range(64)], Path())
        self.register_buffer("means", torch.from_numpy(additive_features(every_pair, width=16, noise=0.0)))

    def pair_scores(self, features):
        return -torch.cdist(features, self.means).square() / 6


class NearestProduct(ProductModel):
    def primitives(self, features):
        grid = Nearest().pair_scores(features).softmax(1).view(-1, 8, 8)
        return PrimitiveScores(grid.sum(2)), PrimitiveScores(grid.sum(1))


class Online(Nearest, Transductive):
    """It moves a pair's mean towards each photo that it takes for that pair, so the photos' order matters to it."""

    def adapt_to(self, features, strength):
        assert torch.is_grad_enabled()
        for photo in features:
            self.means[self.pair_scores(photo[None]).argmax()].lerp_(photo, 0.2 * strength)


class Masked(Nearest):
    def feasible_pairs(self):
        return torch.arange(64) != 14


def adapted_scores(model, manifest=MANIFEST, features=FEATURES):
    source = CachedSource(features, torch.device("cpu"))
    plain = {split: score_split(model, source, manifest, split) for split in EVALUATED_SPLITS}
    return transductive.Transduction(model, source, features, manifest, plain, PAPER_BLEND).scores()


@pytest.fixture
def full_strength(monkeypatch):
    """Validation would not choose to adapt these small splits."""
    monkeypatch.setattr(transductive, "choose_strength", lambda *_: Strength(1.0, ""))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Nearest, NearestProduct, Online])
def test_the_test_splits_labels_list_of_pairs_and_order_change_no_adapted_score(kind, request):
    if kind is Online:
        request.getfixturevalue("full_strength")
    generator, order = np.random.default_rng(0), np.arange(len(MANIFEST.rows))
    order[TEST_ROWS] = generator.permutation(TEST_ROWS)
    rows = [MANIFEST.rows[row] for row in order]
    for row in TEST_ROWS:
        rows[row] = rows[row]._replace(state=f"s{generator.integers(2)}", object=f"o{generator.integers(8)}")
    relabelled = Manifest(rows, Path(), [ListedPair("s7", "o6", "test")])
    strength, honest = adapted_scores(kind())
    other_strength, other = adapted_scores(kind(), relabelled, FEATURES[order])
    assert strength == other_strength
    assert strength.value > 0
    places = order[TEST_ROWS] - TEST_ROWS[0]
    for candidates in ("seen", "unseen"):
        expected, found = (getattr(scores["test"].worlds[OPEN_WORLD], candidates) for scores in (honest, other))
        assert (found.pair == expected.pair[places]).all()
        np.testing.assert_allclose(found.score, expected.score[places], atol=1e-4)
    # The closed world only limits the answers: where it allows the open world's, the score is the same.
    in_open, in_closed = (other["test"].worlds[world].unseen for world in (OPEN_WORLD, CLOSED_WORLD))
    is_allowed = np.isin(in_open.pair, relabelled.pairs_of("test"))
    assert 0 < is_allowed.sum() < len(is_allowed)
    assert (in_closed.score[is_allowed] == in_open.score[is_allowed]).all()


def test_a_plugins_own_method_changes_a_copy_and_takes_the_place_of_the_general_one(full_strength):
    model, by_hand = Online(), Online()
    found = adapted_scores(model)[1]["test"].worlds[OPEN_WORLD]
    assert torch.equal(model.means, by_hand.means)
    by_hand.adapt_to(torch.from_numpy(FEATURES[sorted(TEST_ROWS, key=lambda row: MANIFEST.rows[row].sha256)]), 1.0)
    assert (found.predict(0.0) == by_hand.pair_scores(torch.from_numpy(FEATURES[TEST_ROWS])).argmax(1).numpy()).all()


def test_a_pair_models_mask_holds_in_the_open_world_alone_with_and_without_adaptation(full_strength):
    plain = score_split(Masked(), CachedSource(FEATURES, torch.device("cpu")), MANIFEST, "test")
    for scores in (plain, adapted_scores(Masked())[1]["test"]):
        assert 14 not in scores.top_pairs(PairSpace.of(MANIFEST), PAPER_BLEND).unseen.pair
        assert 14 in scores.top_pairs(PairSpace.of(MANIFEST, CLOSED_WORLD), PAPER_BLEND).unseen.pair


@pytest.mark.parametrize("mask", [torch.ones(64), torch.ones(8, 8) > 0, torch.ones(64) < 0, [True] * 64])
def test_a_mask_of_another_kind_is_refused(mask, monkeypatch):
    monkeypatch.setattr(Masked, "feasible_pairs", lambda _: mask)
    with pytest.raises(CzslError, match="a tensor of 64 booleans"):
        adapted_scores(Masked())


@pytest.mark.slow
def test_the_option_retrains_nothing_labels_its_rows_and_leaves_tagging_alone(
    finished, photos, blank_plots, full_strength, monkeypatch
):
    set_params(finished, episodic_models=[], seeds=[0], models=["facet", "sad-sp"])
    czsl("report")
    before, tags = (
        read_table(Path("reports/results.csv")),
        czsl("predict", "--dataset", "toy", photos.parent / "images"),
    )
    set_params(finished, transductive=True)
    assert "transductive was False and is now True" in error_of("report")
    monkeypatch.setattr(open_world, "fit", None)
    run_stages("toy", first="train")
    after = read_table(Path("reports/results.csv"))
    assert after.query("variant != 'transductive'").reset_index(drop=True).equals(before)
    assert set(after.query("variant == 'transductive'")["task"]) == {"open-world", "closed-world"}
    models = ["Facet", "Facet (transductive)", "SAD-SP", "SAD-SP (transductive)"]
    for table in ("sad-sp/table1", "tables/closed-world", "tables/validation-bias"):
        assert list(read_table(Path(f"reports/{table}.csv"))["model"]) == models
    assert list(read_table(Path("reports/tables/pairs.csv")))[-4:] == models
    areas = read_table(Path("reports/sad-sp/table1.csv"))["AUC"].to_numpy()
    gains = read_table(Path("reports/tables/transductive.csv"))
    assert list(gains["AUC"]) == pytest.approx(areas[1::2] - areas[::2], abs=1e-3)
    assert gains["AUC"].any()
    assert "toy facet (transductive) ff seed 0" in Path("reports/plots/seen-unseen.csv").read_text()
    assert czsl("predict", "--dataset", "toy", photos.parent / "images").stdout == tags.stdout


@pytest.mark.slow
def test_the_documented_mask_and_adaptation_run_end_to_end_and_the_mask_reaches_the_tags(
    finished, photos, blank_plots, full_strength
):
    bilinear, masked, adapting, *_ = re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.S)
    masked = masked.replace('("wool", "sandal")', '("red", "left")')
    Path("mine.py").write_text("\n".join([bilinear, masked, adapting]))
    set_params(finished, plugins=["mine.py"], models=["masked", "entropy"], episodic_models=[], seeds=[0])
    set_params(finished, modes=["end-to-end"], transductive=True)
    run_stages("toy", first="train")
    areas = read_table(Path("reports/sad-sp/table1.csv")).set_index("model")["AUC"]
    assert areas["Entropy (transductive)"] != areas["Entropy"]
    tags = read_table(czsl("predict", "--dataset", "toy", "--model", "masked", photos.parent / "images").stdout)
    assert ("red", "left") not in set(zip(tags["state"], tags["object"], strict=True))
    assert {"red", "left"} <= {*tags["state"], *tags["object"]}


@pytest.mark.slow
def test_a_model_with_adapters_adapts_from_its_tuned_features(workspace, tower, photos, full_strength, monkeypatch):
    better_of = open_world._better_of

    def with_a_poor_frozen_model(frozen, tuned):
        return better_of(replace(frozen, metadata=replace(frozen.metadata, merit=-1.0)), tuned)

    monkeypatch.setattr(open_world, "_better_of", with_a_poor_frozen_model)
    monkeypatch.setattr(Unlabelled, "adapted", lambda unlabelled, *_: unlabelled.blocks())
    set_params(workspace, models=["facet"], episodic_models=[], modes=["adapters"], transductive=True)
    set_params(workspace, extract={"backbone": str(tower)}, adapters={"blocks": 1, "epochs": 1, "learning_rate": 0.01})
    czsl("add", "toy", photos)
    for stage in ("extract", "embed", "train", "infer"):
        czsl(stage, "--dataset", "toy")
    path = Path("data/scores/toy/open-world/facet-adapters-seed0/scores.safetensors")
    plain, unchanged = (read_scores(path, prefix)[0]["test"].worlds[OPEN_WORLD] for prefix in ("", "transductive/"))
    np.testing.assert_allclose(unchanged.unseen.score, plain.unseen.score, atol=1e-5)
