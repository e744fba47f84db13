"""`predict`, `export` and `adapt` with a workspace's models."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import czsl, error_of, picture, read_table, set_params, write_table

import czsl as api
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import dense_top_pairs
from pipeline.runtime.model_files import read_model
from pipeline.runtime.probabilities import logit_probabilities, product_probabilities
from pipeline.training.checkpoint import read_metadata


def predict(*arguments):
    return read_table(czsl("predict", *arguments).stdout)


def rows_of(split):
    return read_table(Path("data/raw/toy/manifest.csv")).query("split == @split")


def accuracy(tags, rows):
    return 100 * (tags[["state", "object"]].values == rows[["state", "object"]].values).all(axis=1).mean()


@pytest.mark.parametrize("convert", [product_probabilities, logit_probabilities])
@given(st.integers(0, 10**6), st.floats(-1, 1))
def test_probabilities_sum_to_one_and_their_winner_is_the_protocols(convert, seed, bias):
    generator = np.random.default_rng(seed)
    space = PairSpace(4, 5, generator.choice(20, 8, replace=False), generator.choice(20, 14, replace=False))
    scores = generator.dirichlet(np.full(20, 0.3), 30)
    probabilities = convert(scores, space, bias)
    assert probabilities[:, space.is_candidate].sum(axis=1) == pytest.approx(1)
    assert probabilities.min() >= 0
    assert (probabilities.argmax(axis=1) == dense_top_pairs([scores], space).predict(bias)).all()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["facet", "sad-sp", "visprod-pp"])
def test_predict_gets_the_accuracy_that_the_report_states(finished, model):
    tags = predict("--dataset", "toy", "--model", model, "--seed", 1, *rows_of("test")["image"])
    stated = (
        read_table(finished / "reports/results.csv")
        .query("model == @model and seed == 1 and task == 'open-world' and variant == 'full' and split == 'test'")
        .set_index("metric")["value"]
    )
    assert list(tags) == ["image", "rank", "state", "object", "score", "seen"]
    assert accuracy(tags, rows_of("test")) == pytest.approx(stated["accuracy@predict"], abs=1e-3)
    sure = (tags["score"] >= 0.7).values
    assert 100 * sure.mean() == pytest.approx(stated["tagged@0.7"], abs=1e-3)
    assert accuracy(tags[sure], rows_of("test")[sure]) == pytest.approx(stated["accuracy@0.7"], abs=1e-3)


@pytest.mark.slow
def test_the_default_model_is_the_best_on_validation(finished, photos):
    areas = read_table(finished / "reports/results.csv").query(
        "task == 'open-world' and variant == 'full' and split == 'val' and metric == 'AUC'"
    )
    model = areas.groupby("model", sort=False)["value"].mean().idxmax()
    seed = areas.query("model == @model").set_index("seed")["value"].idxmax()
    assert (
        f"Using {model}-ff-seed{seed}" in czsl("predict", "--dataset", "toy", photos.parent / "images/000.png").stderr
    )


@pytest.mark.slow
def test_ranks_scores_and_seen_are_consistent_and_allowed_pairs_hold(finished, photos):
    image = photos.parent / "images/000.png"
    tags = predict("--dataset", "toy", "--top-k", 99, image)
    seen = set(map(tuple, rows_of("train")[["state", "object"]].values))
    assert list(tags["rank"]) == list(range(1, 37))
    assert tags["score"].is_monotonic_decreasing
    assert tags["score"].sum() == pytest.approx(1, abs=1e-4)
    assert list(tags["seen"]) == [pair in seen for pair in zip(tags["state"], tags["object"], strict=True)]
    allowed = write_table(finished / "allowed.csv", [("Colour", "Type"), ("TEAL", "box"), ("pink", "top")])
    tags = predict("--dataset", "toy", "--top-k", 5, "--allowed", allowed, image)
    assert sorted(tags["state"]) == ["pink", "teal"]
    assert tags["score"].sum() == pytest.approx(1, abs=1e-4)
    write_table(allowed, [("state", "object"), ("tael", "box")])
    assert "Did you mean 'teal'?" in error_of("predict", "--dataset", "toy", "--allowed", allowed, image)


@pytest.mark.slow
def test_the_unseen_share_moves_the_bias_to_what_validation_favours(finished):
    val = rows_of("val")
    shows_seen = val.set_index(["state", "object"]).index.isin(rows_of("train").set_index(["state", "object"]).index)
    known, new = (
        predict("--dataset", "toy", "--model", "sad-sp", "--unseen-share", share, *val["image"]) for share in (0, 1)
    )
    assert known["seen"].sum() > new["seen"].sum()
    assert accuracy(known[shows_seen], val[shows_seen]) >= accuracy(new[shows_seen], val[shows_seen])
    assert accuracy(new[~shows_seen], val[~shows_seen]) > accuracy(known[~shows_seen], val[~shows_seen])


@pytest.mark.slow
def test_a_bad_file_is_reported_and_the_rest_are_tagged(finished, tmp_path):
    (folder := tmp_path / "new/deeper").mkdir(parents=True)
    picture("red", "left", 0).save(folder / "good.PNG")
    for name in ("bad.jpg", "._good.PNG", ".DS_Store", "Thumbs.db"):
        (folder / name).write_text("no picture")
    result = czsl("predict", "--dataset", "toy", folder.parent, "gone.jpg", fails=True)
    assert list(read_table(result.stdout)["image"]) == [str(folder / "good.PNG")]
    for part in ("bad.jpg is not tagged", "gone.jpg is not tagged: missing", "2 files could not be read"):
        assert part in result.stderr
    assert "no image under" in error_of("predict", "--dataset", "toy", finished / "bin")


@pytest.mark.slow
def test_an_export_works_alone_and_streams(finished, photos, tmp_path, monkeypatch):
    images = list(rows_of("test")["image"])
    expected = predict("--dataset", "toy", "--top-k", 2, *images)
    czsl("export", "--dataset", "toy", tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(finished)
    assert predict("--from", "model", "--top-k", 2, *images).equals(expected)
    tagger = api.load("model")
    assert [(tag.state, tag.object) for tag in tagger.predict(images, top_k=2)] == list(
        map(tuple, expected.values[:, 2:4])
    )
    asked = []
    next(tagger.stream(asked.append(number) or images[0] for number in range(100_000)))
    assert len(asked) < 20_000
    (tmp_path / "model/model.safetensors").write_bytes(b"")
    with pytest.raises(api.CzslError, match=r"model\.safetensors is not a whole exported model"):
        api.load("model")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["notes.txt", "model.json", "model.safetensors"])
def test_export_overwrites_nothing_but_an_export(finished, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("mine")
    assert "Name a new or an empty folder" in error_of("export", "--dataset", "toy", tmp_path / "mine")
    assert (tmp_path / "mine" / name).read_text() == "mine"


@pytest.mark.slow
def test_refit_trains_on_every_photo_for_the_chosen_epochs(finished):
    czsl("export", "--dataset", "toy", "model")
    chosen = read_model(finished / "model").heads[0].card
    czsl("export", "--dataset", "toy", "--refit", "model")
    card = read_model(finished / "model").heads[0].card
    assert (len(card["seen_pairs"]), len(card["history"])) == (36, chosen["best_round"])
    assert len(chosen["seen_pairs"]) < 36
    czsl("export", "--dataset", "toy", "--model", "facet", "--refit", "facet")
    (refitted,) = read_model(finished / "facet").heads
    first = read_metadata(Path(f"data/models/toy/open-world/facet-ff-seed{refitted.card['seed']}/weights.safetensors"))
    assert {name: refitted.weights[name].item() for name in first.chosen} == pytest.approx(first.chosen) != {}
    assert accuracy(predict("--from", "model", *rows_of("test")["image"]), rows_of("test")) > 80


@pytest.mark.slow
@pytest.mark.parametrize("model", ["meta-facet", "metacgl", "visprod"])
def test_adapt_learns_new_labels_from_uneven_shots_and_tags_pairs_that_they_never_show(finished, tmp_path, model):
    names = {"red": "rot", "green": "grün", "navy blue": "blau", "yellow": "gelb"}
    queries = [(colour, pattern) for colour in names for pattern in ("left", "stripes", "top", "box")]
    names |= {"left": "links", "stripes": "streifen", "top": "oben", "box": "kasten"}
    shots = {query: 1 + number % 3 for number, query in enumerate(queries) if number % 5}  # all but the diagonal
    set_params(
        finished, seeds=[0], train_episodic={"models": {"metacgl": {"width": 128, "hidden_width": 128, "episodes": 40}}}
    )
    czsl("train", "--dataset", "toy", "--task", "episodic", "--model", model)
    for (colour, pattern), count in shots.items():
        (folder := tmp_path / "support" / f"{names[colour]}_{names[pattern]}").mkdir(parents=True)
        for number in range(count):
            picture(colour, pattern, 1000 + number + 10 * queries.index((colour, pattern))).save(
                folder / f"{number}.png"
            )
    (tmp_path / "new").mkdir()
    for number, query in enumerate(queries):
        picture(*query, 2000).save(tmp_path / f"new/{number:02}.png")
    command = ["adapt", "--dataset", "toy", "--model", model, "--support", tmp_path / "support", tmp_path / "new"]
    if model != "visprod":  # which reads no label vectors
        assert "no vector for these words: blau, gelb, grün, rot, kasten, links, oben, streifen" in error_of(*command)
    set_params(finished, embed={"spellings": {new: old for old, new in names.items()}})
    tags = read_table(czsl(*command, "--top-k", 16).stdout)
    assert list(tags.groupby("image")["seen"].sum()) == [12] * 16

    def right(ranked):
        best = ranked.groupby("image").first()[["state", "object"]].values
        return {query for query, tag in zip(queries, best, strict=True) if list(tag) == [names[x] for x in query]}

    unseen = set(queries) - shots.keys()
    assert len(right(tags) - unseen) >= (6 if model == "metacgl" else 11)  # of 12, where chance gives fewer than 1
    # So little meta-training leaves a lean to seen pairs. Among the four unseen ones, the right one must still lead.
    assert right(tags[~tags["seen"]]) == unseen
    assert len(right(tags) & unseen) >= 2 or model != "meta-facet"
