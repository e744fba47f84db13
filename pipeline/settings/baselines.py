"""The options of the baselines that read label vectors. The registry narrows them for episodes."""

from pipeline.settings.base import Count, Dropout, NonNegative, Positive, Settings, Whole


class NetworkOptions(Settings):
    hidden_width: Whole = 768
    width: Count = 256
    dropout: Dropout = 0.5


class EmbeddingOptions(NetworkOptions):
    scale: Positive = 20.0


class TripletOptions(EmbeddingOptions):
    margin: Positive = 0.2


class OperatorOptions(TripletOptions):
    width: Count = 64
    auxiliary_weight: NonNegative = 0.1
    inverse_weight: NonNegative = 0.1
    commutativity_weight: NonNegative = 0.1


class ModularOptions(NetworkOptions):
    width: Count = 128
    modules: Count = 16
    module_width: Count = 8
    negatives: Whole = 64
    scale: Positive = 10.0


class SymmetryOptions(NetworkOptions):
    width: Count = 128
    length: Positive = 4.0
    scale: Positive = 4.0
    margin: Positive = 0.5
    symmetry_weight: NonNegative = 0.05
    axiom_weight: NonNegative = 0.01


class FeasibilityOptions(EmbeddingOptions):
    margin: NonNegative = 0.4
    warm_up_epochs: Count = 15


class GraphOptions(NetworkOptions):
    graph_width: Count = 512
