"""A trial of a learnt attention pooling for each attribute, as two plugins that differ only in that.

List this file under `plugins` in a workspace on a SigLIP, and `embedding-probe` and `attention-pooling` under `models`.
Both are linear classifiers that are trained with logit adjustment. The first reads the tower's embedding. The second
also reads one pooling of the last tokens for the state, and another for the object.
"""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm

import czsl
from czsl.models import Batch, Options, PairModel, Problem


class ProbeOptions(Options):
    dropout: float = 0.3
    heads: int = 12


class AttentionPooling(nn.Module):
    """Each head has a learnt query, and takes its own share of the channels from the tokens that match the query."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.zeros(width, heads))

    def forward(self, values: Tensor, sizes: Tensor) -> Tensor:
        """Pool (images, tokens, width) into (images, width). `sizes` say how many patches each token stands for."""
        attention = (values @ self.queries + sizes.log()[:, :, None]).softmax(1)
        return (values.unflatten(2, (self.queries.shape[1], -1)) * attention[..., None]).sum(1).flatten(1)


class EmbeddingProbe(PairModel):
    log_prior: Tensor

    def __init__(self, problem: Problem, options: ProbeOptions, more_width: int = 0) -> None:
        super().__init__()
        self.problem, width = problem, problem.feature_width + more_width
        self.classifiers = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(width, affine=False), nn.Dropout(options.dropout), nn.Linear(width, labels))
            for labels in (problem.states, problem.objects)
        )
        self.register_buffer("log_prior", torch.zeros(problem.states, problem.objects))

    def prepare(self, passes: Callable[[], Iterable[Batch]]) -> None:
        pairs = torch.cat([batch.states * self.problem.objects + batch.objects for batch in passes()])
        counts = pairs.bincount(minlength=self.log_prior.numel()).view_as(self.log_prior)
        self.log_prior.copy_((counts + 0.1 * len(pairs) / counts.count_nonzero()).log())

    def inputs(self, features: Tensor) -> list[Tensor]:
        """Return what the state's classifier reads, and what the object's does."""
        return [features, features]

    def logits(self, features: Tensor) -> list[Tensor]:
        self.classifiers.train(self.training and len(features) > 1)  # a batch of one photo has no variance
        return [classify(own) for classify, own in zip(self.classifiers, self.inputs(features), strict=True)]

    def pair_scores(self, features: Tensor) -> Tensor:
        states, objects = self.logits(features)
        return (states[:, :, None] + objects[:, None]).flatten(1)

    def losses(self, batch: Batch) -> Iterator[dict[str, Tensor]]:
        states, objects = self.logits(batch.features)
        yield {
            "state": cross_entropy(states + self.log_prior.T[batch.objects], batch.states),
            "object": cross_entropy(objects + self.log_prior[batch.states], batch.objects),
        }


class PoolingProbe(EmbeddingProbe):
    def __init__(self, problem: Problem, options: ProbeOptions) -> None:
        assert problem.token_shape is not None
        width = problem.token_shape.width
        super().__init__(problem, options, width)
        self.poolings = nn.ModuleList(AttentionPooling(width, options.heads) for _ in range(2))

    def inputs(self, features: Tensor) -> list[Tensor]:
        embedding, tokens = self.problem.split_tokens(features)
        values, sizes = layer_norm(tokens.values, tokens.values.shape[2:]), tokens.sizes()
        return [torch.cat([embedding, pool(values, sizes)], dim=1) for pool in self.poolings]


czsl.register_model("embedding-probe", EmbeddingProbe, title="Embedding", options=ProbeOptions)
czsl.register_model("attention-pooling", PoolingProbe, title="Attention pooling", options=ProbeOptions, tokens=True)
