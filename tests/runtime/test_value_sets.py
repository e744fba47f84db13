"""Sets of values and the tags that hold them, against brute force."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.core.schema import BLANK, Attribute, Schema, join_values
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.absence import with_absences
from pipeline.runtime.answer import best_answer
from pipeline.runtime.joint import factors
from pipeline.runtime.tags import Scored, ranked_tags
from pipeline.runtime.value_sets import ValueEvidence, ValueSets


def every_set(logits, sizes, values):
    sets = [own for size in range(1, len(sizes) + 1) for own in itertools.combinations(values, size)]
    weights = np.exp([logits[list(own)].sum() + sizes[len(own) - 1] for own in sets])
    return dict(zip(sets, weights / weights.sum(), strict=True))


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([1, 12]))
def test_the_probabilities_and_the_order_of_sets_are_those_of_listing_them_all(seed, largest, spread):
    generator = np.random.default_rng(seed)
    logits, sizes = generator.normal(0, spread, 6), generator.normal(0, 2, largest)
    sets, listed = ValueSets(logits[None], sizes), every_set(logits, sizes, range(6))
    in_order = sorted(listed, key=listed.get, reverse=True)
    assert [tuple(sorted(own)) for _, own in sets.ranked()] == in_order
    assert [score for score, _ in sets.ranked()] == pytest.approx([listed[own] for own in in_order], rel=1e-9, abs=0)
    by_value = [sum(listed[own] for own in listed if value in own) for value in range(6)]
    assert sets.value_probabilities()[0] == pytest.approx(by_value, rel=1e-9, abs=0)
    is_held, score = sets.best()
    assert (tuple(np.flatnonzero(is_held)), score[0]) == (in_order[0], pytest.approx(listed[in_order[0]]))


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_tags_with_a_set_and_an_absent_attribute_come_in_the_order_of_brute_force(seed):
    generator = np.random.default_rng(seed)
    colours = Attribute("colour", [BLANK, "black", "red", "white"], several=True, absent_for=["glass"])
    patterns = Attribute("pattern", [BLANK, "dots", "plain"], absent_for=["bra"])
    schema = Schema([colours, patterns, Attribute("kind", ["bra", "glass", "shirt"])])
    spaces = [PairSpace.named(own.labels, schema.object.labels, np.arange(3)) for own in schema.states]
    spaces = with_absences(spaces, schema)
    heads = [generator.random((1, space.size)) * space.is_candidate for space in spaces]
    heads = [head / head.sum() for head in heads]
    evidence = ValueEvidence(generator.normal(size=(1, 4)), 0.7, generator.normal(size=2))
    tables = [head.reshape(-1, 3) for head in heads]
    objects = sum(table.sum(axis=0) for table in tables) / 2
    drawn = tables[0] / tables[0].sum(axis=0) @ objects
    sets = every_set(evidence.logits[0] + 0.7 * np.log(drawn / drawn[1:].sum()), evidence.sizes, [1, 2, 3])
    expected = {}
    for kind, name in enumerate(schema.object.labels):
        for own, chance in ({(): 1.0} if name == "glass" else sets).items():
            for pattern in [0] if name == "bra" else [1, 2]:
                labels = (join_values(colours.labels[x] for x in own), patterns.text_of(pattern), name)
                expected[labels] = objects[kind] * chance * tables[1][pattern, kind] / tables[1][:, kind].sum()
    scored = Scored([Path("a")], heads, np.zeros(1, bool), {0: evidence})
    tags = next(ranked_tags(scored, schema, spaces, 100))
    found = {(*tag.states.values(), tag.object): tag.score for tag in tags}
    assert found == pytest.approx(expected)
    assert list(found)[1:] == sorted(list(found)[1:], key=expected.get, reverse=True)
    best_patterns = tables[1].max(axis=0) / tables[1].sum(axis=0)
    assert tags[0].object == schema.object.labels[np.argmax(objects * best_patterns)]
    assert tags[0].score == max(tag.score for tag in tags if tag.object == tags[0].object)
    assert next(ranked_tags(scored, schema, spaces, 1)) == tags[:1]
    assert best_answer(factors(heads, spaces), scored.values).score[0] == pytest.approx(tags[0].score)
