"""Tags, and the ranking that makes them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from pipeline.datasets.manifest import BLANK
from pipeline.errors import CzslError
from pipeline.evaluation.space import PairSpace
from pipeline.tagging.joint import best_tags, label_probabilities

# Called with a file that cannot be read, and the cause.
OnError = Callable[[Path, str], None]
OneImage = str | Path | bytes | Image.Image
Images = OneImage | Iterable[OneImage]
# A share of 0 or 1 would rule pairs out, whatever the photo shows.
LEAST_SHARE = 0.01


class Tag(NamedTuple):
    """`score` is a probability over the candidate pairs, and `seen` says whether training showed the pair."""

    image: str
    rank: int
    state: str
    object: str
    score: float
    seen: bool


class DetailedTag(NamedTuple):
    """A `Tag`, with each label's own probability. `states` has every state column's label, and `state` the first's."""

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


class Column(NamedTuple):
    """A state column with the objects. `space` holds the pairs that may be tags."""

    name: str
    states: list[str]
    objects: list[str]
    space: PairSpace


class Scored(NamedTuple):
    """Some images, each column's probabilities, (images, pairs), and which images are unfamiliar, (images,)."""

    images: Sequence[Path]
    probabilities: list[np.ndarray]
    unfamiliar: np.ndarray


def detailed_tags(scored: Scored, columns: Sequence[Column], top_k: int) -> Iterator[list[DetailedTag]]:
    """Each image's best `top_k` candidates."""
    if top_k < 1:
        raise CzslError(f"top_k is {top_k}. Ask for at least one tag.")
    spaces, names = [x.space for x in columns], [*(x.states for x in columns), columns[0].objects]
    titles, marginals = [x.name for x in columns], label_probabilities(scored.probabilities, spaces)

    def detailed(image: int, rank: int, score: float, tag: tuple[int, ...]) -> DetailedTag:
        *states, name = (labels[x] if labels[x] != BLANK else "" for labels, x in zip(names, tag, strict=True))
        *state_scores, object_score = (float(table[image, x]) for table, x in zip(marginals, tag, strict=True))
        seen = all(space.is_seen[x * space.objects + tag[-1]] for space, x in zip(spaces, tag, strict=False))
        plain = Tag(str(scored.images[image]), rank, states[0], name, score, seen)
        by_column = dict(zip(titles, states, strict=True)), dict(zip(titles, state_scores, strict=True))
        return DetailedTag(*plain, state_scores[0], object_score, bool(scored.unfamiliar[image]), *by_column)

    for image, ranked in enumerate(best_tags(scored.probabilities, spaces, top_k)):
        yield [detailed(image, rank, *candidate) for rank, candidate in enumerate(ranked, 1)]


def ranked_tags(
    images: list[Path], probabilities: np.ndarray, space: PairSpace, names: tuple[list[str], list[str]], top_k: int
) -> Iterator[Tag]:
    """`detailed_tags` for one state column, without the details. `probabilities` is (images, pairs)."""
    scored = Scored(images, [probabilities], np.zeros(len(images), bool))
    return (Tag(*tag[:6]) for tags in detailed_tags(scored, [Column("state", *names, space)], top_k) for tag in tags)


def bias_for(unseen_share: float) -> float:
    """For logits that weigh seen and unseen pairs alike."""
    share = min(max(unseen_share, LEAST_SHARE), 1 - LEAST_SHARE)
    return math.log(share / (1 - share))


def product_probabilities(scores: np.ndarray, space: PairSpace, bias: float) -> np.ndarray:
    """From products of probabilities, (images, pairs), to a distribution over the candidates that honours the bias.

    Adding the bias to each of thousands of unseen pairs would give the impossible ones most of the mass. So an image's
    unseen pairs are scaled together until the best of them has gained the bias. The winner is the protocol's.
    """
    # The floor keeps a ranking where every candidate's probability has rounded to zero.
    scores = np.where(space.is_candidate, np.maximum(scores, 1e-200), 0)
    if len(space.seen) and len(space.unseen):
        best = scores[:, space.unseen].max(axis=1, keepdims=True)
        scores[:, space.unseen] *= np.maximum(best + bias, 1e-12 * best) / best
    return scores / scores.sum(axis=1, keepdims=True)


def logit_probabilities(logits: np.ndarray, space: PairSpace, bias: float) -> np.ndarray:
    """The softmax over the candidates, after the unseen ones have gained the bias. (images, pairs)."""
    lifted = np.where(space.is_candidate, logits.astype(np.float64) + bias * ~space.is_seen, -np.inf)
    weights = space.is_candidate * np.exp(np.maximum(lifted - lifted.max(axis=1, keepdims=True), -600))
    return weights / weights.sum(axis=1, keepdims=True)
