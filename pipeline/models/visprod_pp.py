"""VisProd++: Karthik et al., "Revisiting Visual Product for Compositional Zero-Shot Learning" (2021).

Each primitive has a three-layer classifier. It is SAD-SP's plain path, trained by eq. 1 alone.
"""

from collections.abc import Iterator

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pipeline.evaluation.blend import PrimitiveScores
from pipeline.models.base import Batch, Losses, Problem, ProductModel
from pipeline.models.layers import two_layers
from pipeline.models.options import BranchOptions


class VisProdPlusPlus(ProductModel):
    def __init__(self, problem: Problem, options: BranchOptions) -> None:
        super().__init__()
        self.state, self.object = (
            nn.Sequential(
                two_layers(problem.feature_width, options.hidden_width, options.width, options.dropout),
                nn.Linear(options.width, classes),
            )
            for classes in (problem.states, problem.objects)
        )

    def losses(self, batch: Batch) -> Iterator[Losses]:
        state_loss = cross_entropy(self.state(batch.features), batch.states)
        yield {"sp": state_loss + cross_entropy(self.object(batch.features), batch.objects)}

    def primitives(self, features: Tensor) -> tuple[PrimitiveScores[Tensor], PrimitiveScores[Tensor]]:
        return PrimitiveScores(self.state(features).softmax(1)), PrimitiveScores(self.object(features).softmax(1))
