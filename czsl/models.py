"""What a model of your own is made from. docs/models.md has examples."""

from pipeline.core.settings.base import Settings as Options
from pipeline.evaluation.blend import PrimitiveScores
from pipeline.models.base import Batch, PairModel, Problem, ProductModel, Step
from pipeline.models.few_shot import ClosedForm, FewShotModel, FineTuning, Maml
from pipeline.models.transductive import Transductive

__all__ = ["Batch", "Options", "PairModel", "PrimitiveScores", "Problem", "ProductModel", "Step", "Transductive"]
__all__ += ["ClosedForm", "FewShotModel", "FineTuning", "Maml"]
