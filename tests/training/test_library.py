"""`czsl.train`, and the tagger that it returns."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from toys import TINY, czsl, encoded, picture, read_table

import czsl as api

pytestmark = pytest.mark.slow


@pytest.fixture
def train(backbone, tmp_path, monkeypatch):
    """With the toy workspaces' params, in an empty folder, and with no git or DVC to be found."""
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    monkeypatch.setenv("PATH", "")
    params = TINY | {"extract": TINY["extract"] | {"backbone": str(backbone), "framing": "crop"}}
    return lambda data, **changes: api.train(data, **params | changes)


def without_names(tags):
    return [tag._replace(image="") for tag in tags]


@pytest.mark.parametrize("model", ["facet", "sad-sp"])
def test_it_gives_the_workspaces_model_leaves_nothing_behind_and_saves(_finished, train, photos, model, monkeypatch):  # noqa: PT019
    torch.manual_seed(5)
    tagger, drawn = train(photos, model=model, seed=1, refit=False), torch.rand(1)
    assert drawn == torch.rand(1, generator=torch.Generator().manual_seed(5))
    assert not list(Path().iterdir())
    stated = read_table(_finished / "reports/results.csv").query(
        "model == @model and seed == 1 and task == 'open-world' and variant == 'full' and metric in ('HM', 'AUC')"
    )
    assert [tagger.metrics[x.split][x.metric] for x in stated.itertuples()] == pytest.approx(stated["value"], abs=1e-3)
    tagger.save("model")
    tags = tagger.predict(images := photos.parent / "images", top_k=2)
    assert (api.load("model").predict(images, top_k=2), api.load("model").metrics) == (tags, tagger.metrics)
    assert list(read_table(czsl("predict", "--from", "model", images).stdout)["state"]) == [x.state for x in tags[::2]]


def test_a_table_folders_and_a_dataframe_give_the_same_tagger(train, photos):
    frame = read_table(photos)
    for image, state, name in frame.values:
        (folder := Path("folders", state, name)).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos.parent / image, folder)
    frame["image"] = [photos.parent / image for image in frame["image"]]
    untidy = pd.concat([frame, pd.DataFrame({"image": ["x.png"], "state": [np.nan], "object": [None]})])
    untidy = untidy.rename(columns={"state": "Shade"}).set_index("image")
    image, cache = picture("teal", "box", 7), Path("cache")
    expected = train(str(photos), cache=cache).predict(image, 3)
    renamed = [tag._replace(states={"Shade": tag.state}, state_scores={"Shade": tag.state_score}) for tag in expected]
    assert train(untidy, state_column="shade", cache=cache).predict(image, 3) == renamed
    assert train("folders", cache=cache).predict(image)[0][:4] == expected[0][:4]
    assert len(list(cache.rglob("*.safetensors"))) == 1


def test_it_searches_fine_tunes_and_refits(train, photos):
    params = TINY["train"] | {"epochs": 2, "search": {"learning_rate": [1e-9, 5e-3]}}
    tagger = train(photos, model="visprod-pp", mode="end-to-end", refit=True, train=params)
    assert tagger.model.heads[0].card["schedule"]["learning_rate"] == 5e-3
    assert all(tag.seen for tag in tagger.predict(picture("teal", "box", 7), top_k=36))


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        (None, {"model": "fcaet"}, "Did you mean 'facet'?"),
        (None, {"trian": {}}, "The arguments: unknown key 'trian'. Did you mean 'train'?"),
        (None, {"train": {"models": {"facet": {"widht": 1}}}}, "Did you mean 'width'?"),
        (None, {"mode": "frozen"}, "'ff', 'adapters' or 'end-to-end'"),
        (None, {"state_column": "shade"}, "no column 'shade' for state_column"),
        ("nowhere.csv", {}, "does not exist"),
        ([1, 2], {}, "A list cannot be trained on"),
        (pd.DataFrame({"image": ["a.png"], "state": ["red"], "size": [1]}), {}, "<DataFrame>: no object column"),
    ],
)
def test_a_mistake_is_named_in_the_callers_terms(train, photos, data, changes, message):
    with pytest.raises(api.CzslError) as caught:
        train(photos if data is None else data, **changes)
    assert message in str(caught.value)


def test_pil_images_and_bytes_get_the_tags_of_their_files(train, photos):
    tagger, upright, exif = train(photos), picture("teal", "left", 7), Image.Exif()
    exif[0x0112] = 6
    Path("turned.png").write_bytes(content := encoded(upright.transpose(Image.Transpose.ROTATE_90), exif=exif))
    opened, failures = Image.open(io.BytesIO(content)), []
    expected = without_names(tagger.predict("turned.png", 2))
    for image in (upright, upright.convert("RGBA"), opened, content, bytearray(content)):
        assert without_names(tagger.predict(image, 2)) == expected
    assert opened.getexif()[0x0112] == 6
    mixed = [
        upright,
        b"no picture",
        "turned.png",
        Image.open(io.BytesIO(content[:900])),
        content,
        Image.new("L", (0, 0)),
    ]
    tags = tagger.predict(iter(mixed), on_error=lambda path, _: failures.append(str(path)))
    assert [tag.image for tag in tags] == ["<image 0>", "turned.png", "<image 4>"]
    assert failures == ["<image 1>", "<image 3>", "<image 5>"]
    for other in (read_table(photos), np.asarray(upright), None):
        with pytest.raises(api.CzslError, match="cannot be tagged"):
            tagger.predict(other)
