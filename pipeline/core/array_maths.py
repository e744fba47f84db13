"""Helpers for maths that is written once, and runs on NumPy arrays and on torch tensors alike.

Tagging runs such maths in NumPy. Saving a model traces the same functions with torch, to put them into its ONNX graph.
"""

import sys
from typing import Any

import numpy as np

# A NumPy array or a torch tensor.
Array = Any


def library_of(values: Array) -> Any:
    """Return the module that the values belong to: numpy or torch."""
    return sys.modules["torch"] if type(values).__module__.startswith("torch") else np


def as_float64(values: Array) -> Array:
    return np.asarray(values, np.float64) if library_of(values) is np else values.double()


def constant_for(values: Array, constant: np.ndarray) -> Array:
    """Return the constant as the same kind of array as the values."""
    return constant if library_of(values) is np else library_of(values).tensor(constant)


def is_largest(values: Array) -> Array:
    """Return a mask of the first largest value in each row. (rows, columns)."""
    places = constant_for(values, np.arange(int(values.shape[1])))
    return places == library_of(values).argmax(values, axis=1, keepdims=True)


def descending(values: Array) -> Array:
    """Return each row sorted, with its largest value first."""
    return -np.sort(-values, axis=1) if library_of(values) is np else values.sort(1, descending=True).values
