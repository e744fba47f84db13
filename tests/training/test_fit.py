"""`fit`, and tagging a shop's sheet with its model."""

import csv
import itertools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from toys import (
    COLOURS,
    PATTERNS,
    TINY,
    assert_graph_gives_the_taggers_tags,
    czsl,
    error_of,
    make_photos,
    picture,
    read_table,
    relabel,
    write_table,
)

import czsl as api
from pipeline.runtime.model_files import read_model

pytestmark = pytest.mark.slow

FRAMES = {"light": 255, "dark": 0}


@pytest.fixture
def fit(tower, tmp_path, monkeypatch):
    """Run `fit` into the folder `model`, under the current one, and return what it prints."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: czsl("fit", *arguments, "model", "--backbone", tower)


def predict(*arguments):
    return read_table(czsl("predict", "--from", "model", *arguments).stdout)


def known_accuracy(output, column):
    """Return the printed accuracy of a column, and the two ends of its interval."""
    return list(map(int, re.search(rf"'{column}' is right on (\d+)% \((\d+)–(\d+)%\)", output).groups()))


def framed(colour, pattern, frame, seed):
    return ImageOps.expand(picture(colour, pattern, seed).crop((2, 2, 30, 30)), 2, (FRAMES[frame],) * 3)


@pytest.mark.parametrize("layout", ["a group column", "a cell", "numbered columns", "copies", "nothing"])
def test_random_labels_on_products_with_several_shots_measure_chance(fit, backbone, tower, layout):
    """Each product has its own blotches. Its shots are noisy crops, or resized. Failing all, features serve."""
    generator, rows = np.random.default_rng(0), []
    for product in range(90):
        blotches = np.kron(generator.integers(0, 256, (4, 4, 3)), np.ones((16, 16, 1)))
        state = generator.choice(list("abc"))
        shots = [f"{product}-{shot}.png" for shot in range(2 + product % 3)]
        for number, shot in enumerate(shots):
            noise = generator.normal(0, 0 if layout == "copies" else 12, blotches.shape)
            image = Image.fromarray((blotches + noise).clip(0, 255).astype("u1"))
            image = image.resize((64 - 6 * number,) * 2) if layout == "copies" else image.crop((2 * number, 0, 64, 64))
            image.save(shot)
        in_one_row = {"a cell": [["; ".join(shots)]], "numbered columns": [[*shots, "", ""][:4]]}
        cells = in_one_row.get(layout, [[shot] for shot in shots])
        rows += [[*images, f"p{product}", state, "xy"[product % 2]] for images in cells]
    header = [f"Image {number}" for number in range(1, 5)] if layout == "numbered columns" else ["image"]
    table = write_table(Path("labels.csv"), [[*header, "SKU", "state", "object"], *rows])
    flags = ["--group-column", "sku"] if layout == "a group column" else []
    result = czsl("fit", table, "model", "--backbone", backbone if layout == "nothing" else tower, *flags)
    share, low, high = known_accuracy(result.stdout, "state")
    assert share < 50
    assert low < 38 and high > 28 and high - low > 15  # noqa: PT018
    assert ("--group-column 'SKU'" in result.stderr) == (layout in ("copies", "nothing"))


def test_a_full_two_by_two_grid_with_three_photos_a_pair_is_learnt_whole_and_is_too_little_to_measure(fit):
    colours, patterns = ("red", "teal"), ("left", "box")
    output = fit(make_photos(Path("photos"), 3, colours, patterns)).stdout
    assert "too little to measure" in output
    assert "is right on" not in output
    assert "% of the" not in output
    pairs = list(itertools.product(colours, patterns))
    tags = api.load("model").predict([picture(*pair, 99) for pair in pairs])
    assert [(tag.state, tag.object, tag.seen) for tag in tags] == [(*pair, True) for pair in pairs]


@pytest.mark.parametrize("per_pair", [1, 2])
def test_one_or_two_photos_of_each_label_still_give_a_model(fit, per_pair):
    assert "too little to measure" in fit(make_photos(Path("photos"), per_pair, ("red", "teal"), ("box",))).stdout
    tags = api.load("model").predict([picture(colour, "box", 9) for colour in ("teal", "red")])
    assert [tag.state for tag in tags] == ["teal", "red"]


@pytest.mark.parametrize("form", ["label", "colour", "none", "folders"])
def test_one_label_column_is_learnt_alone(fit, distinct_toys, form):
    frame = read_table(make_photos(Path(), 4, tuple(COLOURS)[:3], PATTERNS[:2]))
    for image, state, _ in frame.values if form == "folders" else ():
        (folder := Path("folders", state.split()[-1])).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, folder)
    frame = frame if form == "none" else frame.drop(columns="object").rename(columns={"state": form})
    frame.to_csv("labels.csv", index=False)
    arguments = {"folders": ["folders"], "none": ["labels.csv", "--object-column", "none"]}
    output = fit(*arguments.get(form, ["labels.csv"])).stdout
    assert "combination" not in output
    assert re.search(r"is right on (9\d|100)% .* of the photos", output)
    picture("green", "top", 1).save("new.png")
    tags = predict("new.png")
    learnt, other = ("object", "state") if form in ("label", "folders") else ("state", "object")
    assert (tags[learnt][0], tags[other].isna()[0]) == ("green", True)


def test_three_labels_are_tagged_in_one_run_and_a_blank_cell_loses_only_its_own(fit, distinct_toys):
    rows = [("file", "colour", "frame", "shape")]
    kinds = list(itertools.product(list(COLOURS)[:3], FRAMES, ("stripes", "right", "top")))
    for number, (colour, frame, shape) in enumerate(kinds * 5):
        framed(colour, shape, frame, number).save(f"{number}.png")
        # Most photos of `top` lack their colour, most of `right` their frame, and every seventh its shape.
        is_whole = number < 2 * len(kinds)
        cells = colour * (is_whole or shape != "top"), frame * (is_whole or shape != "right"), shape * bool(number % 7)
        rows.append((f"{number}.png", *cells))
    flags = ["--state-column", "colour", "--state-column", "frame", "--object-column", "shape"]
    result = fit(write_table(Path("labels.csv"), rows), *flags)
    assert all(known_accuracy(result.stdout, name)[0] > 60 for name in ("colour", "frame", "shape"))
    assert "all 90 labelled photos" in result.stdout
    assert result.stderr.count("images to extract") == 1
    for number, (colour, frame, shape) in enumerate(kinds):
        framed(colour, shape, frame, 900 + number).save(f"new-{number:02}.png")
    tags = predict("--details", *sorted(Path().glob("new-*")))
    assert (
        " ".join(tags) == "image rank colour frame object score seen colour_score frame_score object_score unfamiliar"
    )
    assert (tags[["colour", "frame", "object"]].values == np.array(kinds)).mean(axis=0).min() > 0.7
    pictures = [*map(Image.open, sorted(Path().glob("new-*"))), picture("yellow", "bottom", 0)]  # the last is like none
    assert {tag.unfamiliar for tag in assert_graph_gives_the_taggers_tags(Path("model"), pictures)} == {True, False}
    every = predict("--top-k", 99, "new-00.png")
    assert sorted(map(tuple, every[["colour", "frame", "object"]].values)) == sorted(kinds)
    assert every["score"].sum() == pytest.approx(1, abs=1e-4)
    allowed = write_table(Path("allowed.csv"), [("state", "object"), ("green", "top")])
    assert set(predict("--allowed", allowed, "--top-k", 9, "new-00.png")["frame"]) == set(FRAMES)


def test_a_second_fit_encodes_nothing_keeps_the_users_files_and_a_rename_changes_no_figure(fit, distinct_toys):
    table = make_photos(Path("photos"), 3, tuple(COLOURS)[:4], PATTERNS[:4])
    relabel(table, 5, "yellow")
    assert "48 of 48 images" in fit(table).stderr
    before = read_table(Path("model-reports/held-out.csv"))
    assert (before["image"][0].endswith("005.png"), before["suspect_rank"][0], len(before)) == (True, 1, 48)
    Path("model/notes.txt").write_text("mine")
    table.write_text(table.read_text().replace("navy blue", "Navy Blue"))  # which sorts first
    assert "0 of 48 images" in fit(table).stderr
    after = read_table(Path("model-reports/held-out.csv")).replace("Navy Blue", "navy blue")
    same = ["image", "state", "state_tag", "object_tag", "new_pair"]
    assert sorted(after[same].values.tolist()) == sorted(before[same].values.tolist())
    assert Path("model/notes.txt").read_text() == "mine"
    assert "Name a new or an empty folder" in error_of("fit", table, "photos")


def test_a_mistyped_label_is_a_suspect_and_a_later_table_of_one_column_mends_it_alone(fit, distinct_toys):
    relabel(table := make_photos(Path(), 3, tuple(COLOURS)[:3], PATTERNS[:3]), 0, "rde")
    assert "a label that no other has: 1." in fit(table).stdout
    assert "rde" in set(read_table(Path("model-reports/held-out.csv")).dropna(subset="suspect_rank")["state"])
    fit(table, write_table(Path("later.csv"), [("image", "colour"), ("images/000.png", "red")]))
    mended = read_table(Path("model-reports/held-out.csv")).sort_values("image").iloc[0]
    assert (mended["state"], mended["object"]) == ("red", "left")


def test_a_products_stock_picture_is_left_out(fit, distinct_toys):
    frame = read_table(make_photos(Path(), 3, tuple(COLOURS)[:3], PATTERNS[:3]))
    Image.new("RGB", (32, 32), "white").save("chart.png")
    frame.assign(image=frame["image"] + ";chart.png").to_csv("labels.csv", index=False)
    result = fit("labels.csv")
    assert re.search(r"as a size chart does \(1\): \S+chart.png", result.stderr)
    assert known_accuracy(result.stdout, "state")[0] > 80


def test_later_tables_correct_confirm_add_and_take_out(fit, distinct_toys, tower):
    table = make_photos(Path("photos"), 3, tuple(COLOURS)[:3], PATTERNS[:3])
    relabel(table, 0, "green")
    picture("yellow", "left", 1).save("new.png")
    rows = [("photos/images/000.png", "green", "left"), ("photos/images/001.png", "", ""), ("new.png", "pink", "left")]
    header = ("image", "state", "object", "group", "rechecked", "czsl_corrections")
    first = write_table(
        Path("photos/corrections-1.csv"), [header, *((Path(x).absolute(), *y, "", "yes", 1) for x, *y in rows)]
    )
    second = write_table(Path("more.csv"), [("Photo", "Colour", "Type"), ("new.png", "Yellow", "LEFT")])
    assert "corrections-1.csv" in fit(table).stderr
    result = fit(table, first, second)
    assert "not read unless" not in result.stderr
    assert "all 27 labelled photos" in result.stdout
    confirmed = read_table(Path("model-reports/held-out.csv")).query("image.str.endswith('000.png')").iloc[0]
    assert (confirmed["state"], confirmed["state_tag"], np.isnan(confirmed["suspect_rank"])) == ("green", "red", True)
    assert (api.load("model").states, api.load("model").objects) == (
        ["Yellow", "green", "navy blue", "red"],
        ["left", "right", "top"],
    )
    write_table(first, [header, (*rows[0], "", "no", 4)])
    assert "Upgrade czsl" in error_of("fit", table, first, "other", "--backbone", tower)


def test_a_given_test_split_is_what_is_measured_and_only_fit_trains_on_it(fit, distinct_toys, tower):
    frame = read_table(make_photos(Path(), 8, tuple(COLOURS)[:3], PATTERNS[:3]))
    frame["split"] = ["test" if number % 8 < 3 else "train" for number in range(len(frame))]
    frame.loc[frame["split"] == "test", "state"] = frame["state"].map(
        {"red": "green", "green": "navy blue", "navy blue": "red"}
    )
    frame.to_csv("labels.csv", index=False)
    output = fit("labels.csv").stdout
    assert known_accuracy(output, "state")[0] < 10
    assert "your test split of 27 photos" in output
    assert "all 72 labelled photos" in output
    held_out = read_table(Path("model-reports/held-out.csv"))
    tested = held_out[held_out["measured"]]
    assert sorted(Path(x).name for x in tested["image"]) == [
        Path(x).name for x in frame.query("split == 'test'")["image"]
    ]
    for column in ("state", "object"):
        assert known_accuracy(output, column)[0] == round(100 * (tested[column] == tested[f"{column}_tag"]).mean())
    assert len(held_out) == 72
    assert set(api.train("labels.csv", extract={"backbone": str(tower)}).metrics) == {"val", "test"}


def test_the_summary_gives_the_mean_over_labels_and_names_the_rare_ones_that_fail(fit, distinct_toys):
    """The photos that are labelled green and pink are red like most, so no model can tell them."""
    colours = ["red"] * 40 + ["green"] * 3 + ["pink"] + ["teal"] * 12
    for number, colour in enumerate(colours):
        picture("teal" if colour == "teal" else "red", "box", number).save(f"{number}.png")
    rows = [(f"{number}.png", colour) for number, colour in enumerate(colours)]
    output = fit(write_table(Path("labels.csv"), [("image", "colour"), *rows])).stdout
    held_out = read_table(Path("model-reports/held-out.csv")).query("measured")
    shares = (held_out["colour"] == held_out["colour_tag"]).groupby(held_out["colour"]).mean()
    assert known_accuracy(output, "colour")[0] > 100 * shares.mean() + 10
    assert f"'colour' has a mean of {shares.mean():.0%} over its 3 measured labels." in output
    assert f"'colour' fails on 'green' ({3 * shares['green']:.0f} of 3 right, taken for 'red')." in output
    assert "could not be measured on 'pink' (1 photo)" in output


def test_czsl_train_gives_fits_model(fit, tower):
    table, image = make_photos(Path("photos"), 3, tuple(COLOURS)[:3], PATTERNS[:3]), picture("green", "top", 77)
    output, tagger = fit(table).stdout, api.train(table, extract={"backbone": str(tower)})
    assert tagger.predict(image, 3, details=True) == api.load("model").predict(image, 3, details=True)
    assert output.startswith(re.sub(r"With \S+,", "With --precision,", tagger.summary))
    assert len(read_model(Path("model")).heads[0].seen_pairs) == 9


@pytest.mark.parametrize("route", ["fit", "sad-sp", "end-to-end"])
def test_scores_rank_and_unfamiliar_photos_are_marked_and_score_low(backbone, photos, route):
    changes = {"fit": {}, "sad-sp": {"model": "sad-sp"}, "end-to-end": {"model": "visprod-pp", "mode": route}}[route]
    tagger = api.train(photos, **TINY | {"extract": TINY["extract"] | {"backbone": str(backbone)}} | changes)
    usual = tagger.predict(
        [picture(*pair, 700 + at) for at, pair in enumerate([*itertools.product(COLOURS, PATTERNS)] * 3)], details=True
    )
    odd = tagger.predict([Image.new("RGB", (32, 32), colour) for colour in ("white", "red")], details=True)
    assert all(tag.unfamiliar for tag in odd)
    assert np.mean([tag.unfamiliar for tag in usual]) < 0.15
    assert max(tag.score for tag in odd) < np.median([tag.score for tag in usual])
    assert len({f"{tag.score:.6g}" for tag in usual}) > 0.75 * len(usual)
    assert all(min(tag.state_score, tag.object_score) >= tag.score - 1e-9 for tag in usual)


def test_a_sheet_comes_back_whole_with_one_answer_for_each_product(fit):
    frame = read_table(make_photos(Path("photos"), 4, tuple(COLOURS)[:3], PATTERNS[:3]))
    frame.rename(columns={"image": "Shot"}).assign(Handle=frame.index // 2).to_csv("photos/labels.csv", index=False)
    fit("photos/labels.csv", "--image-column", "shot", "--group-column", "handle")
    for number, colour in enumerate(["red", "red", "green", "green"]):
        picture(colour, "top", 800 + number).save(f"{number}, a.png")
    Image.new("RGB", (32, 32), "white").save("chart.png")
    rows = [
        ["Handle", "Note", "Shot", "Price"],
        ["a", "=SUM(1)", "0, a.png", "-5.00"],
        ["b", "007", "chart.png | 3, a.png", ""],
        ["a", "two\nlines", "1, a.png;2, a.png", "1,5"],
        ["a", "no photo", "", ""],
        ["", "alone", "chart.png", ""],
        ["c", "lost", "gone.png", ""],
    ]
    sheet = write_table(Path("sheet.csv"), rows)
    result = czsl("predict", "--from", "model", "--sheet", sheet, "--details", "--top-k", 2, fails=True)
    assert "gone.png is not tagged" in result.stderr
    header, *tagged = csv.reader(result.stdout.splitlines(keepends=True))
    assert (
        " ".join(header[4:]) == "state object score seen state_score object_score unfamiliar state_2 object_2 score_2"
    )
    rows[1][1] = "'=SUM(1)"
    assert [row[:4] for row in (header, *tagged)] == rows
    assert [row[4:6] for row in tagged[:4]] == [["red", "top"], ["green", "top"], ["red", "top"], ["red", "top"]]
    assert [row[10] for row in tagged] == ["False"] * 4 + ["True", ""]
    assert float(tagged[1][6]) == pytest.approx(predict("3, a.png")["score"][0], abs=1e-4)
    apart = read_table(
        czsl("predict", "--from", "model", "--sheet", "photos/labels.csv", "--group-column", "none").stdout
    )
    assert list(apart["predicted_state"]) == list(apart["state"])
    assert apart["predicted_score"].nunique() > 18
