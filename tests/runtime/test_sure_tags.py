"""Which labels of a tag are published at a precision, with thresholds that are set by hand."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.core.errors import CzslError
from pipeline.core.schema import Attribute, Schema
from pipeline.runtime.allowed import allowed_spaces
from pipeline.runtime.head import Head
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tags import Tag
from pipeline.runtime.thresholds import Thresholds

SCHEMA = Schema(
    [
        Attribute("colour", ["black", "white"], True),
        Attribute("fit", ["loose", "slim"]),
        Attribute("kind", ["cap", "hat"]),
    ]
)
TAG = Tag(
    *("a.jpg", 1, "black; white", "hat", 0.3, True, 0.6, 0.9, False),
    states={"colour": "black; white", "fit": "slim"},
    state_scores={"colour": 0.6, "fit": 0.8},
    probabilities={"colour": {"black": 0.97, "white": 0.65}},
)


@pytest.fixture
def model():
    table = np.zeros((2, 2, 2, 3, 3)) + np.array([0.5, 0.85, np.inf])
    table[0, 1, 0, :, 1] = 0.7  # for the mean of several photos
    table[0, 0, 1, :, 1] = [0.6, 0.6, 0.95]  # with the other attributes known
    table[1] = 0.95
    thresholds = Thresholds(table, np.array([0.5]), np.array([0.9, 0.95, 0.99]))
    return SavedModel(SCHEMA, None, [Head({"seen_pairs": [0]}, {}, None)] * 2, thresholds=thresholds)


def labels(tag):
    assert tag.state == tag.states["colour"]
    assert tag._replace(state=TAG.state, object=TAG.object, states=TAG.states)[4:8] == TAG[4:8]
    return [*tag.states.values(), tag.object]


@pytest.mark.parametrize(
    ("precision", "share", "how", "expected"),
    [
        (0.3, None, {}, ["black; white", "slim", "hat"]),
        (0.9, None, {}, ["black; white", "slim", "hat"]),
        (0.901, None, {}, ["black", "", "hat"]),
        (0.99, None, {}, ["", "", ""]),
        (0.95, 0.5, {}, ["black", "", ""]),
        (0.95, None, {"photos": 3}, ["black", "slim", "hat"]),
        (0.95, None, {"known": ["kind"]}, ["black; white", "slim", "hat"]),
        (0.95, None, {"known": ["fit"]}, ["black", "slim", ""]),
    ],
)
def test_each_label_must_reach_the_threshold_of_its_case(model, precision, share, how, expected):
    assert labels(SureTags(model, precision, share)(TAG, **how)) == expected


@pytest.mark.parametrize("change", [{"rank": 2}, {"unfamiliar": True}])
def test_a_lower_rank_and_an_unfamiliar_photo_get_nothing(model, change):
    assert labels(SureTags(model, 0.9)(TAG._replace(**change))) == ["", "", ""]


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        ([("slim", "hat")], ["black; white", "slim", "hat"]),
        ([("slim", "cap")], ["black; white", "slim", ""]),
        ([("loose", "hat")], ["black; white", "", "hat"]),
        ([("slim", "cap"), ("loose", "hat")], ["black; white", "", ""]),
    ],
)
def test_allowed_pairs_only_take_labels_away(model, allowed, expected):
    sure = SureTags(model, 0.9, None, allowed_spaces(model, allowed))
    assert labels(sure(TAG)) == expected
    assert all(space.is_candidate.all() for space in sure.spaces)


def test_a_label_is_not_filled_in_beside_a_known_object_that_forbids_it(model):
    sure = SureTags(model, 0.9, None, allowed_spaces(model, [("slim", "cap"), ("loose", "hat")]))
    assert labels(sure(TAG, known=["kind"])) == ["black; white", "", "hat"]


def test_what_was_not_measured_is_refused_with_the_remedy(model, caplog):
    for precision in (0, 1, 95, float("nan")):
        with pytest.raises(CzslError, match=r"such as 0\.95"):
            SureTags(model, precision)
    with pytest.raises(CzslError, match=r"give one of 0\.5"):
        SureTags(model, 0.9, 0.3)
    with pytest.raises(CzslError, match="czsl-stage fit"):
        SureTags(replace(model, thresholds=None), 0.9)
    SureTags(model, 0.99)
    assert "cannot be promised for 'colour', 'fit', 'kind'" in caplog.text
