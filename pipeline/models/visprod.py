"""VisProd: a classifier per primitive, and the product of their probabilities."""

import torch
from torch import Tensor, nn

from pipeline.models.episodic import CentredModel, EpisodicProblem, Parameters, Vocabulary
from pipeline.settings.base import Settings

WIDTH = 128


class EpisodicVisProd(CentredModel):
    """Every class of a primitive starts from one shared row, so the model fits any vocabulary in any order."""

    def __init__(self, problem: EpisodicProblem, options: Settings) -> None:
        super().__init__(problem)
        self.state_projection = nn.Linear(problem.feature_width, WIDTH)
        self.object_projection = nn.Linear(problem.feature_width, WIDTH)
        self.state_classifier = nn.Parameter(torch.zeros(1, WIDTH))
        self.object_classifier = nn.Parameter(torch.zeros(1, WIDTH))

    def starting_point(self, support: Tensor, vocabulary: Vocabulary) -> Parameters:
        return super().starting_point(support, vocabulary) | {
            "state_classifier": self.state_classifier.repeat(len(vocabulary.states), 1),
            "object_classifier": self.object_classifier.repeat(len(vocabulary.objects), 1),
        }

    def forward(self, features: Tensor, vocabulary: Vocabulary) -> Tensor:
        """A softmax over these sums is the product of the two primitives' softmaxes."""
        features = self.centred(features)
        states = self.state_projection(features) @ self.state_classifier.T
        objects = self.object_projection(features) @ self.object_classifier.T
        return (states[:, :, None] + objects[:, None, :]).flatten(1)
