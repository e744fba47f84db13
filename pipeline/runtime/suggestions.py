"""The photos that a saved model would learn most from, in the order of the labelling app."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.runtime.answer import best_answer
from pipeline.runtime.choosing import most_worth_labelling
from pipeline.runtime.joint import factors
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.tags import Scored


def suggestions(model: SavedModel, batches: Iterable[tuple[Scored, np.ndarray]], count: int) -> list[str]:
    """Return the names of up to `count` different photos. Each batch comes with its features, (images, all arrays)."""
    if not isinstance(count, Integral) or count < 0:
        raise CzslError(f"The count is {count!r}. Give the number of photos that you want to label, such as 50.")
    photos: dict[str, tuple[np.ndarray, float]] = {}
    for scored, features in batches:
        scores = best_answer(factors(scored.probabilities, model.default_spaces), scored.values).score
        rows = zip(model.embeddings(features).copy(), 1 - scores, strict=True)
        photos.update(zip(map(str, scored.images), rows, strict=True))
    if not photos:
        return []
    names, (embeddings, doubt) = list(photos), map(np.array, zip(*photos.values(), strict=True))
    embeddings -= embeddings.mean(axis=0)
    is_open = np.ones(len(names), bool)
    return [names[place] for place in most_worth_labelling(embeddings, doubt, count, is_open, ~is_open)]
