"""Plots are most of a report's time. Those whose inputs have not changed are copied from the last report."""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

import numpy as np
import pandas as pd

from pipeline.datasets.manifest import Manifest
from pipeline.errors import CzslError
from pipeline.storage.arrays import Arrays, read_arrays, write_arrays
from pipeline.storage.digests import code_digest, value_digest
from pipeline.storage.formats import Format

ALBUM = Format("album of plots", 1, "They are drawn again.")
P = ParamSpec("P")


class Album:
    """`path` holds the last report's plots, by a digest of their inputs and of the code that drew them."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._tools = path, (code_digest(Path(__file__).parents[1]), version("matplotlib"))
        self._last: Arrays = {}
        self._now: Arrays = {}
        with contextlib.suppress(CzslError):
            self._last = read_arrays(path, ALBUM)[0] if path else {}

    def draw(self, plot: Callable[Concatenate[Path, P], None], path: Path, *inputs: P.args, **named: P.kwargs) -> None:
        """`plot` must read nothing but its arguments."""
        key = value_digest(self._tools, plot.__name__, _plain([inputs, named]))
        if key in self._last:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._last[key].tobytes())
        else:
            plot(path, *inputs, **named)
        self._now[key] = np.frombuffer(path.read_bytes(), np.uint8)

    def save(self) -> None:
        if self._path is not None:
            write_arrays(self._path, ALBUM, self._now, {})


def _plain(value: Any) -> Any:
    match value:
        case str() | int() | float() | None:
            return value
        case Manifest():
            return value.digest
        case pd.DataFrame():
            return value.to_csv(index=False)
        case np.ndarray():
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        case dict():
            return _plain(list(value.items()))
        case list() | tuple():
            return list(map(_plain, value))
    return _plain(asdict(value))
