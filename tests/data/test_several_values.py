"""Reading cells with several values, naming the attributes, and attributes that an object never has."""

import json
from pathlib import Path

import pytest
from reading import labels, read, write

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK, Attribute
from pipeline.core.settings.data import Columns
from pipeline.data.absences import objects_without
from pipeline.data.photo_table import Photo
from pipeline.data.reading.columns import with_attributes


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write([f"{number}.jpg" for number in range(9)])


def table(header, *rows, name="labels.csv"):
    lines = [",".join(f'"{cell}"' for cell in [f"{number}.jpg", *row]) for number, row in enumerate(rows)]
    write({name: "\n".join([f"image,{header}", *lines])})
    return name


def colours_of(*cells):
    listing = read(table("colour,type", *([cell, "hat/beanie"] for cell in cells)))
    return [photo.state for photo in listing.photos], listing.table(Path()).schema


@pytest.mark.parametrize(
    "cell",
    ["black; white", "White;black;", " black ;white; BLACK", "['white', 'black']", "white, black", "white|black"],
)
def test_a_cell_with_two_values_reads_the_same_however_it_is_written(cell):
    cells, schema = colours_of("black", "black", "white", "white", "red/blue", cell)
    assert cells[-1] == "black; white"
    assert schema.attributes == [
        Attribute("colour", ["black", "red/blue", "white"], several=True),
        Attribute("type", ["hat/beanie"]),
    ]
    assert schema.states[0].values_in("White,black") == ["black", "White"]


@pytest.mark.parametrize(
    "cells",
    [
        ["black", "white", "black/white", "black and white"],
        ["red", "Tops", "Shirts, Tops & Blouses", "Coats, Jackets & Vests"],
        ["Men|Shoes", "Men|Coats", "Women|Shoes", "Women|Coats"],
        ["1", "5", "1,5"],
    ],
)
def test_other_marks_in_a_label_leave_it_whole(cells):
    assert colours_of(*cells) == (cells, colours_of(*cells)[1])
    assert not colours_of(*cells)[1].with_several


@pytest.mark.parametrize("kind", ["csv", "commas", "json"])
def test_a_lone_column_of_tags_is_a_state_without_an_object_and_later_tables_correct_it(kind):
    tags = [["bag", "dress"], ["dress", "hat"], ["bag", "hat"], ["dress"], ["bag", "dress", "hat"]]
    write({"labels.json": json.dumps([{"image": f"{n}.jpg", "tags": own} for n, own in enumerate(tags)])})
    first = (
        "labels.json" if kind == "json" else table("tags", *([(";" if kind == "csv" else ",").join(x)] for x in tags))
    )
    listing = read(first, table("tags", ["scarf; bag"], ["Hat"], name="later.csv"))
    assert list(labels(listing).values()) == ["bag; scarf -", "hat -", "bag; hat -", "dress -", "bag; dress; hat -"]
    attributes = listing.table(Path()).schema.attributes
    assert attributes == [Attribute("tags", ["bag", "dress", "hat", "scarf"], True), Attribute("object", [BLANK])]


def test_several_objects_in_a_cell_are_one_label_and_are_reported():
    listing = read(table("colour,type", ["red", "hat; scarf"], ["blue", "hat"]))
    assert listing.table(Path()).schema.object == Attribute("type", ["hat", "hat; scarf"])
    assert ["type 'hat; scarf' (1 photo)"] in [finding.items for finding in listing.findings]


def test_every_view_has_all_its_labels_and_a_product_keeps_one_drawn_value():
    listing = read(
        table("colour,fit,type,sku", *[["red; blue; tan", "slim", "hat", "p"]] * 6),
        state=["colour", "fit"],
        group="sku",
    )
    listing.names = {1: ["loose", "SLIM"], 2: ["cap"]}
    whole = listing.table(Path())
    assert [view.states for view in whole.views] == [["blue", "red", "tan"], ["loose", "slim"]]
    assert [view.objects for view in whole.views] == [["cap", "hat"]] * 2
    assert len({row.state for row in whole.views[0].rows}) == 1
    assert listing.table(Path(), as_sets=False).views[0].states == ["blue; red; tan"]


@pytest.mark.parametrize(
    ("names", "object_", "expected"),
    [
        ("Category, colour,Fit", None, Columns(state=["colour", "Fit"], object="Category")),
        (["colour", "fit"], None, Columns(state=["colour", "fit"], object="none")),
        ('"size, EU",garment', "Garment", Columns(state="size, EU", object="Garment")),
        ("type", None, Columns(state="none", object="type")),
    ],
)
def test_attributes_name_the_columns_and_the_object_is_optional(names, object_, expected):
    assert with_attributes(Columns(object=object_), names) == expected


@pytest.mark.parametrize(("names", "state"), [("", None), ("fit", "colour")])
def test_attributes_that_are_empty_or_beside_a_state_column_are_refused(names, state):
    with pytest.raises(CzslError, match="--attributes"):
        with_attributes(Columns(state=state), names)


@pytest.mark.parametrize(
    ("bras", "photos_each", "filled_shirts", "is_absent"),
    [(5, 1, 40, True), (4, 1, 40, False), (3, 4, 40, False), (6, 1, 20, False), (12, 1, 20, True), (40, 1, 0, False)],
)
def test_an_object_lacks_an_attribute_only_if_its_blanks_are_too_many_for_chance(
    bras, photos_each, filled_shirts, is_absent
):
    photos = [Photo(f"s{x}", ("dots" if x < filled_shirts else BLANK, "shirt")) for x in range(40)]
    photos += [Photo(f"b{x}", (BLANK, "bra"), group=f"p{x % bras}") for x in range(bras * photos_each)]
    assert objects_without(photos, 0) == ["bra"] * is_absent
