"""Tags, and the ranking that makes them."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from pipeline.errors import CzslError
from pipeline.evaluation.space import PairSpace

# Called with a file that cannot be read, and the cause.
OnError = Callable[[Path, str], None]
OneImage = str | Path | bytes | Image.Image
Images = OneImage | Iterable[OneImage]


class Tag(NamedTuple):
    """`score` is a probability over the candidate pairs, and `seen` says whether training showed the pair."""

    image: str
    rank: int
    state: str
    object: str
    score: float
    seen: bool


def ranked_tags(
    images: list[Path], probabilities: np.ndarray, space: PairSpace, names: tuple[list[str], list[str]], top_k: int
) -> Iterator[Tag]:
    """The best `top_k` candidates of each image. `probabilities` is (images, pairs); among equals the lowest leads."""
    if top_k < 1:
        raise CzslError(f"top_k is {top_k}. Ask for at least one tag.")
    candidates = np.flatnonzero(space.is_candidate)
    top_k = min(top_k, len(candidates))
    for image, row in zip(images, probabilities[:, candidates], strict=True):
        best = np.flatnonzero(row >= np.partition(row, -top_k)[-top_k])
        for rank, index in enumerate(best[np.argsort(-row[best], kind="stable")[:top_k]], 1):
            state, name = divmod(int(candidates[index]), space.objects)
            yield Tag(
                str(image),
                rank,
                names[0][state],
                names[1][name],
                float(row[index]),
                bool(space.is_seen[candidates[index]]),
            )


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
