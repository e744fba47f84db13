"""Training on attributes as shops have them, and tagging at a promised precision."""

import itertools
import json
import re

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.stats import binom
from toys import TINY, czsl, picture, read_table, write_table

import czsl as api
from pipeline.core.schema import join_values

pytestmark = pytest.mark.slow

PAINTS = ("green", "navy blue", "red", "yellow")
NEW_SET = ("green", "yellow")
SETS = [own for size in (1, 2) for own in itertools.combinations(PAINTS, size)]
KINDS = ("box", "stripes", "top")


def painted(paints, kind, is_dim, seed):
    """Each paint has half of the picture."""
    halves = [np.asarray(picture(paint, kind, seed)) for paint in (paints[0], paints[-1])][:: 1 if seed % 2 else -1]
    pixels = np.concatenate([halves[0][:, :16], halves[1][:, 16:]], axis=1)
    return Image.fromarray(pixels // 2 if is_dim else pixels)


def shop(folder):
    """A top has no light, and a third of the others' cells for it are blank."""
    rows = [("photo", "colour", "light", "category")]
    for paints, kind, number in itertools.product(SETS, KINDS, range(9)):
        if paints != NEW_SET:
            rows.append((f"{len(rows)}.png", ";".join(paints[::-1]), ("bright", "dim")[number % 2], kind))
            painted(paints, kind, number % 2, len(rows) // 2).save(folder / rows[-1][0])
            if kind == "top" or number % 3 == 0:
                rows[-1] = (*rows[-1][:2], "", kind)
    return write_table(folder / "labels.csv", rows)


@pytest.fixture(scope="module")
def folder(shared, backbone):
    def make(folder):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("pipeline.training.shots.LIKENESSES", [(1.1, 1.1)])
            tagger = api.train(
                shop(folder),
                attributes=["colour", "light", "category"],
                extract=TINY["extract"] | {"backbone": str(backbone)},
                train=TINY["train"],
            )
        tagger.save(folder / "model")

    return shared("attributes", make)


@pytest.fixture(scope="module")
def tagger(folder):
    return api.load(folder / "model")


CASES = list(itertools.product(SETS, KINDS, (0, 1)))
PICTURES = [painted(*case, seed=7000 + number // 2) for number, case in enumerate(CASES)]


def test_sets_are_tagged_also_when_training_never_showed_them(tagger):
    assert tagger.state_columns == {"colour": list(PAINTS), "light": ["bright", "dim"]}
    tags = tagger.predict(PICTURES, details=True)
    is_right = np.array([tag.state == join_values(paints) for tag, (paints, *_) in zip(tags, CASES, strict=True)])
    assert is_right.mean() > 0.85
    assert is_right[[paints == NEW_SET for paints, *_ in CASES]].mean() >= 0.5
    assert all(list(tag.probabilities["colour"]) == list(PAINTS) for tag in tags)
    assert np.mean([sum(tag.probabilities["colour"].values()) for tag in tags]) == pytest.approx(1.6, abs=0.15)
    assert "'colour' has several values" in tagger.summary


def test_an_attribute_stays_empty_for_the_object_that_never_has_it_and_for_no_other(tagger):
    tags = tagger.predict(PICTURES)
    assert np.mean([tag.object == kind for tag, (_, kind, _) in zip(tags, CASES, strict=True)]) > 0.95
    assert all((tag.states["light"] == "") == (tag.object == "top") for tag in tags)
    assert "'light' stays empty for top" in tagger.summary
    allowed = [(paint, "top") for paint in PAINTS] + [("dim", "box")]
    assert {(tag.states["light"], tag.object) for tag in tagger.predict(PICTURES, allowed=allowed)} == {("", "top")}


def test_the_graph_alone_gives_the_sets(folder, tagger):
    colour, *others = json.loads((folder / "model/labels.json").read_text())["attributes"]
    names = [colour["values"], colour["value_scores"], "tags", "score", "label_scores"]
    outputs = onnxruntime.InferenceSession(folder / "model/model.onnx").run(names, {"pixels": np.stack(PICTURES)})
    for tag, *answer in zip(tagger.predict(PICTURES, details=True), *outputs, strict=True):
        is_held, probabilities, indices, score, label_scores = answer
        singles = [attribute["labels"][index] for attribute, index in zip(others, indices[1:], strict=True)]
        assert ["; ".join(np.array(colour["labels"])[is_held]), *singles] == [*tag.states.values(), tag.object]
        expected = [*tag.probabilities["colour"].values(), tag.score, *tag.state_scores.values(), tag.object_score]
        assert [*probabilities, score, *label_scores] == pytest.approx(expected, abs=1e-3)


def test_a_precision_publishes_right_labels_and_none_where_the_labels_are_too_few(tagger):
    tags = tagger.predict(PICTURES, precision=0.9)
    values = [
        value in paints for tag, (paints, *_) in zip(tags, CASES, strict=True) for value in PAINTS if value in tag.state
    ]
    assert len(values) > 50
    assert np.mean(values) >= 0.9
    assert {(*tag.states.values(), tag.object) for tag in tagger.predict(PICTURES, precision=0.999)} == {("", "", "")}
    assert re.search(r"'category' is published at 90% for \d+% of the photos", tagger.summary)
    assert re.search(r"'light' is published .* at 99% for none, until about [\d,]+ more photos", tagger.summary)


def test_fit_learns_free_tags_without_an_object(folder, tower, tmp_path, distinct_toys):
    rows = read_table(folder / "labels.csv")[::3]
    table = write_table(
        tmp_path / "tags.csv",
        [
            ("photo", "tags", "note"),
            *zip(rows["photo"], rows["colour"] + ";" + rows["category"], rows["light"], strict=True),
        ],
    )
    model = tmp_path / "model"
    result = czsl("fit", table, model, "--attributes", "tags", "--images", folder, "--backbone", tower)
    assert int(re.search(r"Of the values that it gives, (\d+)%", result.stdout)[1]) > 80
    held_out = read_table(tmp_path / "model-reports/held-out.csv")
    assert set(held_out["tags"]) == {join_values(cell.split(";")) for cell in read_table(table)["tags"]}
    assert set("; ".join(held_out["tags_tag"]).split("; ")) == {*PAINTS, *KINDS}
    sheet = read_table(czsl("predict", "--from", model, "--sheet", table, "--images", folder).stdout)
    assert np.mean(sheet["predicted_tags"] == [join_values(cell.split(";")) for cell in sheet["tags"]]) > 0.5
    alone = api.load(model).predict([folder / name for name in sheet["photo"]])
    assert sheet["predicted_tags"].tolist() == [tag.state for tag in alone]
    assert sheet["predicted_object"].isna().all()


def test_a_model_on_splits_learns_sets_as_labels_and_takes_its_thresholds_from_validation(folder, backbone, caplog):
    rows = read_table(folder / "labels.csv")
    rows = rows.assign(
        photo=[str(folder / name) for name in rows["photo"]],
        split=["train", "train", "train", "val", "train", "train", "val", "val", "test"] * 27,
    )
    settings = {"extract": TINY["extract"] | {"backbone": str(backbone)}, "train": TINY["train"]}
    tagger = api.train(rows, attributes=["colour", "light", "category"], **settings)
    assert "green; red" in tagger.states
    assert "sets are each learnt as one label" in caplog.text
    val = rows.query("split == 'val'")
    tags = tagger.predict(val["photo"], precision=0.8)
    assert {tag.states["light"] for tag in tags if tag.object == "top"} == {""}
    is_right = [tag.object == name for tag, name in zip(tags, val["category"], strict=True) if tag.object]
    assert binom.cdf(is_right.count(False), len(is_right), 0.2) <= 0.1


def test_a_few_photos_with_sets_give_a_model_that_promises_nothing(folder, backbone):
    rows = read_table(folder / "labels.csv").iloc[[0, 30, 120]]
    rows = rows.assign(photo=[str(folder / name) for name in rows["photo"]])
    settings = {"extract": TINY["extract"] | {"backbone": str(backbone)}, "train": TINY["train"]}
    tagger = api.train(rows, attributes="colour", **settings)
    assert all(set(tag.state.split("; ")) <= {"green", "navy blue"} for tag in tagger.predict(rows["photo"], top_k=3))
    assert {tag.state for tag in tagger.predict(rows["photo"], precision=0.9)} == {""}
    assert re.search(r"at 90% for none, until about \d+ more photos", tagger.summary)
