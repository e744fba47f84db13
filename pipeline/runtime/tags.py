"""A tag, and the ranking that turns probabilities into tags."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.core.schema import BLANK, Schema
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.joint import Candidate, best_candidates, factors


class Tag(NamedTuple):
    """One answer for a photo: a label for every attribute.

    `score` is the probability that all its labels are right, and `seen` says whether training showed them together.
    `states` has the label of each state attribute by name, and `state` is the first of those. `state_scores`,
    `state_score` and `object_score` are the probabilities of those labels on their own. If details were asked for,
    `probabilities` has the probability of every label of every attribute.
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
    """Some images, each head's probabilities, (images, pairs), and which images are unfamiliar, (images,)."""

    images: Sequence[Path]
    probabilities: list[np.ndarray]
    unfamiliar: np.ndarray

    def only(self, rows: Sequence[int]) -> "Scored":
        """Return the images at those places."""
        places = list(rows)
        return Scored(
            [self.images[x] for x in places], [x[places] for x in self.probabilities], self.unfamiliar[places]
        )

    @classmethod
    def mean_of(cls, photos: Sequence["Scored"]) -> "Scored":
        """Return one image that stands for a product: the mean of its photos, of which each is a `Scored` of one."""
        probabilities = [np.mean(own, axis=0) for own in zip(*(x.probabilities for x in photos), strict=True)]
        return photos[0]._replace(probabilities=probabilities)


def ranked_tags(
    scored: Scored, schema: Schema, spaces: Sequence[PairSpace], top_k: int, details: bool = False
) -> Iterator[list[Tag]]:
    """Yield each image's best `top_k` tags."""
    if top_k < 1:
        raise CzslError(f"top_k is {top_k}. Ask for at least one tag.")
    joint = factors(scored.probabilities, spaces)
    by_label, state_names = joint.label_probabilities(), schema.names[:-1]

    def tag(image: int, rank: int, candidate: Candidate) -> Tag:
        *states, object_ = (x.text_of(label) for x, label in zip(schema.attributes, candidate.labels, strict=True))
        *state_scores, object_score = (float(x[image, y]) for x, y in zip(by_label, candidate.labels, strict=True))
        pairs = (state * spaces[0].objects + candidate.labels[-1] for state in candidate.labels[:-1])
        return Tag(
            image=str(scored.images[image]),
            rank=rank,
            state=states[0],
            object=object_,
            score=candidate.score,
            seen=all(space.is_seen[pair] for space, pair in zip(spaces, pairs, strict=True)),
            state_score=state_scores[0],
            object_score=object_score,
            unfamiliar=bool(scored.unfamiliar[image]),
            states=dict(zip(state_names, states, strict=True)),
            state_scores=dict(zip(state_names, state_scores, strict=True)),
            probabilities=_by_name(schema, [table[image] for table in by_label]) if details else {},
        )

    for image, candidates in enumerate(best_candidates(joint, spaces, top_k)):
        yield [tag(image, rank, candidate) for rank, candidate in enumerate(candidates, 1)]


def _by_name(schema: Schema, probabilities: list[np.ndarray]) -> dict[str, dict[str, float]]:
    return {
        attribute.name: {label: x for label, x in zip(attribute.labels, own.tolist(), strict=True) if label != BLANK}
        for attribute, own in zip(schema.attributes, probabilities, strict=True)
    }
