"""MetaCGL: the meta compositional graph learner (Huang, Wei and Wang). docs/metacgl.md records how we read it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pipeline.models.base import Vocabulary
from pipeline.models.episodic import CentredModel, EpisodicProblem, Labelled, standardised
from pipeline.models.graph import GraphNetwork, Nodes
from pipeline.models.metacgl_gradient import Graph, meta_loss
from pipeline.settings.episodic import MetaCglOptions


class MapNetwork(nn.Module):
    """M([GAP(F); v_p]) for every image and every primitive p of one kind. Its first layer reads the two apart."""

    def __init__(self, feature_width: int, node_width: int, hidden: int) -> None:
        super().__init__()
        self.from_image = nn.Linear(feature_width, hidden)
        self.from_primitive = nn.Linear(node_width, hidden, bias=False)
        self.to_channels = nn.Linear(hidden, feature_width)

    def forward(self, features: Tensor, primitives: Tensor) -> Tensor:
        """(images, channels) and (primitives, node width) to (primitives, images, channels)."""
        return self.to_channels((self.from_image(features) + self.from_primitive(primitives)[:, None]).relu())


class MetaCgl(CentredModel):
    def __init__(self, problem: EpisodicProblem, options: MetaCglOptions) -> None:
        super().__init__(problem)
        self.graph = GraphNetwork(problem.label_width, options.hidden_width, options.width, options.graph)
        self.embedding = nn.Linear(problem.feature_width, options.width, bias=False)
        self.maps = nn.ModuleList(
            MapNetwork(problem.feature_width, options.width, options.map_width)
            for _ in range(2 if options.correlation_map else 0)
        )
        self.mixup_alpha = options.mixup_alpha if options.mixup else None
        self.bilevel = options.bilevel
        self._label_scale = options.label_scale
        self._pair_length = options.pair_length

    def nodes(self, vocabulary: Vocabulary) -> Nodes:
        """The GCN over label vectors that are centred within the episode, since only their differences matter.

        The pair embeddings are centred too, and given one length. The GCN amplifies the labels that it was trained on,
        and the inner step would otherwise be too short for new ones.
        """
        nodes = self.graph(*self._labels(vocabulary))
        return nodes._replace(pairs=self._pair_length * normalize(nodes.pairs - nodes.pairs.mean((0, 1)), dim=2))

    def forward(self, features: Tensor, vocabulary: Vocabulary) -> Tensor:
        """The compatibility s = e · v_c with e = W(m′ ⊗ F), computed as (m′ ⊗ F) · Wᵀv_c.

        Each candidate has its correlation map, m′ = σ(M¹([GAP(F); v_p¹]) + M²([GAP(F); v_p²])).
        """
        features, nodes = self.centred(features), self.nodes(vocabulary)
        templates = nodes.pairs @ self.embedding.weight
        if not self.maps:
            return features @ templates.flatten(0, 1).T / 2  # σ(0): what an untrained map does
        by_state, by_object = self.maps[0](features, nodes.states), self.maps[1](features, nodes.objects)
        mapped = torch.sigmoid(by_state[:, None] + by_object) * features
        return (templates[:, :, None] @ mapped.mT).flatten(0, 2).T

    def own_meta_loss(
        self, support: Labelled, queries: Labelled, vocabulary: Vocabulary, step: float, second_order: bool
    ) -> Tensor | None:
        if type(self) is not MetaCgl or not self.maps:  # a subclass may be another function
            return None
        shape, centre = (len(vocabulary.states), len(vocabulary.objects)), standardised(support.features).mean(0)
        nodes = self.graph.propagated(Nodes.of(*self._labels(vocabulary)).joined(), shape)
        graph = Graph(nodes, lambda values: self.graph.propagated(values, shape), *shape, self._pair_length)
        support, queries = (Labelled(standardised(x.features) - centre, x.targets) for x in (support, queries))
        return meta_loss(dict(self.named_parameters()), graph, support, queries, step, second_order)

    def _labels(self, vocabulary: Vocabulary) -> Vocabulary:
        return Vocabulary(*(self._label_scale * (labels - labels.mean(0)) for labels in vocabulary))
