"""The labelling app's server and its command, without a browser."""

import threading
from pathlib import Path

import pandas as pd
import pytest
import requests
from labelling_app import FILE, decide, opened, served
from toys import COLOURS, PATTERNS, czsl, error_of, make_photos, picture, read_table, write_table

from pipeline.core.errors import CzslError
from pipeline.labelling.backbone import Backbone
from pipeline.labelling.learner import Learner

pytestmark = pytest.mark.slow
NAMES = {"states": list(COLOURS)[:3], "objects": list(PATTERNS[:2])}


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return read_table(make_photos(Path("shop"), 8, NAMES["states"], NAMES["objects"]))


@pytest.fixture
def names_tower(tower, tmp_path):
    return Backbone.pretrained({"extract": {"backbone": str(tower)}}, tmp_path / "cache", "cpu")


def test_it_answers_only_its_own_link_and_serves_only_the_listed_photos(truth, names_tower):
    picture("red", "left", 0).resize((900, 600)).save("shop/images/big.tiff")
    Path("shop/images/secret.png").write_text("a secret")
    with served(opened("shop/images", **NAMES), names_tower) as (link, _):
        root, before = link.removesuffix("token/"), FILE.read_bytes()
        page = requests.get(link.rstrip("/"))
        assert (page.url, "script-src 'self'" in page.headers["Content-Security-Policy"]) == (link, True)
        for address in ("", "api/state", "toke/api/state", "tokens/photo/0/0/small", "é/"):
            assert requests.get(root + address).status_code == 403
        for header in ({"Host": "shop.example"}, {"Origin": "https://shop.example"}):
            assert requests.post(f"{link}api/labels/add", json={"names": [[0, "x"]]}, headers=header).status_code == 403
        assert requests.get(f"{link}photo/0/0/original").content == Path("shop/images/000.png").read_bytes()
        assert requests.get(f"{link}photo/48/0/original").headers["Content-Type"] == "image/jpeg"
        others = ["49/0/original", "50/0/small", "-1/0/small", "0/1/small"]
        for address in (*(f"photo/{x}" for x in others), "labels.csv", "..%2Fapp.py", "%2Fetc%2Fhostname"):
            assert requests.get(link + address).status_code == 404
        decision = {"product": 0, "seen": ["", ""], "labels": ["red", "left"]}
        for wrong in ({"product": -1}, {"labels": ["red"]}, {"labels": ["mauve", "left"]}, {"seen": 3}):
            answer = requests.post(f"{link}api/decide", json={"decisions": [decision | wrong], "names": []})
            assert answer.status_code == 422
        assert FILE.read_bytes() == before


def test_cards_come_while_photos_are_still_encoded_and_a_failing_model_loses_no_label(truth, names_tower, monkeypatch):
    may_go_on, encode = threading.Event(), Learner.encode

    def first_batch_then_failure(self, first):
        yield next(encode(self, first))
        may_go_on.wait()
        raise CzslError("The disk is full")

    monkeypatch.setattr(Learner, "encode", first_batch_then_failure)
    with served(session := opened("shop/images", **NAMES), names_tower) as (link, model):
        try:
            while not model.caught_up().encoded:
                may_go_on.wait(0.01)
            answer = requests.post(f"{link}api/cards", json={"view": "queue"}).json()
        finally:
            may_go_on.set()
        assert 0 < len(answer["cards"]) == answer["state"]["model"]["encoded"] < 48
        with pytest.raises(CzslError, match="cannot be encoded: The disk is full"):
            model.encode_all(int)
        decide(session, "000.png", ["red", "left"])
        state = requests.get(f"{link}api/state").json()["state"]
        assert (state["counts"]["labelled"], "disk is full" in state["model"]["error"]) == (1, True)


def test_the_command_finishes_a_sheet_from_a_saved_model_and_changes_no_label(truth, tower):
    czsl("fit", "shop/labels.csv", "model", "--backbone", tower)
    Path("shop/images/047.png").write_text("no picture")
    rows = [(number, row.image, "mine" if number == 0 else "", "") for number, row in enumerate(truth.itertuples())]
    sheet = write_table(Path("shop/sheet.csv"), [("sku", "image", "colour", "category"), *rows]).read_bytes()
    decide(opened(sheets=["shop/sheet.csv"], **NAMES), "001.png", ["green", "right"])
    start = ["review", "--sheet", "shop/sheet.csv", "--from", "model", "--labels", FILE, "--export"]
    assert "047.png: not a readable" in czsl(*start, "out.csv").stderr
    table = pd.read_csv("out.csv", keep_default_na=False).set_index("sku").sort_index()
    columns = ["colour", "colour_source", "category", "category_source"]
    assert table.loc[[0, 1, 47], columns].values.tolist() == [
        ["mine", "sheet", "left", "model"],
        ["green", "person", "right", "person"],
        ["", "", "", ""],
    ]
    assert (table[["colour", "category"]].values == truth[["state", "object"]].values)[8:47].mean() > 0.9
    for taken in (FILE, "shop/sheet.csv"):
        assert "one of the tables that are read" in error_of(*start, taken)
    assert Path("shop/sheet.csv").read_bytes() == sheet
