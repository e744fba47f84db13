"""`czsl-stage test`, the record of training photos, the table of near copies, and `--fill` with a real model."""

import importlib.util
import itertools
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import t as student
from test_without_torch import runtime_packages, without_torch  # noqa: F401 (the first is a fixture)
from toys import czsl, error_of, picture, read_table, write_table

import czsl as api
from pipeline.data.manifest import Row
from pipeline.data.splits.lookalikes import find_lookalikes
from pipeline.runtime.comparing import training_record
from pipeline.runtime.comparing.figures import mean_over_labels, paired_difference
from pipeline.runtime.extractor import FeatureExtractor
from pipeline.runtime.model_folder import EXPORT

COLOURS, SHAPES = ("red", "green", "navy blue"), ("left", "top", "box")
PAIRS = list(itertools.product(COLOURS, SHAPES))
NEW_PAIR = ("green", "box")
HEADER = ("Shot", "SKU", "Dye", "Cut")


def labelled(folder, pairs, first_seed):
    """Save a photo of each pair, and return the rows of its table."""
    rows = []
    for seed, pair in enumerate(pairs, first_seed):
        picture(*pair, seed).save(folder / f"{seed}.png")
        rows.append((str(folder / f"{seed}.png"), f"p{seed}", *pair))
    return rows


@pytest.fixture(scope="module")
def _shop(shared, tower):
    """`good` has learnt the dye and the cut. `poor` has learnt the dye alone, from labels that call red green."""

    def make(folder):
        rows = labelled(folder, [pair for pair in PAIRS if pair != NEW_PAIR] * 4, 0)
        shutil.copy(rows[0][0], folder / "twin.png")
        Image.open(rows[0][0]).resize((30, 30)).save(folder / "small.png")
        rows += [(str(folder / "twin.png"), "t", *rows[0][2:]), (str(folder / "small.png"), "s", "red", "top")]
        write_table(folder / "train.csv", [HEADER, *rows])
        write_table(folder / "poor.csv", [HEADER, *((*x[:2], x[2].replace("red", "green"), x[3]) for x in rows)])
        write_table(folder / "check.csv", [HEADER, *labelled(folder, PAIRS * 4, 100)])
        flags = ["--backbone", tower, "--image-column", "shot", "--group-column", "sku", "--state-column", "dye"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("pipeline.training.shots.LIKENESSES", [(1.1, 1.1)])
            said = czsl("fit", folder / "train.csv", folder / "good", *flags, "--object-column", "cut").stdout
            czsl("fit", folder / "poor.csv", folder / "poor", *flags, "--object-column", "none")
        (folder / "summary.txt").write_text(said)

    return shared("shop", make)


@pytest.fixture
def shop(_shop, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_shop, tmp_path / "shop"))


def rows_of(table):
    return read_table(Path(table)).values.tolist()


def row_titled(report, title, after=""):
    """Return the cells of the first of the report's rows with that title, below the text `after`."""
    return re.split(r"\s\s+", re.search(rf"^ *{title}  +(\d.*)", report[report.index(after) :], re.M)[1])


def test_the_paired_interval_is_bonett_and_prices_on_independent_cases():
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [60, 5, 15, 20], axis=1).astype(bool)
    gained, lost = 16 / 102, 6 / 102
    reach = student.ppf(0.975, 99) * np.sqrt((gained + lost - (gained - lost) ** 2) / 102)
    expected = (0.1, gained - lost - reach, gained - lost + reach)
    assert paired_difference(first, second, np.arange(100)) == pytest.approx(expected, abs=5e-4)
    copied = paired_difference(*(np.repeat(x, 3) for x in (first, second, np.arange(100))))
    assert copied == pytest.approx(expected, abs=5e-4)
    assert [paired_difference(np.zeros(x), np.ones(x), np.arange(x)).sign for x in (1, 3, 10)] == [0, 0, 1]


@pytest.mark.parametrize("sizes", [[30], [40, 20, 5, 5], [60, *[1] * 20], [3] * 15])
def test_the_intervals_hold_the_truth_nineteen_times_in_twenty(sizes):
    """Each product has two variants, which are right or wrong together."""
    generator = np.random.default_rng(0)
    labels, chances = np.repeat(np.arange(len(sizes)), sizes), np.linspace(0.85, 0.4, len(sizes))
    clusters, held = np.repeat(np.arange(len(labels)), 2), []
    for _ in range(300):
        first, other = (np.repeat(generator.random(len(labels)) < chances[labels], 2) for _ in range(2))
        second = np.where(generator.random(len(labels))[clusters] < 0.3, other, first)
        mean = mean_over_labels(first, labels[clusters], clusters)
        change = paired_difference(first, second, clusters, labels[clusters])
        held.append([mean.low <= chances.mean() <= mean.high, change.sign == 0])
    assert np.mean(held, axis=0).min() >= 0.92


