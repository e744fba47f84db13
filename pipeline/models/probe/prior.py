"""The logits that an attribute's labels have before any photo is labelled. It runs on arrays and on tensors alike."""

from typing import NamedTuple

import numpy as np

from pipeline.core.array_maths import Array, constant_for, library_of

# What a cosine is multiplied by to make a logit. CLIP and SigLIP learn about this.
TEXT_SCALE = 100.0
# No label is less likely than this, whatever a saved model says, so that labels can still correct it.
LEAST_PROBABILITY = 1e-4


class Prior(NamedTuple):
    """`names`, (embedding width, labels), are the labels' vectors from the text tower, or zeros if there is none.

    `inherited`, (a saved model's labels, labels), marks what each label of that model is now. It is None without one.
    """

    names: np.ndarray
    inherited: np.ndarray | None = None

    def logits(self, embeddings: Array, opinions: Array = None) -> Array:
        """Return (photos, labels), from unit embeddings and the saved model's probabilities of its own labels.

        A label that the saved model lacks gets the odds against the others that the text gives it.
        """
        library, by_name = library_of(embeddings), embeddings @ constant_for(embeddings, TEXT_SCALE * self.names)
        if self.inherited is None:
            return by_name
        is_known = constant_for(embeddings, self.inherited.sum(axis=0) > 0)
        by_model = library.log(opinions @ constant_for(embeddings, self.inherited) + LEAST_PROBABILITY)
        known = library.where(is_known, by_name, -2 * TEXT_SCALE)
        best = library.amax(known, axis=1, keepdims=True)
        odds = by_name - best - library.log(library.exp(known - best).sum(axis=1, keepdims=True))
        return library.where(is_known, by_model, odds)
