"""`predict --fill` on every kind of sheet. The scores are made up from the photos' names, so no model is needed."""

import csv
import datetime
import io
import itertools
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl.styles import Font

from pipeline.core.errors import CzslError
from pipeline.core.schema import Attribute, Schema
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.filling.answers import Answerer
from pipeline.runtime.filling.blank_sheet import BlankSheet, require_target
from pipeline.runtime.filling.filler import Filler
from pipeline.runtime.filling.informed import informed
from pipeline.runtime.head import Head
from pipeline.runtime.joint import factors
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tags import Scored
from pipeline.runtime.thresholds import Thresholds
from pipeline.runtime.value_sets import ValueEvidence

COLOURS, FABRICS, KINDS = ["red", "navy blue", "tan"], ["felt", "silk", "wool"], ["hat", "bag"]
# The probabilities of the pairs, as (colours, kinds), on the photo of each name.
PHOTOS = {
    "red-hat": [[0.994, 0.002], [0.001, 0.001], [0.001, 0.001]],
    "navy-hat": [[0.001, 0.001], [0.994, 0.002], [0.001, 0.001]],
    "tan-bag": [[0.001, 0.001], [0.001, 0.001], [0.002, 0.994]],
    "either": [[0.5, 0.05], [0.02, 0.02], [0.01, 0.4]],
}


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in PHOTOS:
        Path(f"{name}.jpg").touch()


def fill(sheet, target=None, colours=COLOURS, names=("colour", "kind"), encoding=None, thresholds=None, **columns):
    """Return the filled file's bytes and the notes. `sheet` is a file's path, or the content of a CSV file.

    `thresholds` are those of a precision, without and with known cells.
    """
    if not isinstance(sheet, Path):
        content, sheet = sheet if isinstance(sheet, bytes) else sheet.encode(), Path("sheet.csv")
        sheet.write_bytes(content)
    schema = Schema([Attribute(names[0], colours), Attribute(names[1], KINDS)], "image", "sku")
    blank = BlankSheet(sheet, target and Path(target), Columns(**columns), TableOptions(encoding=encoding), schema)
    model, sure = SavedModel(schema, None, [Head({"seen_pairs": range(6)}, {}, None)]), None
    if thresholds:
        table = np.broadcast_to(np.reshape(thresholds, (2, 1, 1)), (1, 2, 2, 2, 1))
        sure = SureTags(replace(model, thresholds=Thresholds(table, np.zeros(0), np.array([0.9]))), 0.9)
    filler = Filler(blank, Answerer(schema, model.default_spaces, sure))
    for items in blank.products:
        paths = {Path(photo) for item in items for photo in item.photos if Path(photo).stem in PHOTOS}
        filler.add(items, [Scored([x], [np.reshape(PHOTOS[x.stem], (1, 6))], np.array([False])) for x in paths])
    return filler.content(), "\n".join(filler.notes())


def filled_text(*arguments, **options):
    return fill(*arguments, **options)[0].decode()


@pytest.mark.parametrize("known", [{0: [1]}, {2: [3]}, {0: [0, 2], 2: [1]}, {0: [2], 1: [0]}, {1: [1], 2: [0, 1]}])
def test_known_labels_inform_the_others_as_bayes_rule_on_the_whole_joint_table_does(known):
    generator, spaces = np.random.default_rng(0), [PairSpace(3, 4, np.arange(12)), PairSpace(2, 4, np.arange(8))]
    heads = [generator.dirichlet(np.ones(space.size), 5) for space in spaces]

    def joint(probabilities):
        (first, second), objects = factors(probabilities, spaces)
        return np.einsum("iao,ibo,io->iabo", first, second, objects)

    expected = joint(heads)
    for labels in itertools.product(range(3), range(2), range(4)):
        if any(labels[place] not in own for place, own in known.items()):
            expected[:, *labels] = 0
    given_known = informed(Scored([Path()] * 5, heads, np.zeros(5, bool)), spaces, known)
    expected /= expected.sum(axis=(1, 2, 3), keepdims=True)
    np.testing.assert_allclose(joint(given_known.probabilities), expected, atol=1e-12)


