"""A model's accuracy on each pair that a split shows."""

from typing import Any

import numpy as np

from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.results import as_columns
from pipeline.evaluation.top_pairs import NO_PAIR


def accuracy_by_pair(evaluation: Evaluation, bias: float) -> dict[str, list[Any]]:
    """Return the columns `pair`, its `accuracy` in percent at that bias, and what it is most often `taken for`.

    The last is None for a pair whose images are all right.
    """
    predicted, records = evaluation.top_pairs.predict(bias), []
    for pair in np.unique(evaluation.truth).tolist():
        answers = predicted[evaluation.truth == pair]
        mistakes = answers[(answers != pair) & (answers != NO_PAIR)]
        commonest = int(np.bincount(mistakes).argmax()) if len(mistakes) else None
        accuracy = 100 * float(np.mean(answers == pair))
        records.append({"pair": pair, "accuracy": accuracy, "taken for": commonest})
    return as_columns(records)
