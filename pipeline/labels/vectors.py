"""The vectors of a dataset's labels, and their file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.errors import CzslError, some_of
from pipeline.labels.encoder import encode_phrases
from pipeline.labels.word_vectors import look_up_phrases
from pipeline.labels.words import label_words
from pipeline.settings.data import EmbedSettings
from pipeline.storage.arrays import read_arrays, write_arrays
from pipeline.storage.formats import Format

LABEL_VECTORS = Format("label vector file", 1, "Run `czsl-stage embed`, or `dvc repro`, to make it again.")


@dataclass(frozen=True)
class LabelVectors:
    """Unit vectors, (states, width) and (objects, width), and the encoder or file that they came from."""

    states: list[str]
    objects: list[str]
    state_vectors: np.ndarray
    object_vectors: np.ndarray
    origin: str

    def write(self, path: Path) -> None:
        arrays = {"state_vectors": self.state_vectors, "object_vectors": self.object_vectors}
        about = {"states": self.states, "objects": self.objects, "origin": self.origin}
        write_arrays(path, LABEL_VECTORS, arrays, about)

    @classmethod
    def read(cls, path: Path) -> "LabelVectors":
        arrays, about = read_arrays(path, LABEL_VECTORS)
        if not arrays:
            raise CzslError(f"{path} holds no vectors. {LABEL_VECTORS.remedy}")
        return cls(**about, state_vectors=arrays["state_vectors"], object_vectors=arrays["object_vectors"])


def embed_labels(states: Sequence[str], objects: Sequence[str], settings: EmbedSettings, base: Path) -> LabelVectors:
    """Paths in the settings are relative to `base`."""
    labels = [*states, *objects]
    phrases = [" ".join(label_words(label, settings.spellings)) for label in labels]
    if settings.vectors is not None:
        vectors = look_up_phrases(phrases, base / Path(settings.vectors).expanduser())
    else:
        folder = base / Path(settings.encoder).expanduser()
        vectors = encode_phrases(phrases, str(folder) if folder.is_dir() else settings.encoder)
    origin, lengths = settings.vectors or settings.encoder, np.linalg.norm(vectors, axis=1, keepdims=True)
    if blank := [labels[index] for index in np.flatnonzero(lengths == 0)]:
        raise CzslError(f"{origin} gives zeros for {some_of(blank)}. Give each a spelling under embed.spellings.")
    vectors = (vectors / lengths).astype(np.float32)
    return LabelVectors(list(states), list(objects), vectors[: len(states)], vectors[len(states) :], origin)
