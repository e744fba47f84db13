"""Prompts with learnt tokens, read by a frozen text tower: "a photo of [state] [object]".

CoOp: Zhou et al., "Learning to Prompt for Vision-Language Models" (2022). CSP: Nayak, Yu and Bach, "Learning to Compose
Soft Prompts for Compositional Zero-Shot Learning" (2023).
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, normalize

from pipeline.models.base import Batch, Choices, Losses, PairModel, Passes, Problem
from pipeline.models.compcos import feasibility
from pipeline.models.layers import SizedByData
from pipeline.models.options import PromptOptions
from pipeline.models.zero_shot import TEXT_SCALE, PairTable

CONTEXT = "a photo of"
# The shares of the unseen pairs that validation may rule out, the least feasible first.
DROPPED_SHARES = (0.0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95)
RULED_OUT = -1e4


class SoftPrompts(PairModel, SizedByData):
    """`change` is what training adds to some tokens, in units of the tokens' spread, so one rate suits any tower.

    Only training needs the tower: scoring reads `table`, which is filled whenever training stops.
    """

    rules_out_pairs = True
    seen: Tensor
    ranks: Tensor
    dropped_share: Tensor

    def __init__(self, problem: Problem, options: PromptOptions) -> None:
        super().__init__()
        assert problem.labels is not None
        self._problem, self._options, self._is_stale = problem, options, False
        self.change, self.table = nn.Parameter(torch.zeros(0)), PairTable()
        # Each unseen pair's rank in feasibility, from 0 to 1. A seen pair is never ruled out.
        feasible = feasibility(problem.labels, problem.seen_pairs).flatten().index_fill(0, problem.seen_pairs, 2)
        self.register_buffer("ranks", feasible.argsort().argsort() / max(1, len(feasible) - len(problem.seen_pairs)))
        self.register_buffer("seen", problem.seen_pairs, persistent=False)
        self.register_buffer("dropped_share", torch.tensor(0.0))

    @abstractmethod
    def learnt(self, context: Tensor, primitives: Tensor) -> Tensor:
        """The one of the two that is trained."""

    @abstractmethod
    def tokens(self, change: Tensor) -> tuple[Tensor, Tensor]:
        """The context's tokens, (its length, token width), and the primitives', (states + objects, token width)."""

    def prepare(self, passes: Passes) -> None:
        """A primitive starts as the mean of its word pieces."""
        assert self._problem.prompting is not None
        states, objects, _, load_tower = self._problem.prompting
        tower = load_tower().to(self.ranks.device)
        self._tower: tuple[Any] = (tower,)  # in a tuple it is not stored with the weights
        vocabulary, context = tower.token_embedding.weight, tower.word_pieces(CONTEXT)
        self._prompt = tower.tokenize([f"{CONTEXT} a a"])
        self._start, self._context = self._prompt[0].tolist().index(context[0]), vocabulary[context]
        pieces = [tower.word_pieces(words) or context[:1] for words in (*states, *objects)]
        self._primitives = torch.stack([vocabulary[x].mean(0) for x in pieces])
        self.change = nn.Parameter(torch.zeros_like(self.learnt(self._context, self._primitives)))

    def embed(self, pairs: Tensor) -> Tensor:
        """(pairs, width)."""
        (tower,), problem = self._tower, self._problem
        context, primitives = self.tokens(self._primitives.std() * self.change)
        slots = primitives[torch.stack([pairs // problem.objects, problem.states + pairs % problem.objects], dim=1)]
        middle = torch.cat([context.expand(len(pairs), -1, -1), slots], dim=1)
        vectors = tower.token_embedding(prompts := self._prompt.expand(len(pairs), -1))
        vectors[:, self._start : self._start + middle.shape[1]] = middle
        return tower(prompts, vectors)

    def losses(self, batch: Batch) -> Iterator[Losses]:
        """Cross-entropy over a sample of the seen pairs, on the images that show them. The batch's own come first."""
        seen, truth = self.seen, batch.states * self._problem.objects + batch.objects
        priority = torch.rand(len(seen), device=seen.device) + (seen[:, None] == truth).any(1)
        pairs = seen[priority.argsort(descending=True)[: self._options.pairs_per_step]]
        is_shown, targets = (truth[:, None] == pairs).byte().max(1)
        logits, self._is_stale = TEXT_SCALE * normalize(batch.features) @ self.embed(pairs).T, True
        yield {"pairs": (is_shown * cross_entropy(logits, targets, reduction="none")).sum() / is_shown.sum()}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._is_stale and not mode:
            self.table.fill(len(self.ranks), self.embed)
            self._is_stale = False
        return self

    def choices(self) -> Choices:
        return {"dropped_share": DROPPED_SHARES}

    def pair_scores(self, features: Tensor) -> Tensor:
        return self.table(features).masked_fill(self.ranks < self.dropped_share, RULED_OUT)


class Coop(SoftPrompts):
    def learnt(self, context: Tensor, primitives: Tensor) -> Tensor:
        return context

    def tokens(self, change: Tensor) -> tuple[Tensor, Tensor]:
        return self._context + change, self._primitives


class Csp(SoftPrompts):
    def learnt(self, context: Tensor, primitives: Tensor) -> Tensor:
        return primitives

    def tokens(self, change: Tensor) -> tuple[Tensor, Tensor]:
        return self._context, dropout(self._primitives + change, self._options.dropout, self.training)
