"""Other tools' layouts, and which of a folder's tables are read."""

import json

import pytest
from reading import rows_of

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK
from pipeline.core.settings.data import Columns
from pipeline.data.reading.layouts import read_layout

RECORDS = [
    {"file_name": "batch_1/a.jpg", "state": "red", "object": "hat"},
    {"file_name": "batch_2/b.jpg", "state": "écru", "object": 7},
]
PICTURES = dict.fromkeys(["batch_1/a.jpg", "batch_2/b.jpg"], "")
ROWS = [("batch_1/a.jpg", "red", "hat", ""), ("batch_2/b.jpg", "écru", "7", "")]


def as_csv(records):
    return "\n".join(",".join(map(str, row)) for row in [records[0], *(record.values() for record in records)])


def as_lines(records):
    return "".join(f"{json.dumps(record)}\r\n\n" for record in records)


@pytest.fixture
def read(tmp_path):
    """A function that writes files and reads them. It returns the rows, and the findings as one text."""

    def read(files, path="", one_label=False, **columns):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        found = read_layout(tmp_path / path, Columns(**columns), tmp_path, one_label=one_label)
        return rows_of(found, tmp_path), str(found.findings)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", as_csv(RECORDS)),
        ("metadata.jsonl", as_lines(RECORDS)),
        ("metadata.jsonl", as_lines(RECORDS).encode("utf-16")),
        ("labels.json", json.dumps(RECORDS, indent=2).encode("utf-8-sig")),
        ("labels.jsonl", json.dumps(RECORDS)),
        ("Labels.TSV", as_csv(RECORDS).replace(",", "\t").replace("file_name", "Bild")),
    ],
)
def test_a_folder_that_holds_a_label_table_is_read_by_it_and_says_what_that_leaves_out(read, name, content):
    clutter = {"batch_2/c.jpg": "", "batch_2/d.NEF": "", "prices.csv": "sku,price\n1,2", "info.json": "{}"}
    rows, findings = read(PICTURES | clutter | {name: content})
    assert rows == ROWS
    assert all(name in findings for name in ("batch_2/c.jpg", "batch_2/d.NEF", "prices.csv"))
    assert "a.jpg" not in findings


@pytest.mark.parametrize("top", ["", "data/"])
@pytest.mark.parametrize(
    ("folder", "split"),
    [("test", "test"), ("Testing", "test"), ("eval", "test"), ("evaluation", "test"), ("dev", "val")],
)
def test_hugging_faces_split_folders_give_the_splits(read, top, folder, split):
    splits = {"training": "train", folder: split}
    files = {f"{top}{place}/{name}": "" for place in splits for name in PICTURES}
    tables = {f"{top}training/metadata.csv": as_csv(RECORDS), f"{top}{folder}/metadata.jsonl": as_lines(RECORDS)}
    expected = [(f"{top}{place}/{image}", *pair, splits[place]) for place in splits for image, *pair, _ in ROWS]
    assert sorted(read(files | tables)[0]) == sorted(expected)
    assert {split for *_, split in read({}, split="none")[0]} == {""}


def test_one_metadata_table_over_split_folders_gives_the_splits_too(read):
    table = "file_name,state,object\ntrain/a.jpg,red,hat\ntest/a.jpg,blue,cap"
    rows, _ = read({"train/a.jpg": "", "test/a.jpg": "", "metadata.csv": table})
    assert rows == [("train/a.jpg", "red", "hat", "train"), ("test/a.jpg", "blue", "cap", "test")]


@pytest.mark.parametrize("header", ["id,state,object", "Image_ID,state,object", "id,label"])
def test_kaggles_folder_is_read_by_its_labelled_table(read, header):
    labels = ",red,hat" if "state" in header else ",hat"
    files = {"train_images/1.jpg": "", "test_images/1.jpg": "", "test.csv": header.split(",")[0] + "\n1"}
    rows, _ = read(
        files | dict.fromkeys(["train.csv", "sample_submission.csv"], f"{header}\n1{labels}"), one_label=True
    )
    assert rows == [("train_images/1.jpg", "red" if "state" in header else BLANK, "hat", "")]