def test_a_record_finds_further_shots_serves_its_own_model_alone_and_is_not_kept_for_ever(tmp_path):
    generator = np.random.default_rng(0)
    features, hashes = generator.normal(size=(60, 400)), [f"{number:064x}" for number in range(60)]
    features[50:55] = features[:5] + 0.1 * generator.normal(size=(5, 400))
    signatures = np.zeros((60, 35), np.uint8)
    signatures[54, 0] = 200  # another dye
    rows = [Row("", "a", "b", sha256=picture) for picture in hashes[:50]]
    found = find_lookalikes(rows, dict(zip(hashes, map(bytes, signatures), strict=True)), [], lambda: [features[:50]])
    model, reports = tmp_path / "model", tmp_path / "model-reports"
    for number in range(12):
        EXPORT.write_json(model / "model.json", {"id": hashes[number]})
        assert training_record.find_record(model) is None
        training_record.write_record(model, reports, found)
        os.utime(reports / f"trained-on/{hashes[number]}.safetensors", (number, number))
    record = training_record.find_record(model)
    assert record.shots_among(hashes[50:], signatures[50:], lambda: [features[50:]]) == set(hashes[50:54])
    assert sorted(path.stem for path in (reports / "trained-on").iterdir()) == hashes[2:12]
    EXPORT.write_json(model / "model.json", {"id": hashes[20]})
    (reports / f"trained-on/{hashes[11]}.safetensors").rename(reports / f"trained-on/{hashes[20]}.safetensors")
    assert training_record.find_record(model) is None


@pytest.mark.slow
def test_fit_lists_the_copies_with_their_kinds_and_their_disagreement(shop):
    table = read_table(Path("good-reports/near-copies.csv"))
    assert " ".join(table) == "lookalike_set kind image group Dye Cut labels_disagree"
    assert table.drop(columns="image").values.tolist() == [
        [1, "first", "p0", "red", "left", "Cut"],
        [1, "exact copy", "t", "red", "left", "Cut"],
        [1, "near copy", "s", "red", "top", "Cut"],
    ]
    assert (
        "near-copies.csv lists 1 set of copies and repeated shots. The labels disagree in 1"
        in Path("summary.txt").read_text()
    )


@pytest.mark.slow
def test_the_figures_are_those_of_predicts_tags(shop):
    rows = rows_of("check.csv")
    rows[0][2], rows[1][2], rows[2][3], rows[4][2] = "mauve", "GREEN", "", "red"
    rows[12][1:] = rows[3][1:]  # a second photo of a product
    write_table(Path("check.csv"), [HEADER, *rows])
    report = czsl("test", "--from", "good", "check.csv").stdout
    tags = read_table(czsl("predict", "--from", "good", "--sheet", "check.csv").stdout).drop_duplicates("SKU")
    dye, cut = tags["Dye"].str.lower() == tags["state"], (tags["Cut"] == tags["object"]) | tags["Cut"].isna()
    is_new = (tags["Dye"] == "mauve") | ((tags["Dye"] == NEW_PAIR[0]) & (tags["Cut"] == NEW_PAIR[1]))
    expected = {
        ("Dye", "How often"): (35, dye.mean()),
        ("Cut", "How often"): (34, cut[tags["Cut"].notna()].mean()),
        ("both", ""): (35, (dye & cut).mean()),
        ("new combinations", "both"): (5, (dye & cut)[is_new].mean()),
        ("mean over 4 labels", ""): (35, dye.groupby(tags["Dye"].str.lower()).mean().mean()),
        ("red", ""): (11, dye[tags["Dye"] == "red"].mean()),
    }
    for (title, after), (count, share) in expected.items():
        cases, accuracy, *_ = row_titled(report, title, after)
        assert (cases, accuracy.split()[0]) == (str(count), f"{share:.0%}"), title
    assert row_titled(report, "mauve")[2] == "red"
    assert "good does not know these labels of 'Dye', which count as wrong: 'mauve' (1)." in report


