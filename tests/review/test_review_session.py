"""Sheets, products, names and filters in the labelling app. What it shows is what `fit` then reads."""

import contextlib
import random
from pathlib import Path

import numpy as np
import pytest
from labelling_app import FILE, OUT, decide, labels_in, names_in, opened, rows_in, save_outside
from reading import labels, read, write

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK, Attribute, Schema
from pipeline.core.settings.data import Columns
from pipeline.labelling.tagging import Tagging
from pipeline.review.filters import Filters, matching
from pipeline.review.finished import finished_table

SHEET = """sku,image,colour,pattern,category
A-1,photos/a.jpg,red,plain,hat
A-1,photos/b.jpg,red,plain,hat
A-1,photos/chart.jpg,red,plain,hat
B-2,photos/c.jpg,navy,,cap
B-2,photos/chart.jpg,navy,,cap
C-3,photos/d.jpg,,,
"""
COLUMNS = {"state": ["colour", "pattern"], "group": "sku"}


@pytest.fixture(autouse=True)
def _shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write([f"photos/{name}.jpg" for name in ("a", "b", "c", "d", "e", "chart")])
    write({"sheet.csv": SHEET})


def with_sheet(**start):
    return opened("photos", sheets=["sheet.csv"], columns=Columns(**COLUMNS), **start)


def as_fit_reads():
    listing = read("sheet.csv", "labels.csv", **COLUMNS)
    listing.photos = [photo for photo in listing.photos if "chart" not in photo.image]
    return labels(listing)


def rename(session, attribute, label, name):
    return session.edit(lambda editor: editor.rename(attribute, label, name, session.file.table.entries()))


def test_a_decision_labels_every_photo_of_its_product_but_no_shared_chart_and_leaves_the_sheet_alone():
    session = with_sheet()
    assert labels_in(session) == {"A-1": "red plain hat", "B-2": "navy ? cap"}
    assert session.labels.statuses.tolist() == [1, 0, 0, 0]
    decide(session, "A-1", ["navy", "", ""])
    decide(session, "C-3", ["red; navy", BLANK, "cap"])
    assert [(row["image"], row["group"], row["state:colour"], row["object:category"]) for row in rows_in()] == [
        ("", "", "red", ""),
        ("photos/a.jpg", "A-1", "navy", ""),
        ("photos/b.jpg", "A-1", "navy", ""),
        ("photos/d.jpg", "C-3", "navy; red", "cap"),
    ]
    assert as_fit_reads() == {"a": "navy plain hat", "b": "navy plain hat", "c": "navy - cap", "d": "navy; red - cap"}
    assert [attribute.several for attribute in session.labels.schema.attributes] == [True, False, False]
    assert read("labels.csv").attributes == ["colour", "pattern", "category"]
    assert labels_in(opened()) == {"A-1": "navy ? ?", "C-3": "navy; red - cap"}
    assert Path("sheet.csv").read_text() == SHEET


def test_a_sheet_is_read_under_the_columns_of_the_model_or_of_the_label_file():
    model = Schema([Attribute(name, []) for name in ("Colour", "Pattern", "Category")], "image", "sku")
    session = opened(sheets=["sheet.csv"], model=model)
    assert labels_in(session) == {"A-1": "red plain hat", "B-2": "navy ? cap"}
    decide(session, "C-3", ["red", "", ""])
    again = opened(sheets=["sheet.csv"], columns=Columns(group="sku"))
    assert labels_in(again) == {"A-1": "red plain hat", "B-2": "navy ? cap", "C-3": "red ? ?"}


def test_one_edited_row_of_a_product_is_what_the_app_shows():
    decide(session := with_sheet(), "A-1", ["navy", "", ""])
    save_outside(FILE.read_bytes().replace(b"b.jpg,navy", b"b.jpg,tan"))
    assert labels_in(session)["A-1"] == "tan plain hat"