def test_a_known_label_that_is_not_allowed_informs_nothing():
    space = PairSpace(3, 2, np.arange(6)).within(np.array([True, True, True, True, False, False]))
    scored = Scored([Path()], [np.array([[0.1, 0.2, 0.3, 0.4, 0, 0]])], np.array([False]))
    np.testing.assert_allclose(informed(scored, [space], {0: [2]}).probabilities[0], scored.probabilities[0])


def test_known_cells_stay_and_inform_and_only_the_strongly_doubted_are_listed():
    rows = ["either.jpg,,", "either.jpg,,BAG", "either.jpg,tan,", "either.jpg,mauve,", "either.jpg,#N/A,BAG"]
    rows += ["red-hat.jpg,tan,hat", "gone.jpg,,hat", ",,"]
    text, notes = fill("sku,image,colour,kind\n" + "".join(f"{x},{row}\n" for x, row in enumerate(rows)))
    assert [line.split(",")[2:] for line in text.decode().splitlines()[1:]] == [
        ["red", "hat"],
        ["tan", "BAG"],
        ["tan", "BAG"],
        ["mauve", "hat"],
        ["tan", "BAG"],
        ["tan", "hat"],
        ["", "hat"],
        ["", ""],
    ]
    assert "'colour': 3 cells filled.\n  2 left blank (line 8, line 9), since there is no readable photo." in notes
    assert "inform nothing: 'mauve' (1)" in notes
    assert notes.endswith(
        "1 known cell, and has changed none:\n  line 7: 'colour' is 'tan' (0.1% likely), and red-hat.jpg looks 'red'."
    )


def test_under_a_precision_an_informed_tag_must_pass_the_threshold_for_informed_tags():
    """Alone, `either` is red at 0.55 and a hat at 0.53. A bag is tan at 0.85, and a hat is red at 0.94."""
    sheet = "sku,image,colour,kind\n1,either.jpg,,\n2,either.jpg,,bag\n3,either.jpg,,hat\n4,either.jpg,,coat\n"
    text, notes = fill(sheet, thresholds=(0.54, 0.9))
    assert [line.split(",", 2)[2] for line in text.decode().splitlines()[1:]] == ["red,", ",bag", "red,hat", "red,coat"]
    assert "1 left blank (line 3), since the model is not sure enough" in notes


def test_several_values_are_written_with_the_columns_own_separator_and_each_known_one_is_checked():
    schema = Schema([Attribute("colour", COLOURS, several=True), Attribute("kind", KINDS)])
    Path("sheet.csv").write_text("image,colour,kind\nred-hat.jpg,,hat\neither.jpg,Red|navy blue,\n")
    sheet = BlankSheet(Path("sheet.csv"), None, Columns(), TableOptions(), schema)
    filler = Filler(sheet, Answerer(schema, [PairSpace(3, 2, np.arange(6))]))
    red_and_tan = {0: ValueEvidence(np.array([[6.0, -6.0, 6.0]]), 0.0, np.zeros(3))}
    for items in sheet.products:
        photo = Path(items[0].photos[0])
        filler.add(items, [Scored([photo], [np.reshape(PHOTOS[photo.stem], (1, 6))], np.array([False]), red_and_tan)])
    assert filler.content() == b"image,colour,kind\nred-hat.jpg,Red|tan,hat\neither.jpg,Red|navy blue,hat\n"
    assert "doubts 1 known cell, and has changed none:|  line 3: 'colour' is 'navy blue'" in "|".join(filler.notes())


def test_a_products_other_rows_are_known_unless_they_disagree():
    sheet = """sku,image,colour,kind
a,either.jpg,,
a,,mauve,
a,,,bag
b,red-hat.jpg,Red,
b,tan-bag.jpg,Tan,hat
b,navy-hat.jpg,,
b,,,
"""
    text, notes = fill(sheet)
    assert [line.split(",", 2)[2] for line in text.decode().splitlines()[1:]] == [
        *["mauve,bag"] * 3,
        *["Red,hat", "Tan,hat", "navy blue,hat", ",hat"],
    ]
    assert "'colour': 3 cells filled, 2 of them from the product's other rows." in notes


