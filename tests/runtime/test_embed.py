"""`tagger.embed`, and scoring features that are in hand."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import czsl
from pipeline.runtime.stream import refuse
from pipeline.runtime.tags import ranked_tags

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tagger(shared, photos, backbone):
    def make(folder):
        czsl.train(photos, extract={"backbone": str(backbone), "resize": 32, "crop": 32}).save(folder / "model")

    return czsl.load(shared("embedding", make) / "model")


@pytest.fixture
def files(photos):
    return sorted((photos.parent / "images").iterdir())[::25]


def test_each_photo_gets_its_own_row_in_the_order_given(tagger, files):
    alone = np.concatenate([tagger.embed(file) for file in files])
    assert (alone.shape, alone.dtype) == ((len(files), 64), np.float32)
    assert len(np.unique(alone, axis=0)) == len(files)
    mixed = tagger.embed([files[2].read_bytes(), str(files[0]), Image.open(files[1]), files[0]])
    assert mixed == pytest.approx(alone[[2, 0, 1, 0]], abs=1e-5)
    assert tagger.embed(files[0].parent)[::25] == pytest.approx(alone, abs=1e-5)
    assert tagger.embed([]).shape == (0, 64)


@pytest.mark.parametrize("name", ["broken.png", "._litter.png", "absent.png", "folder"])
def test_an_item_without_exactly_one_row_is_refused(tagger, files, tmp_path, name):
    (tmp_path / "folder").mkdir()
    for broken in ("broken.png", "._litter.png"):
        (tmp_path / broken).write_text("no picture")
    with pytest.raises(czsl.CzslError, match=name):
        tagger.embed([files[0], tmp_path / name, files[1]])


def test_features_in_hand_score_as_their_photos_do(tagger, files):
    features = np.concatenate([batch for _, batch in tagger.features(files, refuse)])
    scored = tagger.score_features(list(map(Path, files)), features)
    tags = [best for (best,) in ranked_tags(scored, tagger.model.schema, tagger.model.default_spaces, 1)]
    expected = tagger.predict(files)
    assert [tag[:4] for tag in tags] == [tag[:4] for tag in expected]
    assert [tag.score for tag in tags] == pytest.approx([tag.score for tag in expected], abs=1e-4)
