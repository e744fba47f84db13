"""The token cache: the tokens of one level of an image tower, by content hash and in half precision."""

import logging
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.core.errors import CzslError, counted
from pipeline.core.wording import extract_setting
from pipeline.data.manifest import Pictures
from pipeline.encoders.features.extraction import fill_store
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.features.versions import store_folder
from pipeline.encoders.tokens import TOKENS, token_shape, with_tokens
from pipeline.runtime.spec import FeatureSpec

log = logging.getLogger(__name__)

HALF = np.finfo(np.float16)
# The disk must keep this much free, for the features and the models that follow.
SPARE_BYTES = 10**9


class TokenStore(FeatureStore):
    """A feature store of packed tokens. It has the feature store's format and version, and `clean` frees it alike.

    It is filled by the encoder of its own `spec`, which gives the pooled features too. Those go to their usual store,
    so that one pass over the photos serves both.
    """

    def __init__(self, cache: Path, spec: FeatureSpec, level: int) -> None:
        self.spec, self._packed_width = with_tokens(spec, level), token_shape(spec, level).packed_width
        self._pooled = FeatureStore(store_folder(cache, spec))
        super().__init__(store_folder(cache, replace(self.spec, arrays=[TOKENS])))

    def add(self, features: Mapping[str, np.ndarray]) -> None:
        pooled_width = self.spec.total_width - self._packed_width
        self._pooled.add({name: row[:pooled_width] for name, row in features.items() if name not in self._pooled})
        tokens = {name: row[pooled_width:].clip(HALF.min, HALF.max) for name, row in features.items()}
        super().add({name: row.astype(np.float16) for name, row in tokens.items()})

    def fill(self, pictures: Pictures, load_encoder: Callable[[FeatureSpec], Any], device: str) -> None:
        """Encode the pictures that are not here yet, if the disk has room. A run that is stopped keeps its work."""
        if any(self.lacking(pictures.rows)):
            self.require_room(pictures)
            fill_store(pictures, self.spec, self, lambda: load_encoder(self.spec), device)

    def require_room(self, pictures: Pictures) -> None:
        """Say how much disk the tokens of the pictures that are not here yet will take. Raise if there is less."""
        count = sum(1 for _ in self.lacking(pictures.rows))
        if not count:
            return
        needed = count * self._packed_width * HALF.dtype.itemsize
        free = shutil.disk_usage(next(path for path in (self.folder, *self.folder.parents) if path.exists())).free
        cost = f"The tokens of {counted(count, 'photo')} take {_size(needed)} in {self.folder.parents[1]}"
        if needed + SPARE_BYTES > free:
            smaller = "" if self.spec.reduced_decoding else f" With {extract_setting('fast', True)} they take a third."
            raise CzslError(
                f"{cost}, and that disk has only {_size(free)} free, of which {_size(SPARE_BYTES)} must stay so. "
                f"Free some, as `czsl-stage clean` does, or set CZSL_CACHE to a folder on another disk.{smaller}"
            )
        # It is a warning, so that Python shows it without set-up.
        log.warning("%s, which has %s free. `czsl-stage clean --all` deletes them.", cost, _size(free))


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
