"""Unlabelled photos in `czsl.train`: used only if held-out labels do better, and never among the measured ones."""

import itertools
import re

import numpy as np
import pytest
from toys import COLOURS, PATTERNS, TINY, make_photos, picture

import czsl
from pipeline.core.errors import CzslError
from pipeline.training.tagging import with_unlabelled

pytestmark = pytest.mark.slow

PAIRS = list(itertools.product(COLOURS, PATTERNS))
PICTURES = [picture(*pair, 3000 + seed) for seed, pair in enumerate(PAIRS * 2)]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return make_photos(tmp_path_factory.mktemp("unlabelled"), per_pair=1)


@pytest.fixture(scope="module")
def train(table, tower):
    params = TINY | {"extract": {"backbone": str(tower)}}
    return lambda **changes: czsl.train(table, cache=table.parent / "cache", **params | changes)


def scores_of(tagger):
    return [tag.score for tag in tagger.predict(PICTURES[:8])]


def judged(monkeypatch, *shares):
    """Make the held-out tags come out right on these shares, first without the unlabelled photos and then with them."""
    outcomes = iter(shares)
    monkeypatch.setattr(with_unlabelled, "_is_right", lambda *_: np.arange(100) < 100 * next(outcomes))


def test_photos_that_do_not_help_change_nothing_and_photos_that_do_teach_the_model(train, table, monkeypatch, tmp_path):
    plain, photos = train(), [*PICTURES, table.parent / "images"]
    judged(monkeypatch, 0.5, 0.5)
    unhelped = train(unlabelled=photos)
    assert "were not used, because they did not help" in unhelped.summary
    assert (scores_of(unhelped), unhelped.metrics) == (scores_of(plain), plain.metrics)

    judged(monkeypatch, 0.5, 0.75)
    train(unlabelled=photos).save(tmp_path)
    helped = czsl.load(tmp_path)
    assert "learnt from 72 unlabelled photos: 75.0% of held-out tags" in helped.summary
    assert "trained on all 36 labelled photos" in helped.summary
    assert scores_of(helped) != scores_of(plain)
    assert np.mean([(x.state, x.object) == y for x, y in zip(helped.predict(PICTURES), PAIRS * 2, strict=True)]) > 0.6


def test_labelled_photos_are_never_taken_as_unlabelled_ones(train, table):
    assert re.search(
        "not used, because each of them is labelled too", train(unlabelled=table.parent / "images").summary
    )


def test_a_missing_folder_and_another_model_are_refused(train, tmp_path):
    with pytest.raises(CzslError, match=r"unlabelled cannot be used: .*nowhere does not exist"):
        train(unlabelled=tmp_path / "nowhere")
    with pytest.raises(CzslError, match="unlabelled needs Facet"):
        train(unlabelled=PICTURES, model="visprod")
