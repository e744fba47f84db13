"""The learner behind the labelling app, on toy photos: any schema, the queue, the estimate, and the saved model."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from toys import COLOURS, PATTERNS, TINY, assert_graph_gives_the_taggers_tags, make_photos, picture

import czsl
from pipeline.core.errors import CzslError
from pipeline.core.schema import Attribute, Schema, join_values
from pipeline.labelling import pool
from pipeline.labelling.backbone import Backbone
from pipeline.labelling.estimate import estimate
from pipeline.labelling.learner import Learner
from pipeline.labelling.saving import save_model
from pipeline.runtime.model_files import read_model

pytestmark = pytest.mark.slow

PAIRS = [pair for pair in itertools.product(COLOURS, PATTERNS) for _ in range(4)]
SCHEMA = Schema([Attribute("colour", list(COLOURS)), Attribute("pattern", list(PATTERNS))])
TRUTH = [{"colour": colour, "pattern": pattern} for colour, pattern in PAIRS]
EVERY_THIRD = {product: TRUTH[product] for product in range(0, len(TRUTH), 3)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_photos(tmp_path_factory.mktemp("learner"), per_pair=4).parent


@pytest.fixture(scope="module")
def paths(folder):
    return sorted((folder / "images").iterdir())


def encoded(backbone, paths):
    learner = Learner(backbone, [[path] for path in paths])
    assert list(learner.encode())[-1] == len(paths)
    return learner


@pytest.fixture(scope="module")
def with_text(tower, folder, paths):
    return encoded(Backbone.pretrained({"extract": {"backbone": str(tower)}}, folder / "cache"), paths)


@pytest.fixture(scope="module")
def without_text(backbone, folder, paths):
    extract = {"backbone": str(backbone), "resize": 32, "crop": 32}
    return encoded(Backbone.pretrained({"extract": extract}, folder / "cache"), paths)


@pytest.fixture(scope="module")
def from_model(backbone, folder, paths):
    extract = {"backbone": str(backbone), "resize": 32, "crop": 32}
    czsl.train(folder / "labels.csv", **TINY | {"extract": extract}, cache=folder / "cache").save(folder / "model")
    return encoded(Backbone.of_model(folder / "model", folder / "cache"), paths)


def share_right(tagging, truth=TRUTH):
    return np.mean([tagging.tags(product) == cells for product, cells in enumerate(truth)])


def assert_saved_model_gives_the_tags(learner, tagging, paths, folder):
    save_model(learner, tagging, folder)
    rows = np.flatnonzero(~tagging.is_given.any(axis=1))
    tags = czsl.load(folder).predict([paths[row] for row in rows], details=True)
    for place, attribute in enumerate(tagging.schema.attributes):
        saved = [[tag.probabilities[attribute.name][label] for label in attribute.real_labels] for tag in tags]
        np.testing.assert_allclose(saved, tagging.probabilities[place][rows], atol=2e-3)


def test_labels_in_the_queues_order_teach_a_backbone_without_text(without_text):
    labels, cards = {}, []
    for _ in range(5):
        cards += without_text.queue(without_text.fit(SCHEMA, labels), 8, skip={0})
        labels = {card.product: TRUTH[card.product] for card in cards}
    assert len(labels) == 40
    assert 0 not in labels
    assert [place for place, card in enumerate(cards) if card.is_random] == list(range(4, 40, 5))
    assert share_right(without_text.fit(SCHEMA, labels)) > 0.8


def test_products_are_tagged_as_they_are_encoded_and_bad_photos_are_named(with_text, paths, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "SAMPLE", 40)
    (bad := tmp_path / "bad.png").write_text("no picture")
    learner = Learner(with_text.backbone, [[bad], [bad, *paths[:4]], *([path] for path in paths[2:])])
    assert learner.queue(learner.fit(SCHEMA, EVERY_THIRD), 5) == []
    encoding = learner.encode(first=[100])
    assert next(encoding) == 16
    early = learner.fit(SCHEMA, {})
    list(encoding)
    late = learner.fit(SCHEMA, {product: cells for product, cells in EVERY_THIRD.items() if product})
    assert early.is_encoded[100]
    assert early.is_encoded.sum() <= 16
    assert all(early.is_encoded[card.product] for card in learner.queue(early, 99))
    assert (list(learner.failures), late.tags(0)) == ([bad], {"colour": "", "pattern": ""})
    assert share_right(late) > 0.7


def test_a_label_without_a_photo_is_tagged_by_its_name(with_text):
    colour = next(iter(COLOURS))
    tagging = with_text.fit(
        SCHEMA, {x: cells for x, cells in EVERY_THIRD.items() if x % 2 and cells["colour"] != colour}
    )
    assert np.mean([tagging.tags(product)["colour"] == colour for product in range(24)]) > 0.7


def test_in_a_hurry_new_names_are_read_roughly_until_they_have_been_read_in_full(with_text, tmp_path):
    backbone = replace(with_text.backbone, cache=tmp_path, _read={})
    rough, full = backbone.priors(SCHEMA, {}, hurry=True)[0].names, with_text.backbone.priors(SCHEMA, {})[0].names
    assert not np.allclose(rough, full, atol=1e-3)
    assert [backbone.read_names(SCHEMA), backbone.read_names(SCHEMA)] == [True, False]
    np.testing.assert_allclose(backbone.priors(SCHEMA, {}, hurry=True)[0].names, full, atol=1e-5)


def test_a_wrong_label_is_the_first_suspect_and_a_confusion(without_text):
    wrong = list(COLOURS)[-1]
    tagging = without_text.fit(SCHEMA, EVERY_THIRD | {3: TRUTH[3] | {"colour": wrong}})
    assert tagging.suspects()[0][:4] == (3, "colour", wrong, TRUTH[3]["colour"])
    assert ("colour", wrong, TRUTH[3]["colour"], [3]) in tagging.confusions()


def test_several_states_several_values_blank_cells_and_no_object_are_learnt_and_saved(without_text, paths, tmp_path):
    colours = list(COLOURS)
    sets = [join_values([colour, *["warm"] * (colour in colours[:3])]) for colour, _ in PAIRS]
    truth = [cells | {"colour": own, "object": ""} for cells, own in zip(TRUTH, sets, strict=True)]
    schema = Schema([Attribute("colour", [*colours, "warm"], True), SCHEMA.object, Attribute("object", [])])
    labels = {product: truth[product] for product in range(0, len(truth), 2)} | {1: {"colour": sets[1], "pattern": "?"}}
    tagging = without_text.fit(schema, labels)
    assert share_right(tagging, truth) > 0.85
    assert tagging.is_open[:4].tolist() == [False, True, False, True]
    assert tagging.doubt[1] == pytest.approx(1 - tagging.scores[1, 1])
    assert_saved_model_gives_the_tags(without_text, tagging, paths, tmp_path)


def test_the_saved_model_of_names_and_labels_gives_the_apps_tags(with_text, paths, tmp_path):
    assert_saved_model_gives_the_tags(with_text, with_text.fit(SCHEMA, {5: TRUTH[5], 70: TRUTH[70]}), paths, tmp_path)
    assert_graph_gives_the_taggers_tags(tmp_path, [picture(*pair, 1) for pair in PAIRS[::20]])


def test_a_model_that_knows_nothing_is_not_saved(without_text, tmp_path):
    with pytest.raises(CzslError, match="Label a few photos"):
        save_model(without_text, without_text.fit(SCHEMA, {}), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_saved_models_knowledge_outlasts_a_wrong_label_new_names_and_two_savings(from_model, paths, folder, tmp_path):
    first, second, *others = COLOURS
    schema = Schema([Attribute("hue", ["Merged", *(x.upper() for x in others), "new"]), SCHEMA.object])
    names = {first: "Merged", second: "Merged"}
    truth = [{"hue": names.get(colour, colour.upper()), "pattern": pattern} for colour, pattern in PAIRS]
    tagging = from_model.fit(schema, {0: truth[-1], 50: truth[50]}, {"hue": names})
    assert share_right(tagging, truth) > 0.9
    assert_saved_model_gives_the_tags(from_model, tagging, paths, tmp_path / "once")

    again = encoded(Backbone.of_model(tmp_path / "once", folder / "cache"), paths[:6])
    assert_saved_model_gives_the_tags(again, again.fit(schema, {0: truth[0]}), paths, tmp_path / "twice")
    tags = czsl.load(tmp_path / "twice").predict(paths)
    assert np.mean([{"hue": x.state, "pattern": x.object} == own for x, own in zip(tags, truth, strict=True)]) > 0.9
    assert_graph_gives_the_taggers_tags(tmp_path / "twice", [picture(*pair, 1) for pair in PAIRS[::20]])
    stored = [path.read_bytes() for path in (folder / "cache").rglob("graph.onnx")]
    assert any(read_model(tmp_path / "twice").graph.content[: len(graph)] == graph for graph in stored)


def test_the_estimate_is_the_open_products_score_corrected_by_the_random_cards(without_text):
    tagging = without_text.fit(SCHEMA, {product: TRUTH[product] for product in range(0, 120, 2)})
    random, chosen = list(range(0, 80, 2)), [marks.copy() for marks in tagging.given]
    chosen[0][random[:10]] = np.roll(chosen[0][random[:10]], 1, axis=1)
    scores = np.where(tagging.is_given, [0.7, 1.0], [0.8, 1.0])
    tagging = replace(tagging, chosen=chosen, scores=scores)
    said = estimate(tagging, [*random, 1])
    assert (said.cards, said.whole.share) == (40, pytest.approx(0.8 + 30 / 40 - 0.7))
    assert said.whole.low < 0.65 < 0.9 < said.whole.high
    assert (said.attributes["pattern"].share, said.publishable) == (1, {"colour": 0, "pattern": 1})
    assert estimate(tagging, random[:19]).whole is None


def test_suggest_gives_different_photos_that_cover_the_kinds(from_model, paths, folder):
    tagger = czsl.load(folder / "model")
    some = [paths[0], paths[1], paths[2], paths[0], paths[-1], paths[-2]]
    assert sorted(path < str(paths[3]) for path in tagger.suggest(some, 2)) == [False, True]
    assert sorted(tagger.suggest(some, 99)) == sorted(set(map(str, some)))
    assert len(tagger.suggest(folder / "images", 7)) == 7
    with pytest.raises(CzslError, match="count is -1"):
        tagger.suggest(some, -1)
