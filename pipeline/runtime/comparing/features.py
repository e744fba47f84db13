"""Encode photos once for all the models that share a backbone, and keep the features on disk meanwhile."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pipeline.core.progress import progress_bar
from pipeline.runtime.stream import refuse
from pipeline.runtime.tagger import Tagger

ROWS_AT_ONCE = 1024


class PhotoFeatures:
    """The features of some photos from one tagger's backbone, in a scratch file."""

    def __init__(self, tagger: Tagger, photos: Sequence[str], file: Path) -> None:
        paths = list(map(Path, dict.fromkeys(photos)))
        self._row_of = {path: row for row, path in enumerate(paths)}
        self._features = np.memmap(file, np.float32, "w+", shape=(len(paths), tagger.model.spec.total_width))
        with progress_bar("encode", len(paths), "image", if_slow=True) as bar:
            for names, features in tagger.features(paths, refuse):
                self._features[[self._row_of[name] for name in names]] = features
                bar.update(len(names))

    def batches(self, photos: Sequence[str], size: int = ROWS_AT_ONCE) -> Iterator[tuple[list[Path], np.ndarray]]:
        """Yield some of these photos at a time, with their features, (photos, all arrays)."""
        for start in range(0, len(photos), size):
            paths = list(map(Path, photos[start : start + size]))
            yield paths, np.asarray(self._features[[self._row_of[path] for path in paths]])

    def blocks(self, photos: Sequence[str]) -> Iterator[np.ndarray]:
        return (features for _, features in self.batches(photos))


def encode_for_each(taggers: Sequence[Tagger], photos: Sequence[str], scratch: Path) -> list[PhotoFeatures]:
    """Return the photos' features for each tagger. One with the first's backbone gets the first's features."""
    features = [PhotoFeatures(taggers[0], photos, scratch / "features-0")]
    for number, other in enumerate(taggers[1:], 1):
        is_shared = _share_backbone(taggers[0], other, photos[0])
        features.append(features[0] if is_shared else PhotoFeatures(other, photos, scratch / f"features-{number}"))
    return features


def _share_backbone(one: Tagger, other: Tagger, photo: str) -> bool:
    """Tell whether two taggers encode alike. Fine-tuning or quantising can part equal specs, so one photo is tried."""
    if one.model.spec.digest != other.model.spec.digest:
        return False
    ours, theirs = (next(tagger.features([Path(photo)], refuse))[1] for tagger in (one, other))
    return np.allclose(ours, theirs, rtol=0, atol=1e-5 * np.abs(ours).max())
