"""The private record of the photos that a model trained on, and finding those photos again among others.

A record lies among the model's reports, and is named after the model's id. So it is never taken for another model's,
and it is still found when its model has been copied to another name and a new one has been trained in its place.
"""

import contextlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.core.storage.arrays import read_arrays, write_arrays
from pipeline.core.storage.file_sets import current_file
from pipeline.core.storage.formats import Format
from pipeline.data.manifest import Row
from pipeline.data.reading.columns import id_key
from pipeline.data.splits.copies import Link, group_names, near_copies
from pipeline.data.splits.lookalikes import Lookalikes, colours_of
from pipeline.data.splits.shots import SHOT_COLOUR, Blocks, Likeness, ShotSpace, shot_links
from pipeline.runtime.model_folder import DESCRIPTION, EXPORT
from pipeline.runtime.reports_folder import reports_folder

log = logging.getLogger(__name__)

RECORD = Format("record of training photos", 1, "Delete it, or make it again with `czsl-stage fit`.")
RECORDS = "trained-on"
# The records of this many models stay in one folder of reports, so that earlier models can still be compared.
KEPT_RECORDS = 10


@dataclass(frozen=True)
class TrainingRecord:
    """The `hashes` of a model's training photos, the ids of their `products`, and what finds their lookalikes.

    `signatures`, uint8 (photos, bytes), and `vectors`, (photos, width), are in the order of `hashes`. Without a
    `likeness`, repeated shots cannot be told. `partial_source` is the table that stands in for a missing record.
    """

    hashes: list[str]
    products: frozenset[str]
    signatures: np.ndarray
    tells_copies: bool = True
    space: ShotSpace | None = None
    vectors: np.ndarray | None = None
    likeness: Likeness | None = None
    partial_source: Path | None = None

    def copies_among(self, signatures: dict[str, bytes]) -> set[str]:
        """Return the hashes of those pictures that are near copies of training photos. `signatures` are by hash."""
        if not self.tells_copies:
            return set()
        own = dict(zip(self.hashes, map(bytes, self.signatures), strict=True))
        return self._linked(signatures, near_copies(own | signatures))

    def shots_among(self, hashes: Sequence[str], signatures: np.ndarray, features: Blocks) -> set[str]:
        """Return the hashes of those pictures that `fit` would take for further shots of a training photo."""
        if self.space is None or self.vectors is None or self.likeness is None:
            return set()
        vectors = np.concatenate([self.vectors, self.space.vectors(features)], dtype=np.float32)
        colours = colours_of(np.concatenate([self.signatures, signatures]))
        return self._linked(hashes, shot_links(vectors, [*self.hashes, *hashes], self.likeness, colours, SHOT_COLOUR))

    def _linked(self, hashes: Iterable[str], links: Sequence[Link]) -> set[str]:
        """Return those hashes from which a chain of links leads to a training photo."""
        pictures = [*self.hashes, *hashes]
        groups = group_names([Row("", "", "", sha256=picture) for picture in pictures], links)
        count = len(self.hashes)
        trained = set(groups[:count])
        return {picture for picture, group in zip(pictures[count:], groups[count:], strict=True) if group in trained}


def write_record(model: Path, reports: Path, photos: Lookalikes) -> None:
    """Record that the model in that folder trained on these photos, and delete the oldest records beyond the limit."""
    arrays = {
        "hashes": np.frombuffer(bytes.fromhex("".join(row.sha256 for row in photos.rows)), np.uint8).reshape(-1, 32),
        "signatures": photos.signatures,
        "vectors": photos.vectors.astype(np.float16),
        **photos.space._asdict(),
    }
    about = {
        "model": _id_of(model),
        "products": sorted({id_key(row.group) for row in photos.rows if row.group}),
        "tells_copies": photos.tells_copies,
        "likeness": photos.likeness,
    }
    write_arrays(reports / RECORDS / f"{_id_of(model)}.safetensors", RECORD, arrays, about)
    records = (reports / RECORDS).glob(f"{'[0-9a-f]' * 64}.safetensors")
    for old in sorted(records, key=lambda path: path.stat().st_mtime_ns)[:-KEPT_RECORDS]:
        old.unlink(missing_ok=True)


def find_record(model: Path) -> TrainingRecord | None:
    """Return the model's record from its own folder of reports, or from that of any model beside it."""
    model_id, own = _id_of(model), reports_folder(model)
    real = reports_folder(model.resolve())
    for folder in (own, real, *sorted(own.parent.glob("*-reports"))):
        with contextlib.suppress(OSError):  # another user's reports
            path = folder / RECORDS / f"{model_id}.safetensors"
            record = _read_record(path, model_id) if model_id and path.is_file() else None
            if record:
                return record
    return None


def _read_record(path: Path, model_id: str) -> TrainingRecord | None:
    try:
        arrays, about = read_arrays(path, RECORD)
    except CzslError as error:
        log.warning("%s", error)
        return None
    if about["model"] != model_id:
        return None
    return TrainingRecord(
        hashes=[row.tobytes().hex() for row in arrays["hashes"]],
        products=frozenset(about["products"]),
        signatures=arrays["signatures"],
        tells_copies=about["tells_copies"],
        space=ShotSpace(arrays["mean"], arrays["scale"]),
        vectors=arrays["vectors"],
        likeness=Likeness(*about["likeness"]) if about["likeness"] else None,
    )


def _id_of(model: Path) -> str:
    """Return the digest of the model's content. A model of czsl 0.2 or earlier has none."""
    return str(EXPORT.read_json(current_file(model, DESCRIPTION)).get("id", ""))
