"""A split's logits, some images at a time. An array of all images × all pairs may not fit in memory."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from pipeline.evaluation.top_pairs import row_blocks

# Each call yields the logits of all the images, in blocks of (some images, pairs).
LogitBlocks = Callable[[], Iterable[np.ndarray]]
LEAST_PROBABILITY = 1e-30


def product_logits(states: np.ndarray, objects: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the logs of the products of probabilities, (images, states) and (images, objects), as blocks of logits."""
    state_logs, object_logs = (np.log(np.maximum(part, LEAST_PROBABILITY, dtype=float)) for part in (states, objects))
    for rows in row_blocks(len(states), states.shape[1] * objects.shape[1]):
        yield (state_logs[rows, :, None] + object_logs[rows, None]).reshape(len(states[rows]), -1)
