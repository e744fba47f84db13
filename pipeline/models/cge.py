"""CGE, compositional graph embedding (Naeem et al.): a GCN over states, objects and pairs gives each pair's weights."""

from pipeline.models.base import Losses, Vocabulary
from pipeline.models.graph import GraphNetwork
from pipeline.models.layers import image_embedder
from pipeline.models.pair_network import InEpisodes, InOpenWorld, Lesson, PairNetwork, Scorer, seen_pair_loss, table_of
from pipeline.settings.baselines import GraphOptions


class GraphEmbeddingNetwork(PairNetwork):
    def __init__(self, feature_width: int, label_width: int, options: GraphOptions) -> None:
        super().__init__()
        self.image = image_embedder(feature_width, options.hidden_width, options.width, options.dropout)
        self.graph = GraphNetwork(label_width, options.graph_width, options.width)

    def scorer(self, vocabulary: Vocabulary) -> Scorer:
        table = table_of(lambda pairs: self.graph.pair_nodes(*vocabulary, pairs), vocabulary)
        return lambda features: self.image(features) @ table.T

    def losses(self, lesson: Lesson, vocabulary: Vocabulary) -> Losses:
        logits = self.image(lesson.features) @ self.graph.pair_nodes(*vocabulary, lesson.seen).T
        return {"pairs": seen_pair_loss(logits, lesson)}


class GraphEmbedding(InOpenWorld):
    network_class = GraphEmbeddingNetwork
    learns_labels = False


class EpisodicGraphEmbedding(InEpisodes):
    network_class = GraphEmbeddingNetwork
