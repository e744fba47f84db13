"""LE+, or LabelEmbed (Nagarajan and Grauman): an MLP composes the two label vectors, beside the projected image."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from pipeline.models.base import Losses, Vocabulary
from pipeline.models.layers import PairLinear, image_embedder
from pipeline.models.pair_network import InEpisodes, InOpenWorld, Lesson, PairNetwork, Scorer, table_of, triplet_loss
from pipeline.settings.baselines import TripletOptions


class LabelEmbedNetwork(PairNetwork):
    def __init__(self, feature_width: int, label_width: int, options: TripletOptions) -> None:
        super().__init__()
        self.image = image_embedder(feature_width, options.hidden_width, options.width, options.dropout)
        self.first, self.second = PairLinear(label_width, options.width), nn.Linear(options.width, options.width)
        self._options = options

    def compose(self, vocabulary: Vocabulary, pairs: Tensor) -> Tensor:
        """Unit vectors, (pairs, width)."""
        return normalize(self.second(self.first(*vocabulary, pairs).relu()))

    def scorer(self, vocabulary: Vocabulary) -> Scorer:
        table = table_of(lambda pairs: self.compose(vocabulary, pairs), vocabulary)
        return lambda features: (self._options.scale * normalize(self.image(features))) @ table.T

    def losses(self, lesson: Lesson, vocabulary: Vocabulary) -> Losses:
        """The negatives are the batch's other pairs."""
        shown, own = lesson.pairs.unique(return_inverse=True)
        cosines = normalize(self.image(lesson.features)) @ self.compose(vocabulary, shown).T
        return {"triplet": triplet_loss(cosines, own, self._options.margin)}


class LabelEmbed(InOpenWorld):
    network_class = LabelEmbedNetwork


class EpisodicLabelEmbed(InEpisodes):
    network_class = LabelEmbedNetwork