@pytest.mark.slow
def test_two_models_with_different_columns_are_compared_on_photos_that_are_encoded_once(shop, monkeypatch):
    encoded, run = [], FeatureExtractor._run
    monkeypatch.setattr(FeatureExtractor, "_run", lambda *given: encoded.extend(given[1].images) or run(*given))
    report = czsl("test", "--from", "poor", "--from", "good", "check.csv", "--output", "tags.csv").stdout
    assert len(set(encoded)) == 36 >= len(encoded) - 2
    tags = read_table(Path("tags.csv"))
    assert " ".join(tags) == "image group change Dye Dye_old Dye_new Cut Cut_new"
    fixed, broken = (
        ((tags["Dye"] == tags[x]) & (tags["Dye"] != tags[y])).sum()
        for x, y in itertools.permutations(["Dye_new", "Dye_old"])
    )
    assert list(tags["change"][: fixed + broken]) == ["broken"] * broken + ["fixed"] * fixed
    assert f"{fixed} became right and {broken} wrong. Most often: 'green' to 'red'" in report
    points = f"{100 * (fixed - broken) / 36:.1f} points"
    assert f"good is better than poor: its 'Dye' is right more often, by {points}" in report
    assert row_titled(report, "Cut", "How often")[1::2] == ["–", "–"]
    worse = czsl("test", "--from", "good", "--from", "poor", "check.csv").stdout
    assert f"poor is worse than good: its 'Dye' is right less often, by {points}" in worse
    same = czsl("test", "--from", "good", "--from", "good", "check.csv").stdout
    assert "no tag changed.\n\ngood is not shown to differ from good." in same
    assert "not a table that `test` wrote" in error_of("test", "--from", "good", "check.csv", "--output", "train.csv")


@pytest.mark.slow
def test_training_photos_their_copies_and_their_products_are_left_out_wherever_that_can_be_known(shop):
    trained, rows = rows_of("train.csv"), rows_of("check.csv")
    shutil.copy(trained[1][0], "renamed.png")
    Image.open(trained[2][0]).resize((29, 29)).save("resized.png")
    rows[0][1], rows[1][1] = "P3", "x"
    write_table(
        Path("mixed.csv"), [HEADER, *rows, ("renamed.png", "x", "red", "top"), ("resized.png", "y", "red", "box")]
    )
    left_out = (
        "1 photo in training, 1 photo resized or resaved from a training photo, 1 photo under the id of a training "
        "product, 1 photo of the same product as one of those."
    )

    def report(model):
        return czsl("test", "--from", model, "mixed.csv").stdout

    assert "has no photo that is new to the models: 34 photos in training" in error_of(
        "test", "--from", "good", "train.csv"
    )
    shutil.copytree("good", "earlier")
    assert left_out in report("earlier")
    shutil.rmtree("good-reports/trained-on")
    from_table = report("good")
    assert left_out in from_table
    assert "for 34 products" in from_table
    assert f"known only from {Path('good-reports/held-out.csv')}" in from_table
    shutil.rmtree("poor-reports/trained-on")
    api.load("good").save("poor")  # whose reports are now those of another model
    unknown = report("poor")
    assert "for 37 products" in unknown
    assert "Which photos poor trained on is not known" in unknown


@pytest.mark.slow
def test_labelled_folders_and_other_names_are_matched_by_their_labels(shop):
    for photo, _, dye, cut in rows_of("check.csv")[:9]:
        Path("folders", f"{dye}_{cut}").mkdir(parents=True)
        shutil.copy(photo, f"folders/{dye}_{cut}")
    report = czsl("test", "--from", "good", "folders").stdout
    assert "'Dye' of good is scored against 'state'.\n'Cut' of good is scored against 'object'." in report
    rows = rows_of("check.csv")[:9]
    write_table(Path("cuts.csv"), [("image", "material", "cut"), *((row[0], "wool", row[3]) for row in rows)])
    assert "good is not scored on 'Dye'" in czsl("test", "--from", "good", "cuts.csv").stdout
    assert "has none of the labels of poor" in error_of("test", "--from", "poor", "cuts.csv", "--object-column", "cut")


