"""Folders and zip files as datasets are shared, and tools that give each photo some classes."""

import json
import zipfile
from pathlib import Path

import pytest
from reading import labels, read, write

from pipeline.core.errors import CzslError
from pipeline.data.reading import zips

# Not every combination is there, as in any real dataset.
TRUTH = {"a": "black dress", "b": "black shirt", "c": "red dress", "d": "navy blue shirt", "e": "red shoes"}
PAIRS = {name: text.rsplit(" ", 1) for name, text in TRUTH.items()}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def zipped(folder):
    with zipfile.ZipFile("photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in Path(folder).rglob("*"):
            archive.write(path)
        archive.writestr("__MACOSX/x/._a.jpg", "litter")
    return "photos.zip"


@pytest.mark.parametrize(
    "pattern",
    [
        "train/{} test/{} unlabelled",
        "train_set/{} Test-Set/{} unlabeled/batch_1",
        "images/train/{} images/test/{} images/no_label",
        "train2017/{} test2017/{} pred",
        "download/TrainData/images/{} download/testset/images/{} download",
        "seg_train/seg_train/{} seg_test/seg_test/{} seg_pred/seg_pred",
        "{}/train {}/test no_label",
    ],
)
@pytest.mark.parametrize("mark", "_/")
def test_folders_named_for_splits_are_splits(pattern, mark):
    train, test, other = pattern.split()
    write([f"x/{train.format(f'red{mark}hat')}/a.jpg", f"x/{test.format(f'blue{mark}cap')}/b.jpg", f"x/{other}/c.jpg"])
    found = read("x")
    assert labels(found) == {"a": "red hat train", "b": "blue cap test"}
    assert "c.jpg" in str(found.findings)


def test_a_train_may_be_a_label_and_a_doubt_names_both_readings():
    write(["x/train/a.jpg", "x/bus/b.jpg", "y/toy_train/a.jpg", "y/test_tube/b.jpg"])
    assert labels(read("x")) == {"a": "- train", "b": "- bus"}
    assert labels(read("y")) == {"a": "toy train", "b": "test tube"}
    write(["x/test/c.jpg", "x/train_station/d.jpg"])
    with pytest.raises(CzslError, match="test, train could be splits, or labels like bus, train_station"):
        read("x")


@pytest.mark.parametrize(
    "place", ["apparel/{}/{}", "v2/apparel/{}_{}", "apparel/{}/{}/images", "{name}/{}/{}", "{name}/{}_{}"]
)
def test_folders_that_only_wrap_are_passed_through_zipped_or_not(place):
    write([f"download/{place.format(*pair, name=name * 2)}/{name}.jpg" for name, pair in PAIRS.items()])
    assert labels(read("download")) == labels(read(zipped("download"), one_label=False)) == TRUTH


def test_a_lone_state_is_no_wrapper_and_a_third_level_is_named_with_its_flag(capsys):
    write(["x/red/hat/front/a.jpg", "x/red/cap/back/b.jpg", "x/red/cap/front/c.jpg"])
    assert labels(read("x")) == {"a": "red hat", "b": "red cap", "c": "red cap"}
    assert "--state-column 'folder 1' --state-column 'folder 3'" in capsys.readouterr().err
    assert labels(read("x", state=["folder 1", "folder 3"]))["b"] == "red back cap"


def test_a_zip_file_with_a_table_is_unpacked_once_and_again_when_it_changes():
    write({"shop/labels.csv": "image,state,object\nphotos/é.jpg,red,hat", "shop/photos/é.jpg": "photo"})
    photo = Path(read(zipped("shop")).photos[0].image)
    stamp = photo.stat().st_mtime_ns
    assert (read("photos.zip").photos[0].image, photo.stat().st_mtime_ns) == (str(photo), stamp)
    write({"shop/labels.csv": "image,state,object\nphotos/é.jpg,tan,hat"})
    assert labels(read(zipped("shop"))) == {"é": "tan hat"}


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        *((name, 1, "outside its folder") for name in ("../a.jpg", "x/../../a.jpg", "..\\a.jpg", "C:/a.jpg")),
        ("red_hat/a.jpg", 2 << 20, "100 times its own size"),
    ],
)
def test_a_zip_file_that_is_not_safe_is_refused_and_leaves_nothing(monkeypatch, name, size, cause):
    monkeypatch.setattr(zips, "SMALL_BYTES", 1 << 20)
    with zipfile.ZipFile("photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, bytes(size))
    with pytest.raises(CzslError, match=cause):
        read("photos.zip")
    assert list(Path().rglob("*.jpg")) == []
    write({"photos.zip": Path("photos.zip").read_bytes()[:-9]})
    with pytest.raises(CzslError, match="cannot be unpacked"):
        read("photos.zip")


def cvat(photos):
    write({f"x/{label}/{name}.jpg": name for name, names in photos.items() for label in names or ["no_label"]})


def test_a_photo_in_two_classes_folders_is_known_by_its_content_and_not_by_its_name():
    write({f"x/{label}/may/{label}_{name}.jpg": name for name, pair in PAIRS.items() for label in pair})
    assert {Path(photo.image).read_text(): f"{photo.state} {photo.object}" for photo in read("x").photos} == TRUTH
    write({f"y/{label}/{number}.jpg": f"{label}{number}{' ' * 300}" for label in ("hat", "cap") for number in (1, 2)})
    assert [photo.object for photo in read("y").photos] == ["cap", "cap", "hat", "hat"]


def roboflow(photos):
    header = ["filename", "Unlabeled", *sorted({label for names in photos.values() for label in names})]
    rows = [
        [f"{name}.jpg", *(str(int(label in (names or ["Unlabeled"]))) for label in header[1:])]
        for name, names in photos.items()
    ]
    write([f"x/{name}.jpg" for name in photos])
    write({"x/_classes.csv": "\n".join(map(", ".join, [header, *rows]))})


def fiftyone(photos):
    classes = sorted({label for names in photos.values() for label in names})
    targets = {name: [classes.index(label) for label in names] or None for name, names in photos.items()}
    write([f"x/data/{name}.jpg" for name in photos])
    write({"x/labels.json": json.dumps({"classes": classes, "labels": targets}, indent=4)})


def listed_tags(photos):
    write([f"x/{name}.jpg" for name in photos])
    write({"x/x.csv": "image,tags\n" + "".join(f'{name}.jpg,"{list(names)}"\n' for name, names in photos.items())})


TOOLS = pytest.mark.parametrize("export", [cvat, roboflow, fiftyone, listed_tags])


@TOOLS
@pytest.mark.parametrize("one_label", [True, False])
def test_classes_that_never_share_a_photo_are_one_attribute(export, one_label):
    export(PAIRS | {"f": [], "g": ["dress"], "h": ["black", "red", "dress"]})
    assert labels(read("x", one_label=one_label)) == TRUTH | {"g": "- dress", "h": "black; red dress"}


@TOOLS
def test_classes_whose_roles_are_in_doubt_are_refused_and_a_flag_settles_them(export):
    export({"a": ["rot", "Hut"], "b": ["blau", "Hut"], "c": ["rot", "Rock"]})
    with pytest.raises(CzslError, match=r"objects could be \(Hut, Rock\) or \(blau, rot\).*--object-column"):
        read("x")
    assert labels(read("x", object="class:Rock")) == {"a": "rot Hut", "b": "blau Hut", "c": "rot Rock"}


@pytest.mark.parametrize("photos", [["red hat", "blue cap"], ["red hat", "red blue", "blue hat"]])
def test_classes_that_part_in_two_ways_or_in_none_are_refused(photos):
    roboflow({f"p{number}": names.split() for number, names in enumerate(photos)})
    with pytest.raises(CzslError, match="more than one way, or in none"):
        read("x")


def test_a_third_attribute_is_named_with_the_flag_that_learns_it(capsys):
    photos = {"a": "red dotted hat", "b": "blue dotted hat", "c": "red striped hat", "d": "red dotted cap"}
    roboflow({name: text.split() for name, text in photos.items()})
    assert len(read("x").attributes) == 2
    assert "--state-column class:dotted --state-column class:blue" in capsys.readouterr().err
    assert labels(read("x", state=["class:red", "class:dotted"])) == photos


@pytest.mark.parametrize("export", [cvat, roboflow, fiftyone])
def test_one_class_for_each_photo_is_one_label_or_is_cut_like_a_folders_name(export):
    export({"a": ["hat"], "b": ["cap"], "c": []})
    assert labels(read("x")) == labels(read("x", one_label=False, state="none")) == {"a": "- hat", "b": "- cap"}
    with pytest.raises(CzslError, match="--state-column none"):
        read("x", one_label=False)
    Path("x").rename("old")
    export({"a": ["red_hat"], "b": ["red_cap"], "c": ["blue_cap"]})
    assert labels(read("x")) == {"a": "red hat", "b": "red cap", "c": "blue cap"}


def test_a_table_of_classes_may_have_a_note_and_a_cell_that_is_neither_0_nor_1_is_named():
    table = "file,red,blue,hat,note\na.jpg,1.0,,TRUE,new\nb.jpg,0,1e0,x,\nc.jpg,1,0,1,"
    write({"x.csv": table})
    assert labels(read("x.csv")) == {"a": "red hat", "b": "blue hat", "c": "red hat"}
    write({"x.csv": table.replace("c.jpg,1", "c.jpg,#N/A")})
    with pytest.raises(CzslError, match="line 4: the class 'red' has '#N/A'"):
        read("x.csv")


def test_roboflows_splits_are_parted_together():
    """The test split alone could be parted in two ways."""
    for folder, names in (("train", "abc"), ("valid", ""), ("test", "de")):
        if names:
            roboflow({name: PAIRS[name] for name in names})
            Path("export").mkdir(exist_ok=True)
            Path("x").rename(f"export/{folder}")
    write({"export/README.roboflow.txt": "About"})
    expected = {name: f"{text} {'train' if name in 'abc' else 'test'}" for name, text in TRUTH.items()}
    assert labels(read("export")) == labels(read(zipped("export"))) == expected


def test_fiftyones_own_format_has_a_column_for_each_field():
    def sample(name, colour, kind):
        fields = {"colour": colour, "category": kind}
        classified = {key: {"_id": {"$oid": name}, "_cls": "Classification", "label": x} for key, x in fields.items()}
        return {"_id": {"$oid": name}, "filepath": f"data/{name}.jpg", "tags": [], "metadata": None} | classified

    write([f"x/data/{name}.jpg" for name in PAIRS])
    samples = [sample(name, *pair) for name, pair in PAIRS.items()]
    write({"x/samples.json": json.dumps({"samples": samples}), "x/metadata.json": '{"name": "shop"}'})
    assert labels(read("x")) == TRUTH