@pytest.mark.parametrize("header", ["sku,image", "sku,image,colour,category", "title,image", "id,image,a,b"])
def test_a_sheet_without_labels_gives_its_products(header):
    write({"sheet.csv": f"{header}\n7,a.jpg\n7,b.jpg\n8,c.jpg\n"})
    columns = Columns(group="sku" if "sku" in header else None)
    session = opened("photos", sheets=["sheet.csv"], columns=columns, states=["red"], objects=["hat"])
    assert (labels_in(session), names_in(session)) == ({}, [["red"], ["hat"]])
    assert len(session.catalogue.products[0].photos) == (2 if "sku" in header else 1)
    found = matching(Filters(search="8"), session.catalogue, session.labels, None)
    assert len(found) == ("title" not in header)
    decide(session, session.catalogue.products[0].name, ["red", "hat"])
    assert labels(read("labels.csv"))["a"] == "red hat"


def test_leaving_out_one_copy_of_a_photo_keeps_the_other():
    write({"photos/b.jpg": "photos/a.jpg", "sheet.csv": "image,state,object\na.jpg,red,hat\nb.jpg,red,hat\n"})
    decide(opened("photos", sheets=["sheet.csv"]), "b.jpg", OUT)
    assert labels_in(opened("photos", sheets=["sheet.csv"])) == {"a.jpg": "red hat", "b.jpg": "- -"}
    assert labels(read("sheet.csv", "labels.csv")) == {"a": "red hat"}


def test_every_name_stays_a_label_for_fit_too_until_it_is_removed():
    session = with_sheet(states=["teal", "pink"], objects=["bag"])
    session.edit(lambda editor: editor.add_names([(1, "  dotted ")]))
    decide(session, "C-3", ["teal", "plain", "hat"])
    decide(session, "C-3", ["red", "", ""])
    with pytest.raises(CzslError, match="'red' is on 2 cards"):
        session.edit(lambda editor: editor.remove(0, "red"))
    session.edit(lambda editor: editor.remove(0, "pink"))
    alone = [["red", "teal"], ["dotted", "plain"], ["bag", "hat"]]
    assert names_in(opened("photos")) == alone
    assert [attribute.labels for attribute in read("labels.csv").table(Path()).schema.attributes] == alone
    assert names_in(with_sheet(states=["teal", "pink"]))[0] == ["navy", "red", "teal"]


def test_renaming_and_merging_reach_the_sheets_labels_the_flags_and_the_saved_model():
    model = Schema([Attribute("colour", ["navy", "teal"]), Attribute("category", ["hat"])])
    session = with_sheet(model=model)
    decide(session, "C-3", ["navy; teal", "plain", "hat"])
    assert rename(session, 0, "navy", "blue") == "rename “navy” to “blue”"
    assert rename(session, 0, "blue", "TEAL") == "merge “blue” into “teal”"
    rename(session, 0, "red", "Red")
    expected = {"A-1": "Red plain hat", "B-2": "teal ? cap", "C-3": "teal plain hat"}
    again = with_sheet(model=model, states=["navy"])
    assert (labels_in(again), names_in(again)[0]) == (expected, ["Red", "teal"])
    assert as_fit_reads() == {"a": "Red plain hat", "b": "Red plain hat", "c": "teal - cap", "d": "teal plain hat"}
    assert again.labels.columns[0].new_names == {"navy": "teal", "blue": "teal", "red": "Red"}


