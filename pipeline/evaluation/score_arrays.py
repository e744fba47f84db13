"""Read and check the arrays in which another program gives its scores. docs/evaluation.md lists them."""

import contextlib
import logging
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pipeline.core.errors import CzslError, first_line, suggestion
from pipeline.evaluation.logit_blocks import LogitBlocks, product_logits
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import TopPairs, dense_top_pairs, product_top_pairs, row_blocks

log = logging.getLogger(__name__)

REQUIRED = ("states", "objects", "train_pairs")
ARRAYS = (*REQUIRED, "state_scores", "object_scores", "pair_scores", "candidate_pairs", "features")
BLOCK_SCORES = 1 << 22


class PairScores(NamedTuple):
    """Pair scores of shape (images, states, objects). Each call of `blocks` yields them, some images at a time."""

    shape: tuple[int, ...]
    blocks: LogitBlocks


@dataclass(frozen=True)
class ScoredImages:
    """Images with their true pairs, (images,), and their scores. `blocks` yields these as (some images, pairs).

    If the scores are a product, `factors` are the states' and the objects', and `blocks` yields the products' logs.
    Only adaptation at test time reads the `features`, (images, width).
    """

    truth: np.ndarray
    space: PairSpace
    blocks: LogitBlocks
    features: np.ndarray | None
    factors: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, given: Mapping[str, ArrayLike | None]) -> "ScoredImages":
        """Check the arrays, of which those that are None count as absent."""
        for name in sorted(given.keys() - set(ARRAYS)):
            log.warning("The array '%s' is not used. %s", name, suggestion(name, ARRAYS))
        arrays = {name: np.asarray(array) for name, array in given.items() if array is not None}
        dense = arrays.pop("pair_scores", None)
        return _checked(arrays, None if dense is None else _in_blocks(dense))

    def top_pairs(self) -> TopPairs:
        if self.factors is None:
            return dense_top_pairs(self.blocks(), self.space)
        return product_top_pairs(*self.factors, self.space)


@contextlib.contextmanager
def opened_scores(path: Path) -> Iterator[ScoredImages]:
    """Yield the images in an .npz file, which errors then name. `pair_scores` is streamed, so it may be large."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            for name in members.keys() - set(ARRAYS):
                log.warning("%s: the array '%s' is not used. %s", path, name, suggestion(name, ARRAYS))
            files = {name: archive.open(members[name]) for name in ARRAYS if name in members}
            dense = _streamed(files.pop("pair_scores")) if "pair_scores" in files else None
            arrays = {name: np.lib.format.read_array(file, allow_pickle=False) for name, file in files.items()}
            yield _checked(arrays, dense)
    except CzslError as error:
        raise CzslError(f"{path}: {error}") from error
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CzslError(
            f"{path} cannot be read as an .npz of plain numbers: {first_line(error)}. Save it again with numpy.savez."
        ) from error


def _checked(arrays: Mapping[str, np.ndarray], dense: PairScores | None) -> ScoredImages:
    for name in REQUIRED:
        if name not in arrays:
            raise CzslError(f"the array '{name}' is missing. Add it: docs/evaluation.md lists the arrays.")
    images, states, objects = _shape(arrays, dense)
    for name in ("states", "objects"):
        if arrays[name].shape != (images,):
            raise CzslError(f"'{name}' has shape {arrays[name].shape}. Give one label for each of {images} images.")
    truth = _indices("states", arrays["states"], states) * objects + _indices("objects", arrays["objects"], objects)
    seen = _pairs("train_pairs", arrays["train_pairs"], states, objects)
    candidates = None
    if "candidate_pairs" in arrays:
        candidates = np.union1d(seen, _pairs("candidate_pairs", arrays["candidate_pairs"], states, objects))
    space = PairSpace(states, objects, seen, candidates)
    features = arrays.get("features")
    if features is not None:
        is_numeric = features.dtype.kind in "iuf" and np.isfinite(features).all()
        if not is_numeric or features.ndim != 2 or len(features) != images or not features.size:
            raise CzslError(f"'features' must hold a row of finite numbers for each of {images} images.")
    if dense is None:
        factors = _finite("state_scores", arrays["state_scores"]), _finite("object_scores", arrays["object_scores"])
        return ScoredImages(truth, space, partial(product_logits, *factors), features, factors)

    def blocks() -> Iterator[np.ndarray]:
        return (_finite("pair_scores", block).reshape(len(block), -1) for block in dense.blocks())

    return ScoredImages(truth, space, blocks, features)


def _shape(arrays: Mapping[str, np.ndarray], dense: PairScores | None) -> tuple[int, ...]:
    """Return the numbers of images, states and objects. Raise unless the scores come in one of the two forms."""
    factors = [arrays[name].shape for name in ("state_scores", "object_scores") if name in arrays]
    if len(factors) != (2 if dense is None else 0):
        raise CzslError("give either 'state_scores' and 'object_scores', or 'pair_scores'.")
    if dense is not None:
        if len(dense.shape) != 3 or not all(dense.shape):
            raise CzslError(f"'pair_scores' has shape {dense.shape}. Give it as images × states × objects.")
        return dense.shape
    if any(len(shape) != 2 or not all(shape) for shape in factors) or factors[0][0] != factors[1][0]:
        raise CzslError(
            f"'state_scores' and 'object_scores' have shapes {factors[0]} and {factors[1]}. "
            "Give them as images × states and images × objects."
        )
    return (*factors[0], factors[1][1])


def _indices(name: str, array: np.ndarray, count: int) -> np.ndarray:
    if array.dtype.kind not in "iuf" or not ((array == np.round(array)) & (array >= 0) & (array < count)).all():
        raise CzslError(f"'{name}' must hold whole numbers from 0 to {count - 1}: indices into the scores.")
    return array.astype(np.int64)


def _pairs(name: str, array: np.ndarray, states: int, objects: int) -> np.ndarray:
    if array.ndim != 2 or array.shape[1] != 2 or not len(array):
        raise CzslError(f"'{name}' has shape {array.shape}. Give one row of (state, object) for each pair.")
    return np.unique(_indices(name, array[:, 0], states) * objects + _indices(name, array[:, 1], objects))


def _finite(name: str, scores: np.ndarray) -> np.ndarray:
    if scores.dtype.kind not in "biuf" or not np.isfinite(scores).all():
        raise CzslError(f"'{name}' must hold finite numbers. To rule pairs out, use 'candidate_pairs'.")
    return scores


def _in_blocks(scores: np.ndarray) -> PairScores:
    return PairScores(scores.shape, lambda: (scores[rows] for rows in _image_blocks(scores.shape)))


def _streamed(file: IO[bytes]) -> PairScores:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    if fortran_order or dtype.hasobject:  # Fortran order scatters each image's scores, and NumPy refuses objects
        file.seek(0)
        return _in_blocks(np.lib.format.read_array(file, allow_pickle=False))

    start = file.tell()

    def blocks() -> Iterator[np.ndarray]:
        file.seek(start)
        for rows in _image_blocks(shape):
            block_shape = (min(rows.stop, shape[0]) - rows.start, *shape[1:])
            yield np.frombuffer(file.read(math.prod(block_shape) * dtype.itemsize), dtype).reshape(block_shape)

    return PairScores(shape, blocks)


def _image_blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    return row_blocks(shape[0], math.prod(shape[1:]), BLOCK_SCORES)