@pytest.mark.slow
def test_a_shops_export_in_a_folder_and_a_test_split_are_read_under_the_models_names(shop):
    rows = rows_of("check.csv")[:9]
    Path("export").mkdir()
    header = ("Handle", "Type", "Option1 Name", "Option1 Value", "Image Src")
    write_table(Path("export/products.csv"), [header, *((sku, cut, "Dye", dye, x) for x, sku, dye, cut in rows)])
    report = czsl("test", "--from", "good", "export").stdout
    assert row_titled(report, "both")[0] == "9"
    assert "'Cut' of good is scored against 'Type'" in report
    write_table(Path("split.csv"), [(*HEADER, "split"), *((*x, "test" if x[2] == "red" else "train") for x in rows)])
    assert "for 3 products in the test split" in czsl("test", "--from", "good", "split.csv").stdout
    assert "for 9 products of" in czsl("test", "--from", "good", "split.csv", "--split-column", "none").stdout


@pytest.mark.slow
def test_a_model_of_czsl_0_2_is_known_by_the_table_in_its_folder(stored_by_0_2):
    rows = [(stored_by_0_2 / f"photos/00{number}.png", "", "") for number in range(3)]
    table = write_table(stored_by_0_2 / "fit-model/held-out.csv", [("image", "group", "suspect_rank"), *rows])
    report = czsl("test", "--from", table.parent, stored_by_0_2 / "labels.csv").stdout
    assert "3 photos in training" in report


@pytest.mark.slow
def test_fill_prints_or_writes_the_sheet_and_fails_only_after_that_for_a_missing_photo(shop):
    rows = rows_of("check.csv")[:3]
    blank = [[*rows[0][:2], "", ""], [*rows[1][:3], ""], [*rows[2][:2], "green", "box"], ["gone.png", "z", "", ""]]
    before = write_table(Path("sheet.csv"), [HEADER, *blank]).read_bytes()
    expected = write_table(Path("expected.csv"), [HEADER, *rows[:2], *blank[2:]]).read_bytes()
    command = "predict", "--from", "good", "--sheet", "sheet.csv", "--fill"
    result = czsl(*command, fails=True)
    assert result.stdout_bytes == expected
    assert "gone.png is not tagged" in result.stderr
    assert "line 4: 'Dye' is 'green'" in result.stderr
    assert czsl(*command, "--output", "out.csv", fails=True).stdout == ""
    assert "never overwritten" in error_of(*command, "--output", "sheet.csv")
    assert (Path("out.csv").read_bytes(), Path("sheet.csv").read_bytes()) == (expected, before)
    assert "Leave out --top-k" in error_of(*command, "--top-k", 2)


@pytest.mark.slow
def test_predict_fill_and_test_publish_the_same_labels_at_a_precision(shop):
    rows, flags = rows_of("check.csv"), ("--from", "good", "--precision", 0.6)
    Image.new("RGB", (32, 32), "white").save(rows[0][0])
    write_table(Path("blank.csv"), [HEADER, *((*row[:2], "", "") for row in rows)])
    result = czsl("predict", *flags, *(row[0] for row in rows))
    tags = read_table(result.stdout)[["state", "object"]].fillna("")
    by_sheet = read_table(czsl("predict", *flags, "--sheet", "blank.csv").stdout)[["state", "object"]].fillna("")
    filled = read_table(czsl("predict", *flags, "--sheet", "blank.csv", "--fill").stdout)[["Dye", "Cut"]].fillna("")
    assert tags.values.tolist() == by_sheet.values.tolist() == filled.values.tolist()
    is_given = tags["state"] != ""
    assert (is_given[0], is_given.any()) == (False, True)
    assert f"'Dye' on {is_given.sum()} ({is_given.mean():.0%})" in result.stderr
    right = (tags["state"] == [row[2] for row in rows])[is_given].mean()
    report = czsl("test", *flags, "check.csv").stdout
    assert f"good gives 'Dye' for {is_given.mean():.0%} of the products, and {right:.0%} (" in report


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac may always have a GPU, and torch is asked")
def test_fill_needs_only_the_runtime_group_and_test_three_more_packages(shop, runtime_packages):  # noqa: F811
    arguments = "--from", "good", "--sheet", "check.csv", "--fill", "--output", "out.xlsx"
    done = without_torch("predict", *arguments, packages=runtime_packages)
    assert done.returncode == 0, done.stderr
    for package in ("scipy", "imagehash", "h5py"):
        (runtime_packages / package).symlink_to(Path(importlib.util.find_spec(package).origin).parent)
    done = without_torch("test", "--from", "good", "out.xlsx", packages=runtime_packages)
    assert done.stdout == czsl("test", "--from", "good", "out.xlsx").stdout, done.stderr
