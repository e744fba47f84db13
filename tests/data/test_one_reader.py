"""`add`, `fit`, `adapt`, `predict` and Python read photos and tables alike, and refuse the same things."""

import shutil
from pathlib import Path

import pytest
from PIL import Image
from profiles import profile, values_in
from toys import PATTERNS, ROOT, czsl, encoded, error_of, make_photos, picture, read_table, set_params, write_table

import czsl as api
from pipeline.data import listing

pytestmark = pytest.mark.slow

RUSSIAN = {"red": "красный", "teal": "бирюзовый"}
FLAGS = ("--encoding", "cp1251", "--images", "../shop/images")


@pytest.fixture
def sheet(tmp_path):
    """Ids and Russian labels in Windows-1251. Its photos are not beside it, and one of them lacks its end."""
    rows = read_table(make_photos(tmp_path / "shop", 4, list(RUSSIAN), PATTERNS[:2])).to_numpy()
    (tmp_path / "shop/images/000.png").unlink()
    (tmp_path / "shop/images/000.jpg").write_bytes(encoded(picture("red", "left", 0).resize((96, 96)), "JPEG")[:-50])
    (path := tmp_path / "tables/sheet.csv").parent.mkdir()
    lines = [f"{Path(image).stem};{RUSSIAN[state]};{name}" for image, state, name in rows]
    path.write_text("\n".join(["id;colour;type", *lines]), "cp1251")
    return path


def test_add_shows_the_labels_as_read_and_keeps_its_flags_when_all_has_moved(workspace, sheet, tmp_path, monkeypatch):
    assert all(text in error_of("add", "shop", sheet) for text in ("--images", "--encoding"))
    assert "no encoding 'russian'" in error_of("add", "shop", sheet, "--encoding", "russian")
    garbled = czsl("add", "shop", sheet, *FLAGS[2:]).stdout
    assert all(text in garbled for text in ("Windows-1252", "--encoding", "êðàñíûé", "last bytes"))
    czsl("add", "shop", sheet, *FLAGS)
    (moved := tmp_path / "moved").mkdir()
    for folder in (workspace, sheet.parent, tmp_path / "shop"):
        shutil.move(folder, moved)
    monkeypatch.chdir(moved / workspace.name)
    czsl("download", "--dataset", "shop")
    assert set(read_table(Path("data/raw/shop/manifest.csv"))["state"]) == set(RUSSIAN.values())


def test_fit_predict_and_python_take_the_same_flags(sheet, backbone, monkeypatch):
    monkeypatch.chdir(sheet.parent)
    garbled = czsl("fit", sheet, "model", "--backbone", backbone, *FLAGS[2:]).stderr
    assert all(text in garbled for text in ("Windows-1252", "--encoding", "êðàñíûé", "last bytes"))
    czsl("fit", sheet, "model", "--backbone", backbone, *FLAGS)
    assert "--encoding=cp1251 --images=../shop/images" in Path("model-reports/review.html").read_text(encoding="utf-8")
    Path("allowed.csv").write_text(
        "state,object\nкрасный,left\nбирюзовый,left\nкрасный,right\nбирюзовый,right", "cp1251"
    )
    result = czsl("predict", "--from", "model", "--sheet", sheet, "--allowed", "allowed.csv", "--cache=empty", *FLAGS)
    tags = read_table(result.stdout)
    assert tags["state"].tolist() == tags["colour"].tolist()
    assert "000.jpg lacks its last bytes" in result.stderr
    tagger = api.train(
        sheet, encoding="cp1251", images=Path(FLAGS[3]), extract={"backbone": str(backbone), "crop": 32, "resize": 32}
    )
    assert set(tagger.states) == set(RUSSIAN.values())


def test_adapt_takes_them_too(finished, sheet):
    set_params(finished, embed={"spellings": {russian: english for english, russian in RUSSIAN.items()}})
    result = czsl("adapt", "--dataset", "toy", "--support", sheet, *FLAGS, "../shop/images/001.png")
    assert read_table(result.stdout)["state"].tolist() == ["красный"]


