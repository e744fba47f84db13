"""Label tables as people save them, and folders as people name them."""

import io
import unicodedata

import openpyxl
import pytest
from reading import rows_of

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK
from pipeline.core.settings.data import Columns
from pipeline.data import listing
from pipeline.data.reading import cells
from pipeline.data.reading.layouts import read_layout

ROWS = [
    ("images/a.jpg", "Navy Blue", "café", "train"),
    ("images/b.jpg", "None", "007", "val"),
    ("images/c.jpg", "null", "NA", "test"),
    ("images/d.jpg", "Navy Blue", "café", "train"),
    ("images/e.jpg", "Navy Blue", "café", "test"),
]
CLEAN = "image,state,object,split\n" + "".join(f"{','.join(row)}\n" for row in ROWS)
BODY = CLEAN.partition("\n")[2]


def workbook(rows, first_sheet=None):
    book = openpyxl.Workbook()
    sheet = book.active
    if first_sheet:
        sheet.append([first_sheet])
        sheet = book.create_sheet()
    for row in rows:
        sheet.append([7 if cell == "007" else cell for cell in row])
    for cell in sheet["C"]:
        cell.number_format = "000"
    book.save(content := io.BytesIO())
    return content.getvalue()


SHEET = [line.split(",") for line in CLEAN.splitlines()]
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "a sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in row) for row in SHEET),
    "a BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 LE without a BOM": CLEAN.encode("utf-16-le"),
    "UTF-16 BE without a BOM": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "a title": "Spring catalogue; by colour, type\n\n" + CLEAN,
    "empty rows": "\n,,,\n" + CLEAN.replace("val\n", "val\n\n , , ,\n") + ",,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "a repeated header": CLEAN.replace("val\n", "val\nImage,State,Object,Split\n"),
    "spaces": CLEAN.replace(",", " , ").replace("Navy Blue", "Navy\u00a0 Blue"),
    "header case": "IMAGE,State,oBject,SPLIT\n" + BODY,
    "label case": CLEAN.replace("Navy Blue,café", "NAVY BLUE,CAFÉ", 1),
    "split names": CLEAN.replace("train", "Training").replace("val", "VALIDATION").replace("test", "Test"),
    "backslashes": CLEAN.replace("images/", ".\\images\\"),
    "path case": CLEAN.replace("images/", "Images/").replace(".jpg", ".JPG"),
    "bare file names": CLEAN.replace("images/", ""),
    "attr and obj": "file,attr,obj,set\n" + BODY,
    "attribute and category": "path,attribute,category,set\n" + BODY,
    "colour": "File name,Colour,Article_Type,Split\n" + BODY,
    "other columns": "".join(f"{n},{line},x\n" for n, line in enumerate(CLEAN.splitlines())),
    "xlsx": workbook(SHEET),
    "xlsx with a title": workbook([["Catalogue"], [], *SHEET, []]),
    "xlsx on a second sheet": workbook(SHEET, first_sheet="Read me"),
}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "images").mkdir()
    for row in ROWS:
        (tmp_path / row[0]).touch()

    def read(content, **columns):
        (tmp_path / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_layout(tmp_path / "labels.csv", Columns(**columns), tmp_path / "unused")

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_reads_as_the_clean_one(read, tmp_path, form):
    assert rows_of(read(FORMS[form]), tmp_path) == ROWS


def test_a_folder_with_one_table_is_read_as_that_table(read, tmp_path):
    read(CLEAN)
    assert rows_of(read_layout(tmp_path, Columns(), tmp_path), tmp_path) == ROWS


def test_a_row_keeps_the_label_that_it_has_and_rows_without_any_or_without_an_image_are_listed(read):
    found = read(CLEAN + "images/x.jpg,,shirt,train\nimages/y.jpg,red\n,red,shirt,train\nimages/z.jpg, ,,val\n")
    assert [photo.labels for photo in found.photos[len(ROWS) :]] == [(BLANK, "shirt"), ("red", BLANK)]
    assert [finding.items for finding in found.findings] == [
        ["line 10: images/z.jpg"],
        ["line 9"],
        ["state (1 photo)", "object (1 photo)"],
    ]


SAVED = 'image,state,object,group,rechecked,czsl_corrections\n"images/a.jpg","\'=é",hat,,yes,1\nimages/b.jpg,,,,no,1\n'


@pytest.mark.parametrize(
    "content",
    [
        SAVED.encode("utf-8-sig"),
        SAVED.replace(",", ";").encode("cp1252"),
        SAVED.replace(",1\n", ",1.0\n").encode(),
        ("Round 2\n" + SAVED[:51].upper() + SAVED[51:]).encode(),
        workbook(line.replace('"', "").split(",") for line in SAVED.splitlines()),
    ],
    ids=range(5),
)
def test_the_review_pages_table_still_corrects_after_a_spreadsheet_has_saved_it(read, tmp_path, content):
    read(CLEAN)
    (tmp_path / "saved").write_bytes(content)
    found = read_layout(tmp_path / "labels.csv", Columns(), tmp_path, [tmp_path / "saved"])
    assert rows_of(found, tmp_path) == [("images/a.jpg", "=é", "hat", "train"), *ROWS[2:]]
    assert found.checked == {str(tmp_path / "images/a.jpg")}


def findings(found):
    return {finding.title.split(",")[0]: finding.items for finding in found.findings}


@pytest.mark.parametrize("cell", ["Red/white", "red & blue", "red and white"])
def test_a_cell_that_lists_several_labels_is_named_and_a_label_with_a_slash_is_not(read, cell):
    rows = ["red,hat/beanie", "blue,hat", "white,salt and pepper", f'"{cell}",hat']
    found = read("image,state,object\n" + "".join(f"images/a.jpg,{row}\n" for row in rows))
    assert findings(found) == {"Cells learnt as one new label": [f"state '{cell}' (1 photo)"]}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        *(("image", f'"a.jpg{mark}b.JPG{mark}"') for mark in (";", ", ", "|", " ", "\n", " ; ")),
        ("Image 1,Image 2,Image 3", "a.jpg,,b.jpg"),
        ("photo,photo2", "a.jpg,b.jpg"),
        ("img_1,img_2", "a.jpg;a.jpg,b.jpg"),
    ],
)
def test_a_rows_photos_are_one_product(read, tmp_path, header, cells):
    found = read(f"state,object,{header}\nred,hat,{cells}\nblue,hat,c.jpg\n")
    states = [(image, state) for image, state, *_ in rows_of(found, tmp_path)]
    assert states == [("images/a.jpg", "red"), ("images/b.jpg", "red"), ("images/c.jpg", "blue")]
    assert found.photos[0].group == found.photos[1].group != found.photos[2].group


