"""What shops, Label Studio and pandas export, and photos that are given by web address."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from reading import labels, read, write
from toys import PATTERNS, czsl, encoded, error_of, make_photos, picture, read_table

import czsl as api
from pipeline.core.schema import Schema
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.runtime.sheet import ProductSheet

SHOPIFY = """Handle,Title,Type,Option1 Name,Option1 Value,Option2 Name,Option2 Value,Variant SKU,Image Src,Variant Image
tee,Tee,Shirt,Size,S,Color,Red,T1,blue.jpg,red.jpg
tee,,,,M,,Red,T2,red.jpg,red.jpg
tee,,,,S,,Blue,T3,group.jpg,blue.jpg
tee,,,,,,,,back.jpg,
cap,Cap,Hat,Colour,Black,,,C1,cap.jpg,
cap,,,,,,,,side.jpg,
mug,Mug,Mug,Title,Default Title,,,M1,mug.jpg,
bag,Bag,Bag,Color,Tan,,,B1,green.jpg,tan.jpg
bag,,,,Green,,,B2,,
"""
WOOCOMMERCE = """ID,Type,SKU,Name,Categories,Images,Parent,Attribute 1 name,Attribute 1 value(s),Attribute 2 name,\
Attribute 2 value(s)
1,variable,tee,Tee,"Sale, Clothing, Clothing > Shirt","blue.jpg, group.jpg, back.jpg",,Size,"S, M",Color,"Red, Blue"
2,variation,T1,Tee - Red,,red.jpg,tee,Size,S,Color,Red
3,variation,T2,Tee - Red,,red.jpg,id:1,Size,M,Color,Red
4,variation,T3,Tee - Blue,,blue.jpg,tee,Size,,Color,Blue
5,simple,C1,Cap,Hat,"cap.jpg, side.jpg",,Color,Black,,
6,"simple, virtual",M1,Mug,Mug,mug.jpg,,,,,
7,variable,,Bag,Bag,green.jpg,,Color,"Tan, Green",,
8,variation,B1,Bag - Tan,,tan.jpg,id:7,Color,Tan,,
9,variation,B2,Bag - Green,,,id:7,Color,Green,,
"""
NEW_SHOPIFY = SHOPIFY.replace("Handle", "URL handle").replace("Image Src", "Product image URL")
SHOP = {"red": "Red Shirt", "blue": "Blue Shirt", "group": "- Shirt", "back": "- Shirt", "cap": "Black Hat"}
SHOP |= {"side": "Black Hat", "mug": "- Mug", "tan": "Tan Bag", "green": "- Bag"}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "export",
    [
        SHOPIFY,
        NEW_SHOPIFY.replace("Variant Image", "Variant image URL").replace("tee,,,,M", "TEE ,,,,M"),
        WOOCOMMERCE,
        WOOCOMMERCE.replace("\n1,", "\n1.0,"),
    ],
    ids=["Shopify", "its newer names", "WooCommerce", "saved by pandas"],
)
def test_a_shops_photo_gets_its_variants_colour_or_none_and_a_sku_corrects_it(export, capsys):
    write([f"{name}.jpg" for name in SHOP])
    write({"shop.csv": export, "fix.csv": "sku,colour\nT2,Pink"})
    found = read("shop.csv", one_label=False)
    has_a_photo_of_one_size = "Option1" in export
    assert ("--state-column Color --state-column Size" in capsys.readouterr().err) == has_a_photo_of_one_size
    assert labels(found) == SHOP
    products = {photo.group for photo in found.photos}
    assert len(products) == len({(photo.group, photo.object) for photo in found.photos}) == 4
    assert labels(read("shop.csv", "fix.csv")) == SHOP | {"red": "Pink Shirt"}


def test_each_row_of_shopifys_export_is_tagged_by_its_own_photo():
    write([f"{name}.jpg" for name in SHOP])
    write({"shop.csv": SHOPIFY})
    sheet = ProductSheet(Path("shop.csv"), Columns(), TableOptions(), Schema([], "Image Src", "Handle"))
    photos = [" ".join(Path(photo).stem for photo in product.photos) for product in sheet.products]
    assert photos == ["red", "blue", "back", "cap", "side", "mug", "tan", ""]


@pytest.mark.parametrize(
    "description",
    ["long " * 30_000, '<p>A hat</p>\n<img srcset=""s.jpg, m.jpg 2x,\nl.jpg, xl.png"">', "See\nfront.jpg, back.jpg"],
    ids=["long", "HTML", "names of pictures"],
)
def test_a_description_may_hold_anything(description):
    write({"x.csv": f'image,body,state,object\na.jpg,"{description}" ,red,hat\nb.jpg,,red,cap'})
    assert labels(read("x.csv")) == {"a": "red hat", "b": "red cap"}


@pytest.mark.parametrize("rows", ['1,red,hat,"5 wide\n2,red,cap,\n', 'a.jpg,red,hat,"\nb.jpg,red,cap,"\n'])
def test_a_stray_quote_never_swallows_rows_in_silence(rows):
    write({"x.csv": f"image,state,object,note\n{rows}"})
    with pytest.raises(api.CzslError, match="line 2: a cell runs on"):
        read("x.csv")


def test_label_studio_labels_only_what_was_annotated_with_a_taxonomys_leaf():
    def task(name, **controls):
        result = [{"from_name": control, "value": value} for control, value in controls.items()]
        address = f"/storage-data/uploaded/?filepath=upload/7/42d46c4c-{name}.jpg"
        data = {"image": address, "colour": "guess", "category": "guess"}
        return {"data": data, "annotations": [{"id": 1, "result": result}] if controls else []}

    dress = {"taxonomy": [["Clothes"], ["Clothes", "Dress"]]}
    tasks = [task("a", colour={"choices": ["red"]}, category=dress), task("b"), task("c", category=dress)]
    table = {"image": [x["data"]["image"] for x in tasks], "annotation_id": [1, None, 2], "colour": ["red", "x", None]}
    pd.DataFrame(table | {"category": [json.dumps([dress]), "x", json.dumps(dress)]}).to_csv("x.csv", index=False)
    write({"x.json": json.dumps(tasks), "photos/a.jpg": "a", "photos/b.jpg": "b", "photos/c.jpg": "c"})
    assert labels(read("x.json")) == labels(read("x.csv")) == {"a": "red Dress", "c": "- Dress"}


@pytest.mark.parametrize("cell", [list, tuple, np.array])
def test_a_list_in_a_dataframe_gives_its_values(cell):
    write(["a.jpg", "b.jpg", "c.jpg"])
    colours = [cell(["black"]), cell([]), cell(["white", "red"])]
    frame = pd.DataFrame({"image": ["a.jpg", "b.jpg", "c.jpg"], "colour": colours, "category": b"hat"})
    assert labels(read(frame)) == {"a": "black hat", "b": "- hat", "c": "red; white hat"}


HOLDERS = {
    "bytes": Path.read_bytes,
    "bytes and a path": lambda path: {"bytes": path.read_bytes(), "path": "same name.png"},
    "a path alone": lambda path: {"bytes": None, "path": str(path)},
    "PIL": lambda path: Image.open(io.BytesIO(path.read_bytes())),
    "pixels": lambda path: np.asarray(Image.open(io.BytesIO(path.read_bytes()))),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_dataframe_may_hold_the_pictures_themselves(holder):
    pictures = {colour: picture(colour, "left", 1) for colour in ("red", "teal")}
    write({f"{colour}.png": encoded(image, "PNG") for colour, image in pictures.items()})
    cells = pd.Series(list(pictures), dtype=object).map(lambda colour: HOLDERS[holder](Path(f"{colour}.png")))
    found = read(pd.DataFrame({"jpg": cells, "colour": list(pictures), "category": "hat"}))
    assert {photo.state: Image.open(photo.image).tobytes() for photo in found.photos} == {
        colour: image.tobytes() for colour, image in pictures.items()
    }


def test_ids_that_fit_files_here_come_before_web_addresses(mirror):
    mirror.files["7.png"] = encoded(picture("red", "left", 1), "PNG")
    write({"x.csv": f"id,page,image_url,colour,type\n7,{mirror.url}/7,{mirror.url}/7.png,red,hat"})
    assert Path(read("x.csv").photos[0].image).read_bytes() == mirror.files["7.png"]
    write(["images/7.jpg"])
    assert labels(read("x.csv")) == {"7": "red hat"}


@pytest.mark.slow
def test_photos_by_address_are_fetched_once_and_a_dead_link_is_a_missing_photo(workspace, mirror, backbone, capsys):
    frame = read_table(make_photos(Path("shop"), 3, ("red", "teal"), PATTERNS[:2]))
    names = [f"cdn/w_32,h_32/{number}{'.png?v=1' if number % 2 else ''}" for number in range(len(frame))]
    mirror.files |= {name: Path("shop", x).read_bytes() for name, x in zip(names, frame["image"], strict=True)}
    frame["image"] = [f"{mirror.url}/{name}" for name in names]
    frame.loc[0, "image"] += f", {mirror.url}/gone.png"
    frame.rename(columns={"image": "Image URL"}).to_csv("shop.csv", index=False)
    dead = f"{mirror.url}/gone.png: HTTP 404"

    assert dead in error_of("fit", "shop.csv", "model", "--backbone", backbone)
    said = czsl("fit", "shop.csv", "model", "--backbone", backbone, "--skip-bad-images").stderr
    assert said.index("state: red 7, teal 6") < said.index("Fetching 1 photo") < said.index(dead)
    assert [name for name, _ in mirror.requests].count(names[1]) == 1
    assert "shop: 12 images" in czsl("add", "shop", "shop.csv", "--skip-bad-images").stdout
    result = czsl("predict", "--from", "model", "--sheet", "shop.csv", fails=True)
    assert f"{mirror.url}/gone.png is not tagged: HTTP 404" in result.stderr
    assert list(read_table(result.stdout)["predicted_state"]) == list(frame["state"])

    frame["image"] = [{"bytes": mirror.files[name], "path": None} for name in names]
    assert api.train(frame, extract={"backbone": str(backbone), "crop": 32, "resize": 32}).states == ["red", "teal"]
    assert "state: red 6, teal 6" in capsys.readouterr().err