@pytest.mark.parametrize("name", ["", " ", "a;b", "(blank)", "(Left out)", "#N/A", "x" * 201, "a\0"])
def test_a_name_that_a_table_would_misread_is_refused(name):
    with pytest.raises(CzslError, match="Type another"):
        with_sheet().edit(lambda editor: editor.add_names([(0, name)]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits_fit_and_a_restart_agree_with_the_app_and_undo_retraces_every_step(seed):
    generator, session, colours = random.Random(seed), with_sheet(), ["red", "navy", "=tan", "'-5", 'a, "b"']
    photos_of = {"A-1": "ab", "B-2": "c", "C-3": "d", "e.jpg": "e"}
    past = [(labels_in(session), names_in(session))]
    for _ in range(25):
        colour, product, revision = generator.choice(colours), generator.choice(list(photos_of)), session.revision
        cells = generator.choice([None, [BLANK] * 3, [colour, "", ""], [colour, "plain", "cap"]])
        with contextlib.suppress(CzslError):
            if generator.random() < 0.3:
                rename(session, 0, generator.choice(names_in(session)[0]), colour)
            else:
                decide(session, product, cells, names=[(0, colour)])
        if session.revision != revision:
            past.append((labels_in(session), names_in(session)))
        shown = {photo: text.replace("?", "-") for name, text in past[-1][0].items() for photo in photos_of[name]}
        if FILE.exists():
            assert as_fit_reads() == {photo: text for photo, text in shown.items() if text != "- - -"}
    session = with_sheet()
    assert len(past) > 15
    for expected in reversed(past[1:]):
        assert (labels_in(session), names_in(session)) == expected
        assert session.turn_step(redo=False)[2] == 0
    assert (labels_in(session), names_in(session), rows_in()) == (*past[0], [])


@pytest.fixture
def tagged():
    """A-1 is labelled by the sheet, B-2 lacks its pattern, C-3 has a colour of the user's, and e.jpg has nothing."""
    session = with_sheet()
    decide(session, "C-3", ["red", "", ""])
    colours, categories = [[0, 1], [1, 0], [0.9, 0.1], [0.6, 0.4]], [[0, 1], [1, 0], [0.25, 0.75], [0.7, 0.3]]
    given = [[[0, 1], [1, 0], [0, 1], [0, 0]], [[1], [0], [0], [0]], [[0, 1], [1, 0], [0, 0], [0, 0]]]
    shares, marks = list(map(np.array, (colours, [[1.0]] * 4, categories))), [np.array(x, bool) for x in given]
    chosen = [own == own.max(axis=1, keepdims=True) for own in shares]
    scores = np.stack([own.max(axis=1) for own in shares], axis=1)
    return session, Tagging(session.labels.schema, np.ones(4, bool), marks, shares, chosen, scores, scores, None)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"search": "b-2"}, [1]),
        ({"search": "CHART a.j"}, [0]),
        ({"status": "to do"}, [1, 2, 3]),
        ({"status": "decided"}, [2]),
        ({"labels": {"colour": "navy"}}, [1, 3]),
        ({"labels": {"colour": "red", "category": "hat"}, "status": "to do"}, [2]),
        ({"doubt": "doubtful"}, [3]),
        ({"doubt": "sure"}, [1]),
        ({"order": "doubtful"}, [3, 2, 1, 0]),
        ({"order": "sure"}, [1, 2, 3, 0]),
        ({"order": "latest", "labels": {"colour": "red"}}, [2, 0]),
    ],
)
def test_filters_count_a_label_where_there_is_one_and_the_tag_elsewhere(tagged, filters, expected):
    session, tagging = tagged
    assert matching(Filters(**filters), session.catalogue, session.labels, tagging).tolist() == expected


def test_the_finished_table_says_where_each_label_comes_from(tagged):
    session, tagging = tagged
    decide(session, "e.jpg", [BLANK] * 3)
    table = finished_table(session.catalogue, session.labels, tagging).replace(f"{Path.cwd()}/photos/", "")
    assert table.splitlines() == [
        "sku,image," + ",".join(f"{x},{x}_source,{x}_score" for x in ("colour", "pattern", "category")),
        "A-1,a.jpg; b.jpg; chart.jpg,red,sheet,,plain,sheet,,hat,sheet,",
        "B-2,c.jpg; chart.jpg,navy,sheet,,plain,model,1.000,cap,sheet,",
        "C-3,d.jpg,red,person,,plain,model,1.000,hat,model,0.750",
        ",e.jpg,,left out,,,left out,,,left out,",
    ]


@pytest.mark.parametrize(
    ("paths", "start", "cause"),
    [
        (["photos"], {}, "no labels to start from"),
        ([], {"states": ["red"]}, "no photos to label"),
        (["fotos"], {"states": ["red"]}, "fotos does not exist"),
        (["sheet.csv"], {}, "Give it with --sheet"),
    ],
)
def test_a_start_that_cannot_work_says_why_and_writes_no_label_file(paths, start, cause):
    with pytest.raises(CzslError, match=cause):
        opened(*paths, **start)
    assert not FILE.exists()