@pytest.mark.parametrize("name", ["SKU", "product_id", "Handle", "Parent SKU"])
def test_a_column_of_products_is_suggested_and_once_named_lends_its_labels_to_its_other_rows(read, name):
    table = f"{name},image,state,object\np,a.jpg,red,hat\np,b.jpg,,\nq,c.jpg,red,cap\nq,d.jpg,blue,\nq,e.jpg,,\n"
    assert f"--group-column '{name}'" in findings(read(table))["Columns that seem to name products"][0]
    found = read(table, group=name)
    assert [photo.labels for photo in found.photos[1:]] == [
        ("red", "hat"),
        ("red", "cap"),
        ("blue", "cap"),
        (BLANK, "cap"),
    ]
    for other in (found, read(table, group="none"), read(table.partition("p,b")[0] + "q,c.jpg,red,cap")):
        assert "Columns that seem to name products" not in findings(other)


def test_flags_settle_a_doubt(read):
    table = "file,colour,material,Art,set\nimages/a.jpg,red,wool,hat,summer\n"
    with pytest.raises(CzslError, match=r"'colour' or 'material'.*--state-column colour --state-column material"):
        read(table, object="art")
    (photo,) = read(table, state="Material", object="art", split="none").photos
    assert (*photo.labels, photo.split) == ("wool", "hat", "")


