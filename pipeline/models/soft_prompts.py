"""Prompts with learnt tokens, read by a frozen text tower: "a photo of [state] [object]".

CoOp: Zhou et al., "Learning to Prompt for Vision-Language Models" (2022). CSP: Nayak, Yu and Bach, "Learning to Compose
Soft Prompts for Compositional Zero-Shot Learning" (2023).
"""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, normalize

from pipeline.models.base import Batch, Choices, Losses, PairModel, Passes, Problem
from pipeline.models.compcos import feasibility
from pipeline.models.layers import SizedByData
from pipeline.models.options import PromptOptions
from pipeline.models.probe.prior import TEXT_SCALE
from pipeline.models.zero_shot import PairTable

CONTEXT = "a photo of"
# The shares of the unseen pairs that validation may rule out, the least feasible first.
DROPPED_SHARES = (0.0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95)


class SoftPrompts(PairModel, SizedByData):
    """Training adds `change` to some tokens. It is in units of the tokens' spread, so one rate suits any tower.

    Only training needs the tower: scoring reads `table`, which is filled whenever training stops.
    """

    rules_out_pairs = True
    # Whether the tokens of "a photo of" are trained, or those of the states and objects.
    learns_context: bool
    seen: Tensor
    ranks: Tensor
    dropped_share: Tensor

    def __init__(self, problem: Problem, options: PromptOptions) -> None:
        super().__init__()
        assert problem.labels is not None
        self._problem, self._options = problem, options
        self._table_is_stale = False
        self.change, self.table = nn.Parameter(torch.zeros(0)), PairTable()
        # Each unseen pair's rank in feasibility, from 0 to 1. A seen pair is never ruled out.
        feasible = feasibility(problem.labels, problem.seen_pairs).flatten().index_fill(0, problem.seen_pairs, 2)
        self.register_buffer("ranks", feasible.argsort().argsort() / max(1, len(feasible) - len(problem.seen_pairs)))
        self.register_buffer("seen", problem.seen_pairs, persistent=False)
        self.register_buffer("dropped_share", torch.tensor(0.0))

    def prepare(self, passes: Passes) -> None:
        """Load the tower. Each primitive's token starts as the mean of its word pieces."""
        prompting = self._problem.prompting
        assert prompting is not None
        tower = prompting.load_tower().to(self.ranks.device)
        self._tower: tuple[Any] = (tower,)  # in a tuple it is not stored with the weights
        vocabulary, context = tower.token_embedding.weight, tower.word_pieces(CONTEXT)
        self._prompt = tower.tokenize([f"{CONTEXT} a a"])  # the last two words stand for the state and the object
        self._context_start = self._prompt[0].tolist().index(context[0])
        self._context = vocabulary[context]
        labels = [tower.word_pieces(words) or context[:1] for words in (*prompting.states, *prompting.objects)]
        self._primitives = torch.stack([vocabulary[pieces].mean(0) for pieces in labels])
        self.change = nn.Parameter(torch.zeros_like(self._context if self.learns_context else self._primitives))

    def embed(self, pairs: Tensor) -> Tensor:
        """Return the tower's embedding of each pair's prompt. (pairs, width)."""
        tower, problem = self._tower[0], self._problem
        context, primitives, change = self._context, self._primitives, self._primitives.std() * self.change
        if self.learns_context:
            context = context + change
        else:
            primitives = dropout(primitives + change, self._options.dropout, self.training)
        labels = primitives[torch.stack([pairs // problem.objects, problem.states + pairs % problem.objects], dim=1)]
        words = torch.cat([context.expand(len(pairs), -1, -1), labels], dim=1)
        prompts = self._prompt.expand(len(pairs), -1)
        tokens = tower.token_embedding(prompts)
        tokens[:, self._context_start : self._context_start + words.shape[1]] = words
        return tower(prompts, tokens)

    def losses(self, batch: Batch) -> Iterator[Losses]:
        """Yield the cross-entropy over a sample of the seen pairs, the batch's own first, on the images of those."""
        seen, truth = self.seen, batch.states * self._problem.objects + batch.objects
        priority = torch.rand(len(seen), device=seen.device) + (seen[:, None] == truth).any(1)
        pairs = seen[priority.argsort(descending=True)[: self._options.pairs_per_step]]
        is_sampled, targets = (truth[:, None] == pairs).byte().max(1)
        logits = TEXT_SCALE * normalize(batch.features) @ self.embed(pairs).T
        self._table_is_stale = True
        yield {"pairs": (is_sampled * cross_entropy(logits, targets, reduction="none")).sum() / is_sampled.sum()}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._table_is_stale and not mode:
            self.table.fill(len(self.ranks), self.embed)
            self._table_is_stale = False
        return self

    def choices(self) -> Choices:
        return {"dropped_share": DROPPED_SHARES}

    def feasible_pairs(self) -> Tensor:
        return self.ranks >= self.dropped_share

    def pair_scores(self, features: Tensor) -> Tensor:
        return self.table(features)


class Coop(SoftPrompts):
    learns_context = True


class Csp(SoftPrompts):
    learns_context = False