def test_doubtful_entries_and_web_addresses_are_listed_and_the_rest_can_go_on(finished, sheet, tmp_path):
    shutil.copy(tmp_path / "shop/images/001.png", tmp_path / "shop/images/001.bmp")
    sheet.write_bytes(sheet.read_bytes() + b"\ns3://shop/002.png;red;left")
    causes = ("001: doubtful", "001.bmp", "s3://shop/002.png: not an http")
    assert all(cause in error_of("add", "shop", sheet, *FLAGS) for cause in causes)
    assert "shop: 15 images" in czsl("add", "shop", sheet, *FLAGS, "--skip-bad-images").stdout
    result = czsl("predict", "--dataset", "toy", "--sheet", sheet, *FLAGS, fails=True)
    assert "001 is not tagged: doubtful" in result.stderr
    assert "s3://shop/002.png is not tagged: not an http" in result.stderr
    assert read_table(result.stdout)["score"].isna().tolist() == [number in (1, 16) for number in range(17)]


def test_predict_sees_through_profiles_and_formats_and_names_what_it_passes_over(finished, tmp_path):
    (folder := tmp_path / "new").mkdir()
    Image.new("RGB", (64, 40), (200, 30, 30)).save(folder / "plain.png")
    Image.new("RGB", (64, 40), values_in("ProPhoto", (200, 30, 30))).save(
        folder / "wide.png", icc_profile=profile("ProPhoto")
    )
    shutil.copy(ROOT / "tests/fixtures/heif/pq-10-bit.hif", folder / "IMG.HIF")
    (folder / "IMG.CR3").touch()
    result = czsl("predict", "--dataset", "toy", "--details", folder)
    tags = read_table(result.stdout)
    assert len(tags) == 3
    assert tags["state_score"].tolist() == pytest.approx([tags["state_score"][0]] * 3, abs=0.02)
    assert tags["state"].nunique() == 1
    assert "IMG.CR3" in result.stderr


@pytest.mark.parametrize(("framing", "is_named"), [(None, True), ("crop", True), ("pad", False), ("squash", False)])
def test_the_audit_names_the_framing_when_a_crop_would_miss_the_subject(workspace, tmp_path, framing, is_named):
    table = make_photos(tmp_path / "tall", 1, ("red", "teal"), PATTERNS[:2])
    for path in table.parent.glob("images/*"):
        (tall := Image.new("RGB", (120, 640), "white")).paste(Image.open(path).resize((100, 100)), (10, 10))
        tall.save(path)
    set_params(workspace, extract={"framing": framing})
    assert ("extract.framing" in czsl("add", "tall", table).stdout) == is_named


def test_too_many_pairs_are_refused_before_any_picture_is_read(workspace, tmp_path, tower):
    names = [str(number) for number in range(listing.MAX_PRIMITIVES)]
    wide = write_table(tmp_path / "wide.csv", [("image", "state", "object"), *((f"{x}.jpg", x, x) for x in names)])
    narrow = write_table(tmp_path / "narrow.csv", [("image", "state", "object"), ("a.jpg", "0", "0")])
    by_name = ("--states", ",".join(names), "--objects", ",".join(names))
    for command in (
        ("add", "wide", wide),
        ("add", "wide", narrow, *by_name),
        ("fit", wide, "model", "--backbone", tower),
        ("fit", narrow, "model", "--backbone", tower, *by_name),
        ("adapt", "--dataset", "shapes", "--support", wide, tmp_path),
        ("predict", *by_name, "--backbone", tower, tmp_path),
    ):
        assert "25,000,000 pairs, and the limit is 1,000,000" in error_of(*command)


def test_the_limit_on_pairs_counts_every_state_column_and_admits_itself(workspace, tmp_path, monkeypatch):
    table = make_photos(tmp_path / "photos", 1, ("red", "teal"), PATTERNS[:3])
    table.write_text(
        "".join(f"{line},{'size' if not n else n % 2}\n" for n, line in enumerate(table.read_text().split()))
    )
    monkeypatch.setattr(listing, "MAX_PAIRS", 6)
    czsl("add", "one", table)
    assert "make 12 pairs" in error_of("add", "two", table, "--state-column", "state", "--state-column", "size")