@pytest.mark.parametrize(
    ("content", "columns", "cause"),
    [
        ("", {}, "is empty"),
        ("image,state,object\n", {}, "no labelled image"),
        (BODY, {}, "--image-column"),
        ("image,shade,object\n", {}, r"no state column.*'shade'.*--state-column"),
        (CLEAN, {"state": "stat"}, r"no column 'stat'.*Did you mean 'state'"),
        (CLEAN, {"split": "fold"}, "no column 'fold'"),
        (CLEAN, {"state": "object", "object": "object"}, "two roles"),
        ("image,type\n", {"state": "type", "object": "Type"}, "two roles, by --state-column and by --object-column"),
        (CLEAN, {"state": ["state", "shade"]}, "no column 'shade' for --state-column"),
        (CLEAN, {"state": "none", "object": "none"}, "nothing to learn"),
        (CLEAN, {"group": "sku"}, "no column 'sku' for --group-column"),
        ("image,state,state,object\n", {}, "Rename all but one"),
        (CLEAN + "images/a.jpg,red,hat,holdout\n", {}, r"line 7: 'holdout' is no split"),
        (CLEAN + "images/a.jpg,red, dark,hat,train\n", {}, "line 7: 5 cells"),
        ("id,state,object\na,red,hat\nid,state,object,note\nb,red,cap\n", {}, "line 3: 4 cells"),
        (CLEAN.replace("None", '"None'), {}, "line 3.*quote"),
        (workbook(SHEET)[:900], {}, "not a whole .xlsx"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), {}, "old .xls"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81" * 9, {}, "not a text table"),
        (CLEAN + f"images/a.jpg,{'x' * 201},hat,train\n", {}, "limit of 200 characters"),
    ],
    ids=range(20),
)
def test_a_bad_table_is_named_with_its_cause(read, content, columns, cause):
    with pytest.raises(CzslError, match=rf"labels\.csv.*{cause}"):
        read(content, **columns)


@pytest.mark.parametrize(
    ("module", "limit"), [(listing, "MAX_ROWS"), (listing, "MAX_PRIMITIVES"), (cells, "MAX_TABLE_BYTES")]
)
def test_a_table_past_a_limit_is_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(CzslError, match="limit"):
        read(CLEAN)


def read_tree(root, *files):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    return read_layout(root, Columns(), root)


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["red_hat", "navy blue_casual shoes"], [("navy blue", "casual shoes", ""), ("red", "hat", "")]),
        (["red hat", "navy_blue t_shirt"], [("navy_blue", "t_shirt", ""), ("red", "hat", "")]),
        (["red_hat", "blue cap"], [("blue", "cap", ""), ("red", "hat", "")]),
        (["navy blue/t_shirt", "red/hat/batch 1"], [("navy blue", "t_shirt", ""), ("red", "hat", "")]),
        (["images/red_hat"], [("red", "hat", "")]),
        (["Train/red_hat", "validation/red_cap"], [("red", "hat", "train"), ("red", "cap", "val")]),
    ],
)
def test_folder_names_give_the_labels(tmp_path, folders, labels):
    litter = [f"{folders[0]}/{name}" for name in (".DS_Store", "._x.JPG", "Thumbs.db", "notes.txt")]
    found = read_tree(tmp_path, *(f"{folder}/x.JPG" for folder in folders), *litter, "__MACOSX/a_b/x.jpg", "stray.png")
    assert [(*photo.labels, photo.split) for photo in found.photos] == labels
    assert [finding.items for finding in found.findings] == [["stray.png"]]


@pytest.mark.parametrize("name", ["navy blue shoes", "hat", "a_b_c", "_hat"])
def test_an_unclear_folder_name_is_not_guessed(tmp_path, name):
    with pytest.raises(CzslError, match=f"'{name}'.*one underscore"):
        read_tree(tmp_path, "red hat/x.jpg", f"{name}/x.jpg")


def test_a_link_to_a_folder_above_is_not_followed_for_ever(tmp_path):
    (tmp_path / "red_hat").mkdir()
    (tmp_path / "red_hat/up").symlink_to(tmp_path)
    assert len(read_tree(tmp_path, "red_hat/x.jpg").photos) == 1
