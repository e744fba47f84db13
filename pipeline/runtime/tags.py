"""A tag, and the ranking that turns probabilities into tags."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK, Schema, join_values
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.joint import Candidate, best_candidates, factors, without_states
from pipeline.runtime.value_sets import ValueEvidence, ValueSets


class Tag(NamedTuple):
    """One answer for a photo: a label for every attribute.

    `score` is the probability that all its labels are right, and `seen` says whether training showed them together.
    `states` has the label of each state attribute by name, and `state` is the first of those. `state_scores`,
    `state_score` and `object_score` are the probabilities of those labels on their own. If details were asked for,
    `probabilities` has the probability of every label of every attribute.

    An attribute with several values has a text such as "black; white", whose score is that of exactly this set.
    `probabilities` always has each of those values' own.
    """

    image: str
    rank: int
    state: str
    object: str
    score: float
    seen: bool
    state_score: float
    object_score: float
    unfamiliar: bool
    states: dict[str, str]
    state_scores: dict[str, float]
    probabilities: dict[str, dict[str, float]]


class Scored(NamedTuple):
    """Some images, each head's probabilities, (images, pairs), and which images are unfamiliar, (images,).

    `values` has the evidence on each state attribute that may have several, by its place.
    """

    images: Sequence[Path]
    probabilities: list[np.ndarray]
    unfamiliar: np.ndarray
    values: Mapping[int, ValueEvidence] = {}

    def only(self, rows: Sequence[int]) -> "Scored":
        """Return the images at those places."""
        places = list(rows)
        probabilities = [own[places] for own in self.probabilities]
        values = {place: own._replace(logits=own.logits[places]) for place, own in self.values.items()}
        return Scored([self.images[place] for place in places], probabilities, self.unfamiliar[places], values)

    @classmethod
    def mean_of(cls, photos: Sequence["Scored"]) -> "Scored":
        """Return one image that stands for a product: the mean of its photos, of which each is a `Scored` of one."""
        probabilities = [np.mean(own, axis=0) for own in zip(*(x.probabilities for x in photos), strict=True)]
        values = {
            place: own._replace(logits=np.mean([photo.values[place].logits for photo in photos], axis=0))
            for place, own in photos[0].values.items()
        }
        return photos[0]._replace(probabilities=probabilities, values=values)


class _Choice(NamedTuple):
    """The labels that a tag gives one attribute, their score, and the probability of each of its labels, (labels,)."""

    labels: tuple[int, ...]
    score: float
    probabilities: np.ndarray


# The score of a whole tag, and its choice for each attribute.
_Choices = tuple[float, list[_Choice]]


def ranked_tags(
    scored: Scored, schema: Schema, spaces: Sequence[PairSpace], top_k: int, details: bool = False
) -> Iterator[list[Tag]]:
    """Yield each image's best `top_k` tags."""
    if top_k < 1:
        raise CzslError(f"top_k is {top_k}. Ask for at least one tag.")
    joint = factors(scored.probabilities, spaces)
    by_label = joint.label_probabilities()

    def completed(image: int, candidate: Candidate) -> list[_Choices]:
        """Return the best tags that have the candidate's single labels."""
        labels = zip(candidate.labels, by_label, strict=True)
        tags = [(candidate.score, [_Choice((label,), float(own[image, label]), own[image]) for label, own in labels])]
        for place, evidence in scored.values.items():
            is_candidate = joint.states_given_object[place][[image], :, candidate.labels[-1]] > 0
            sets = evidence._replace(logits=evidence.logits[[image]]).sets(by_label[place][[image]], is_candidate)
            tags = _with_sets(tags, place, sets, top_k)
        return tags

    for image, candidates in enumerate(best_candidates(*without_states(joint, spaces, scored.values), top_k)):
        # The first tag's object is chosen without the sets, or one that has no values would win by being sure of that.
        first, *others = (tag for candidate in candidates for tag in completed(image, candidate))
        best = [first, *_best(others, top_k - 1)]
        name, unfamiliar = str(scored.images[image]), bool(scored.unfamiliar[image])
        yield [_tag(name, rank, *tag, unfamiliar, schema, spaces, details) for rank, tag in enumerate(best, 1)]


def _with_sets(tags: list[_Choices], place: int, sets: ValueSets, top_k: int) -> list[_Choices]:
    """Return the best tags that come of giving the attribute at that place each of its best sets."""
    probabilities = sets.value_probabilities()[0]
    options = [_Choice(labels, score, probabilities) for score, labels in islice(sets.ranked(), top_k)]
    longer = [(score * x.score, [*rest[:place], x, *rest[place + 1 :]]) for score, rest in tags for x in options]
    return _best(longer, top_k)


def _best(tags: list[_Choices], count: int) -> list[_Choices]:
    return sorted(tags, key=lambda tag: -tag[0])[:count]


def _tag(
    image: str,
    rank: int,
    score: float,
    choices: list[_Choice],
    unfamiliar: bool,
    schema: Schema,
    spaces: Sequence[PairSpace],
    details: bool,
) -> Tag:
    texts, probabilities = [], {}
    for attribute, choice in zip(schema.attributes, choices, strict=True):
        values = list(map(attribute.text_of, choice.labels))
        texts.append(join_values(values) if attribute.several else values[0])
        if details or attribute.several:
            shown = range(len(attribute.labels)) if details else choice.labels
            own = {attribute.labels[label]: float(choice.probabilities[label]) for label in shown}
            own.pop(BLANK, None)
            probabilities[attribute.name] = own
    (*states, object_), state_names = texts, schema.names[:-1]
    state_choices = zip(spaces, choices, strict=False)
    pairs = ((space, state * space.objects + choices[-1].labels[0]) for space, x in state_choices for state in x.labels)
    return Tag(
        image=image,
        rank=rank,
        state=states[0],
        object=object_,
        score=score,
        seen=all(space.is_seen[pair] for space, pair in pairs),
        state_score=choices[0].score,
        object_score=choices[-1].score,
        unfamiliar=unfamiliar,
        states=dict(zip(state_names, states, strict=True)),
        state_scores={name: choice.score for name, choice in zip(state_names, choices, strict=False)},
        probabilities=probabilities,
    )
