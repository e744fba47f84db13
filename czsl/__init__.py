"""Compositional zero-shot learning: `load` a trained model, `evaluate` anyone's scores, or `register_model`."""

from pipeline.errors import CzslError
from pipeline.evaluation.foreign import evaluate
from pipeline.settings.registry import register_model
from pipeline.tagging import load

__all__ = ["CzslError", "evaluate", "load", "register_model"]