def test_a_column_of_file_names_outranks_a_column_of_ids(read):
    rows, _ = read({"1.jpg": "", "2.jpg": "", "x.csv": "id,Bild,state,object\n1,2.jpg,red,hat"}, "x.csv")
    assert rows == [("2.jpg", "red", "hat", "")]


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("tags.csv", "image,rank,state,object,score,seen\nred_hat/a.jpg,1,blue,cap,0.5,True"),
        ("credits.csv", "file,author\nred_hat/a.jpg,someone"),
        ("stock.csv", "id,colour,category\n1,blue,cap"),
        ("metadata.csv", "shop,year\nours,2020"),
        ("old.xls", b"\xd0\xcf\x11\xe0"),
    ],
)
def test_a_table_that_labels_no_picture_leaves_the_folders_names_in_force_and_is_named(read, name, table):
    rows, findings = read({"red_hat/a.jpg": "", name: table}, one_label=True)
    assert rows == [("red_hat/a.jpg", "red", "hat", "")]
    assert name in findings


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"metadata.csv": "file_name,text\nbatch_1/a.jpg,a hat"}, "metadata.csv: no state or object column"),
        ({"labels.csv": "file,Farbe,Art\nbatch_1/a.jpg,rot,Hut"}, "labels.csv: no state or object column"),
        ({"metadata.parquet": b"PAR1\x15\x04"}, "Parquet.*Save it as CSV"),
        (dict.fromkeys(["a.csv", "b.csv"], as_csv(RECORDS)), "several tables of labels: a.csv, b.csv"),
        ({"metadata.jsonl": as_lines(RECORDS) + '{"file_name": '}, "metadata.jsonl, line 5: this is not JSON"),
        ({"x.json": '[{"image": "a.jpg"}, 7]'}, "item 2 is no record"),
        ({"x.json": "[" * 10**5}, "not JSON"),
        ({"x.json": '[{"data": {}, "annotations": [7]}]'}, "not as Label Studio writes"),
    ],
    ids=range(8),
)
def test_a_table_that_cannot_be_read_never_gives_way_to_numbered_folders(read, tables, cause):
    with pytest.raises(CzslError, match=cause):
        read(PICTURES | tables)


def annotation(colours, kind, **flags):
    controls = {"colour": colours, "type": [kind]}
    result = [{"from_name": name, "value": {"choices": choices}} for name, choices in controls.items() if choices]
    return {"id": 1, "was_cancelled": False, "result": [*result, {"from_name": "box", "value": {"x": 1}}]} | flags


TASKS = [
    [annotation(["red"], "hat")],
    [annotation(["white", "red"], "hat")],
    [annotation(["red"], "cap", was_cancelled=True), annotation(["blue"], "hat"), annotation([], "hat")],
    [annotation(["red"], "cap"), annotation(["blue"], "cap")],
    [annotation(["red"], "cap"), annotation(["blue"], "hat", ground_truth=True)],
    [],
]
STUDIO_JSON = [
    {"id": 9 - n, "data": {"image": f"/data/upload/1/42d46c4c-{n}.jpg"}, "annotations": x, "predictions": [TASKS[0][0]]}
    for n, x in enumerate(TASKS)
]
STUDIO_CSV = """annotation_id,annotator,colour,created_at,id,image,lead_time,type,updated_at
1,1,red,,9,/data/upload/1/42d46c4c-0.jpg,3.1,hat,
2,1,"{""choices"": [""red"", ""white""]}",,8,/data/upload/1/42d46c4c-1.jpg,3.1,hat,
3,1,blue,,7,/data/upload/1/42d46c4c-2.jpg,3.1,hat,
4,2,,,7,/data/upload/1/42d46c4c-2.jpg,3.1,hat,
5,1,red,,6,/data/upload/1/42d46c4c-3.jpg,3.1,cap,
6,2,blue,,6,/data/upload/1/42d46c4c-3.jpg,3.1,cap,
7,1,blue,,5,/data/local-files/?d=shop/photos/4.jpg,3.1,hat,
,,,,4,/data/upload/1/42d46c4c-5.jpg,,,
"""


@pytest.mark.parametrize("table", [{"project-1.json": json.dumps(STUDIO_JSON)}, {"project-1.csv": STUDIO_CSV}])
def test_label_studios_exports_give_what_the_annotations_agree_on(read, table):
    rows, findings = read({f"photos/{number}.jpg": "" for number in range(10)} | table)
    labels = [("red", "hat"), ("red; white", "hat"), ("blue", "hat"), (BLANK, "cap"), ("blue", "hat")]
    assert rows == [(f"photos/{number}.jpg", *pair, "") for number, pair in enumerate(labels)]
    assert all(text in findings for text in ("3.jpg: blue or red", ": photos/5.jpg"))


def test_label_studios_own_columns_are_never_the_one_label(read):
    table = "annotation_id,annotator,choice,created_at,id,image,lead_time\n1,1,hat,,9,/data/upload/1/42d46c4c-0.jpg,3"
    assert read({"0.jpg": "", "x.csv": table}, "x.csv", one_label=True)[0] == [("0.jpg", BLANK, "hat", "")]


def test_corrections_follow_their_photos_to_another_folder(read, tmp_path):
    read({f"shop/{name}": "" for name in PICTURES} | {"shop/labels.csv": as_csv(RECORDS)}, "shop")
    saved = "image,state,object,group,rechecked,czsl_corrections\n/gone/shop/batch_1/a.jpg,blue,hat,,no,1"
    (tmp_path / "corrections.csv").write_text(saved)
    found = read_layout(tmp_path / "shop/labels.csv", Columns(), tmp_path, [tmp_path / "corrections.csv"])
    assert [photo.labels for photo in found.photos] == [("blue", "hat"), ("écru", "7")]