def test_rows_without_a_photo_or_a_group_are_not_one_product():
    assert filled_text("image,colour,kind,note\n,red,hat,x\n,,,y\n") == "image,colour,kind,note\n,red,hat,x\n,,,y\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("delimiter", "end"), [(",", "\n"), (";", "\r\n"), ("\t", "\r")])
def test_a_csv_file_differs_from_the_users_in_the_new_cells_alone(encoding, delimiter, end):
    def sheet(first, second, third):
        rows = [
            ["Café's spring range"],
            [],
            [" Image ", "Price", "Colour", "Note", "Kind"],
            ["red-hat.jpg", "-5.00", first, f'"a ""5"" nail{delimiter}{end}more"', "hat"],
            ['"tan-bag.jpg"', '"007"', f'"{second}"', '"=SUM(A1)"', '"bag"'],
            ["", "", "", "", ""],
            ["navy-hat.jpg", " +1 ", "navy blue", '5" wide', *third],
        ]
        return end.join(map(delimiter.join, rows)).encode(encoding)

    assert fill(sheet(" ", "", []))[0] == sheet("red", "tan", ["hat"])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    notes=st.lists(st.text('a ,;"\n=é', max_size=6), min_size=3, max_size=3),
    label=st.sampled_from(["red", 'a "b"', "a, b; c"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_the_csv_module_reads_the_filled_file_as_the_same_cells_and_the_new_ones(notes, label, quoting):
    rows = [["note", "image", "colour"], *([f"x{note}", "red-hat.jpg", ""] for note in notes)]
    csv.writer(text := io.StringIO(), quoting=quoting).writerows(rows)
    filled = filled_text(text.getvalue(), colours=[label, "y", "z"])
    expected = [[*rows[0], "kind"], *([*row[:2], label, "hat"] for row in rows[1:])]
    assert list(csv.reader(io.StringIO(filled, newline=""))) == expected


def test_columns_are_found_by_a_flag_by_name_or_by_their_labels_and_are_otherwise_added():
    assert filled_text("image,Color,Kind\nred-hat.jpg,,\n").endswith("Color,Kind\nred-hat.jpg,red,hat\n")
    sheet = "image,material,color,type\nred-hat.jpg,,,\ntan-bag.jpg,wool,TAN,\n"
    by_labels = "image,material,color,type,object\nred-hat.jpg,,red,,hat\ntan-bag.jpg,wool,TAN,,bag\n"
    assert filled_text(sheet, names=("state", "object")) == by_labels
    assert filled_text(sheet, state="none", object="type") == sheet.replace(",,,", ",,,hat").replace("N,", "N,bag")
    for flags, message in (({"object": "typo"}, "Did you mean 'type'"), ({"object": "image"}, "two roles")):
        with pytest.raises(CzslError, match=message):
            fill(sheet, **flags)


def test_a_label_that_csv_cannot_carry_is_left_out_and_a_workbook_takes_it_as_text():
    sheet, colours = "image,colour\nred-hat.jpg,\nnavy-hat.jpg,\ntan-bag.jpg,\né.jpg,+size\n", ["=1+1", "+size", "赤"]
    text, notes = fill(sheet.encode("cp1252"), colours=colours, encoding="cp1252", object="none")
    assert text == sheet.replace("navy-hat.jpg,", "navy-hat.jpg,+size").encode("cp1252")
    assert "would run '=1+1'" in notes
    assert "'赤' cannot be written in the table's encoding" in notes
    tab = openpyxl.load_workbook(io.BytesIO(fill(sheet, "out.xlsx", colours)[0])).active
    assert [(cell.value, cell.data_type) for cell in tab["B"][1:4]] == [(colour, "s") for colour in colours]


def rewritten(path, change):
    """Change the XML of each of a workbook's tabs."""
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, content in parts.items():
            new.writestr(name, change(content.decode()) if "worksheets/sheet" in name else content)
        new.writestr("customXml/item1.xml", "<unknown/>")


def with_prefixes_and_no_addresses(xml):
    xml = re.sub(r'<c r="A\d+"', "<c", xml).replace("xmlns=", "xmlns:x=")
    return re.sub(r"<(/?)(?=\w)", r"<\1x:", xml)


@pytest.mark.parametrize("dialect", [str, with_prefixes_and_no_addresses])
def test_a_workbook_keeps_its_tabs_types_styles_formulas_and_their_results(dialect):
    book = openpyxl.Workbook()
    spring, notes, autumn = book.active, book.create_sheet("Notes"), book.create_sheet("Autumn")
    spring.append(["Our range"])
    spring.append(["image", "colour", "since", "price"])
    spring.append(["red-hat.jpg", None, datetime.datetime(2026, 3, 4), "=2*21"])
    spring.append(["tan-bag.jpg", '=""', None, 7])
    spring["B3"].font = spring["D2"].font = Font(bold=True)
    notes.append(["Do not", "touch"])
    for row in [["sku", "Colour", "image"], [1, None, "navy-hat.jpg"], [1], [2, None, "red-hat.jpg"]]:
        autumn.append(row)
    autumn.append([3, None, "tan-bag.jpg"])
    autumn.merge_cells("B2:B3")
    autumn.merge_cells("B4:B5")
    book.save("book.xlsx")

    def calculated(xml):
        xml = re.sub(r"(<f>2\*21</f>)<v ?/>", r"\1<v>42</v>", xml)
        return dialect(xml.replace('r="B4"><f>', 'r="B4" t="str"><f>'))

    rewritten("book.xlsx", calculated)
    content, said = fill(Path("book.xlsx"), "out.xlsx", ["=red", "<navy> & blue", "tan"])
    filled, results = (openpyxl.load_workbook(io.BytesIO(content), data_only=x) for x in (False, True))
    assert list(filled["Sheet"].values)[1:] == [
        ("image", "colour", "since", "price", "kind"),
        ("red-hat.jpg", "=red", datetime.datetime(2026, 3, 4), "=2*21", "hat"),
        ("tan-bag.jpg", '=""', None, 7, "bag"),
    ]
    assert (results["Sheet"]["D3"].value, filled["Sheet"]["B3"].data_type) == (42, "s")
    assert [filled["Sheet"][name].font.bold for name in ("B3", "E2", "E3")] == [True, True, False]
    assert [row[1::2] for row in filled["Autumn"].values] == [
        *[("Colour", "kind"), ("<navy> & blue", "hat"), (None, "hat"), (None, "hat"), (None, "bag")]
    ]
    assert "(tab 'Sheet', line 4), since it holds a formula" in said
    assert "line 5), since it is merged" in said
    old, new = zipfile.ZipFile("book.xlsx"), zipfile.ZipFile(io.BytesIO(content))
    changed = {Path(name).name for name in old.namelist() if old.read(name) != new.read(name)}
    assert (new.namelist(), changed - {"workbook.xml"}) == (old.namelist(), {"sheet1.xml", "sheet3.xml"})
    assert openpyxl.load_workbook(io.BytesIO(content), read_only=True)["Sheet"].max_column == 5


def test_a_label_from_a_formula_that_was_never_calculated_is_refused():
    book = openpyxl.Workbook()
    for row in [["sku", "image", "colour"], [1, "red-hat.jpg", "=Z1"], [1, "red-hat.jpg"]]:
        book.active.append(row)
    book.save("book.xlsx")
    with pytest.raises(CzslError, match="line 2: 'colour' holds the formula =Z1"):
        fill(Path("book.xlsx"))


def test_a_workbooks_column_of_numbers_gets_numbers_and_the_workbook_can_be_printed():
    book = openpyxl.Workbook()
    for row in [["image", "colour"], ["red-hat.jpg"], ["navy-hat.jpg"], ["tan-bag.jpg", 40]]:
        book.active.append(row)
    book.save("book.xlsx")
    arguments = {"colours": ["38", "007", "40"], "object": "none"}
    tab = openpyxl.load_workbook(io.BytesIO(fill(Path("book.xlsx"), "out.xlsx", **arguments)[0])).active
    assert [cell.value for cell in tab["B"]] == ["colour", 38, "007", 40]
    printed = filled_text(Path("book.xlsx"), **arguments)
    assert printed == "image,colour\nred-hat.jpg,38\nnavy-hat.jpg,007\ntan-bag.jpg,40\n"


def test_shopifys_export_is_filled_on_a_products_first_row_and_its_options_stay():
    def export(tee, cap, cap_colour):
        return f"""Handle,Product Category,Type,Option1 Name,Option1 Value,Image Src,Variant Image,\
Color (product.metafields.shopify.color-pattern)
tee,Gear > Hat,{tee},Color,Red,red-hat.jpg,red-hat.jpg,
tee,,,,Tan,navy-hat.jpg,navy-hat.jpg,
tee,,,,,either.jpg,,
cap,Gear > Hat,{cap},Title,Default Title,navy-hat.jpg,,{cap_colour}
cap,,,,,navy-hat.jpg,,
old,Gear > Hat,Hat,Title,Default Title,,,navy-blue; red
bag,,Bag,Title,Default Title,tan-bag.jpg,,
"""

    text, notes = fill(export("", "", ""))
    assert text.decode() == export("Hat", "Hat", "navy-blue")
    assert "(line 8), since Shopify takes a category's metafield only for a product that has a category" in notes
    assert "line 2: 'Color' is 'Tan' (0.2% likely), and navy-hat.jpg looks 'navy blue'." in notes
    text, notes = fill(
        export("", "", "").replace("cap,Gear > Hat", "cap,"), None, FABRICS, ("fabric", "Product Category")
    )
    assert text.decode() == export("", "", "")
    assert "no row has that of 'bag'" in notes
    assert "the export has no column or metafield for it" in notes


def test_woocommerces_export_gets_whole_category_paths_and_attributes_but_no_variation_changes():
    header = "ID,Type,SKU,Categories,Images,Parent," + ",".join(
        f"Attribute 1 {part}" for part in ("name", "value(s)", "visible", "global")
    )
    rows = {
        '1,variable,tee,{},red-hat.jpg,,Color,"Red, Tan",1,1': ("Uncategorized", "Gear > Hat", ",,,,"),
        "2,variation,T1,,red-hat.jpg,tee,Color,Red,,1{}": ("", "", ",,,,"),
        "3,variation,T2,,navy-hat.jpg,tee,Color,,,1{}": ("", "", ",,,,"),
        "4,simple,C1,Gear > Hat,navy-hat.jpg,,Size,M,1,0{}": ("", "", ',Color,"navy\\, blue",1,1'),
        "5,simple,B1,{}": (",tan-bag.jpg,,,,,", "bag,tan-bag.jpg,,Color,'+tan,1,1", ",,,,"),
        "6,simple,C2,Gear > Hat,red-hat.jpg,,Color,{},0,1": ("", "Red", ",,,,"),
        "7,variation,X1,,red-hat.jpg,elsewhere,Color,,,1{}": ("", "", ",,,,"),
    }
    before = [header, *(row.format(old) for row, (old, _, _) in rows.items())]
    added = "".join(f",Attribute 2 {part}" for part in ("name", "value(s)", "visible", "global"))
    after = [header + added, *(row.format(new) + more for row, (_, new, more) in rows.items())]
    text = filled_text("\n".join(before), colours=["red", "navy, blue", "+tan"], names=("color", "type"))
    assert text.splitlines() == after
    text, notes = fill("Type,Categories,Images\nsimple,,red-hat.jpg\n")
    assert text.decode() == "Type,Categories,Images\nsimple,hat,red-hat.jpg\n"
    assert "would replace all that a product has" in notes


def test_the_sheet_itself_is_never_the_target_under_any_name():
    Path("sheet.csv").write_text("image\n")
    Path("link.csv").symlink_to("sheet.csv")
    Path("twin.csv").hardlink_to("sheet.csv")
    for name in ("sheet.csv", "link.csv", "twin.csv"):
        with pytest.raises(CzslError, match="never overwritten"):
            require_target(Path("sheet.csv"), Path(name))
    with pytest.raises(CzslError, match=r"ends in \.csv or \.xlsx"):
        require_target(Path("sheet.csv"), Path("red-hat.jpg"))
