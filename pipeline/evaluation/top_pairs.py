"""Each image's best seen and best unseen candidate.

A bias moves all unseen candidates together, so these two decide the prediction at every bias, and no array of
images × pairs is needed. Scores are compared in float64, and among equal scores the lowest pair wins.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.evaluation.space import PairSpace

NO_PAIR = -1
# The most scores held at once. Blocks of this size stay in the processor's cache.
BLOCK = 1 << 17
FIRST_WIDTH = 8
# Up to this many candidates, scoring them all is faster than searching.
FEW_CANDIDATES = 256


class Best(NamedTuple):
    """A pair and its score, (images,) each. Without candidates: `NO_PAIR` and -inf."""

    pair: np.ndarray
    score: np.ndarray


@dataclass(frozen=True)
class TopPairs:
    seen: Best
    unseen: Best

    def unseen_wins(self, bias: float) -> np.ndarray:
        """Where the best unseen candidate leads once `bias` is added to it. (images,)."""
        with np.errstate(invalid="ignore"):
            lifted = self.unseen.score + bias
        ahead = (lifted > self.seen.score) | ((lifted == self.seen.score) & (self.unseen.pair < self.seen.pair))
        return (self.unseen.pair != NO_PAIR) & (ahead | (self.seen.pair == NO_PAIR))

    def predict(self, bias: float) -> np.ndarray:
        return np.where(self.unseen_wins(bias), self.unseen.pair, self.seen.pair)


def dense_top_pairs(blocks: Iterable[np.ndarray], space: PairSpace) -> TopPairs:
    """From any scores, given as blocks of (some images, pairs)."""
    seen, unseen = [], []
    for block in blocks:
        seen.append(_best_of(block.take(space.seen, axis=1), space.seen))
        unseen.append(_best_of(block.take(space.unseen, axis=1), space.unseen))
    return TopPairs(_joined(seen), _joined(unseen))


def joined_top_pairs(parts: list[TopPairs]) -> TopPairs:
    return TopPairs(_joined([part.seen for part in parts]), _joined([part.unseen for part in parts]))


def product_top_pairs(state_scores: np.ndarray, object_scores: np.ndarray, space: PairSpace) -> TopPairs:
    """For scores that are a product of (images, states) and (images, objects)."""
    states, objects = np.asarray(state_scores, np.float64), np.asarray(object_scores, np.float64)
    can_bound = len(states) > 0 and states.min() >= 0 and objects.min() >= 0
    kinds = [(space.seen, space.is_seen_candidate), (space.unseen, space.is_unseen_candidate)]
    bests = [Best(np.full(len(states), NO_PAIR), np.full(len(states), -np.inf)) for _ in kinds]
    pending, width = np.ones((len(kinds), len(states)), bool), FIRST_WIDTH
    # Look in the top k states × the top k objects, and widen k for the images where a bound leaves doubt.
    while can_bound:
        cells = min(width, states.shape[1]) * min(width, objects.shape[1])
        searched = [kind for kind, (pairs, _) in enumerate(kinds) if len(pairs) > max(FEW_CANDIDATES, 4 * cells)]
        if not len(doubtful := np.flatnonzero(pending[searched].any(axis=0))):
            break
        for part in row_blocks(len(doubtful), max(cells, states.shape[1] + objects.shape[1])):
            rows = doubtful[part]
            pairs, scores, bound = corner(states[rows], objects[rows], width)
            for kind in searched:
                allowed = np.where(kinds[kind][1][pairs], scores, -np.inf)
                winner = np.arange(len(rows)), allowed.argmax(axis=1)
                bests[kind].pair[rows], bests[kind].score[rows] = pairs[winner], allowed[winner]
                pending[kind, rows] = allowed[winner] <= bound
        width *= 3
    for best, rest, (pairs, _) in zip(bests, pending, kinds, strict=True):
        if rest.any():
            best.pair[rest], best.score[rest] = _score_all(states[rest], objects[rest], pairs)
    return TopPairs(*bests)


def _score_all(states: np.ndarray, objects: np.ndarray, pairs: np.ndarray) -> Best:
    products = (all_products(states[rows], objects[rows], pairs) for rows in row_blocks(len(states), len(pairs)))
    return _joined([_best_of(scores, pairs) for scores in products])


def all_products(states: np.ndarray, objects: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(images, states), (images, objects) and (pairs,) to (images, pairs)."""
    state_of = pairs // objects.shape[1]
    return states.take(state_of, 1) * objects.take(pairs - state_of * objects.shape[1], 1)


def corner(states: np.ndarray, objects: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of the top primitives in order, their scores, and the most that any pair outside them can score."""
    top_states, state_scores, next_state = _top(states, width)
    top_objects, object_scores, next_object = _top(objects, width)
    pairs = (top_states[:, :, None] * objects.shape[1] + top_objects[:, None, :]).reshape(len(states), -1)
    scores = (state_scores[:, :, None] * object_scores[:, None, :]).reshape(len(states), -1)
    return pairs, scores, np.maximum(next_state * object_scores.max(axis=1), state_scores.max(axis=1) * next_object)


def _top(scores: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best `width` columns of each row in index order, their scores, and the best score left out (or 0)."""
    if width >= scores.shape[1]:
        return np.broadcast_to(np.arange(scores.shape[1]), scores.shape), scores, np.zeros(len(scores))
    order = np.argpartition(scores, -width - 1, axis=1)
    top = np.sort(order[:, -width:], axis=1)
    return top, np.take_along_axis(scores, top, axis=1), scores[np.arange(len(scores)), order[:, -width - 1]]


def _best_of(scores: np.ndarray, pairs: np.ndarray) -> Best:
    if not len(pairs):
        return Best(np.full(len(scores), NO_PAIR), np.full(len(scores), -np.inf))
    winner = scores.argmax(axis=1)
    return Best(pairs[winner], scores[np.arange(len(scores)), winner].astype(np.float64))


def row_blocks(rows: int, row_size: int, block: int = BLOCK) -> Iterator[slice]:
    step = max(1, block // max(1, row_size))
    return (slice(start, start + step) for start in range(0, rows, step))


def _joined(parts: list[Best]) -> Best:
    parts = parts or [Best(np.empty(0, np.int64), np.empty(0))]
    return Best(np.concatenate([part.pair for part in parts]), np.concatenate([part.score for part in parts]))
