"""Each image's best tag, as masks over the labels. It runs on arrays and on tensors alike."""

from collections.abc import Mapping
from typing import NamedTuple

from pipeline.core.array_maths import Array, as_float64, is_largest, library_of
from pipeline.runtime.joint import Factors
from pipeline.runtime.value_sets import ValueEvidence


class Answer(NamedTuple):
    """The lists have an item for each attribute, with the object's last.

    `chosen` masks the tag's labels and `probabilities` has each label's own, (images, labels). `scores` is the
    probability that an attribute's tag is right, and `score` that all are, (images,).
    """

    chosen: list[Array]
    probabilities: list[Array]
    scores: list[Array]
    score: Array


def best_answer(joint: Factors, values: Mapping[int, ValueEvidence]) -> Answer:
    """Return the likeliest tags. `values` are by the place of each state attribute that may have several."""
    library, by_object = library_of(joint.objects), joint.objects
    for place, table in enumerate(joint.states_given_object):
        if place not in values:
            by_object = by_object * library.amax(table, axis=1)
    is_object, score = is_largest(by_object), library.amax(by_object, axis=1)
    chosen, probabilities, set_scores = [], joint.label_probabilities(), {}
    for place, table in enumerate(joint.states_given_object):
        given_object = (table * as_float64(is_object)[:, None]).sum(axis=2)
        if place in values:
            sets = values[place].sets(probabilities[place], given_object > 0)
            is_held, set_scores[place] = sets.best()
            chosen.append(is_held)
            probabilities[place] = sets.value_probabilities()
            score = score * set_scores[place]
        else:
            chosen.append(is_largest(given_object))
    chosen.append(is_object)
    scores = [(own * as_float64(mask)).sum(axis=1) for own, mask in zip(probabilities, chosen, strict=True)]
    return Answer(chosen, probabilities, [set_scores.get(place, own) for place, own in enumerate(scores)], score)
