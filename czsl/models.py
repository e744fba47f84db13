"""What a model of your own is made from. docs/models.md has an example."""

from pipeline.evaluation.blend import PrimitiveScores
from pipeline.models.base import Batch, PairModel, Problem, ProductModel, Step
from pipeline.settings.base import Settings as Options

__all__ = ["Batch", "Options", "PairModel", "PrimitiveScores", "Problem", "ProductModel", "Step"]
