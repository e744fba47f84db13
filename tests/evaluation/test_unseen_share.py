"""The expected share of photos that show new pairs, against hand-worked values."""

from pathlib import Path

import pytest

from pipeline.core.schema import BLANK
from pipeline.data.manifest import Manifest, Row
from pipeline.evaluation.unseen_share import expected_unseen_share


def labelled(counts, one_product_each=False):
    """Return a manifest with that many photos of each pair, where a pair is two letters."""
    rows = [
        Row(f"{state}{object_}{number}", state, object_, "train", "", "", state + object_ if one_product_each else "")
        for (state, object_), count in counts.items()
        for number in range(count)
    ]
    return Manifest(rows, Path())


@pytest.mark.parametrize(
    ("counts", "share"),
    [
        ({"ax": 1, "by": 1, "cz": 1, "ay": 7}, 0.3),
        ({"ax": 1, "by": 1, "cz": 1, "ay": 7, (BLANK, "x"): 90}, 0.3),
        ({"ax": 30, "by": 30, "cz": 30}, 0.25),
        ({"ax": 1, "by": 1, "cz": 1}, 0.5),
        ({"ax": 1, "ay": 1, "bx": 1}, 0.25),
        ({"ax": 1, "ay": 1, "bx": 1, "by": 1}, 0),
    ],
)
def test_it_is_the_share_of_products_with_a_pair_of_their_own_within_bounds(counts, share):
    assert expected_unseen_share(labelled(counts)) == pytest.approx(share)


def test_many_photos_of_one_product_count_once():
    assert expected_unseen_share(labelled({"ax": 30, "by": 30, "cz": 30}, one_product_each=True)) == 0.5
