"""Token merging: Bolya et al., "Token Merging: Your ViT But Faster" (2023).

Tokens that are alike, such as those of a plain background, are averaged into one, which then counts for all of them in
attention. How many go is fixed beforehand, and which is decided within each image, so images never affect each other.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# Merging starts after this share of the blocks, and ends at this share of the tokens, or at this number.
FIRST_SHARE, LEAST_SHARE, LEAST_TOKENS = 0.25, 0.25, 48
# The share of the tokens that would be left after as many blocks again as the network has.
DECAY = 0.08


def kept_tokens(tokens: int, blocks: int) -> list[int]:
    """Return how many tokens each block leaves. The first blocks keep all, since merging there costs most."""
    counts, least = [tokens], min(tokens, max(LEAST_TOKENS, round(LEAST_SHARE * tokens)))
    for block in range(1, blocks + 1):
        wanted = round(tokens * DECAY ** max(0, block / blocks - FIRST_SHARE))
        counts.append(max(wanted, least, counts[-1] // 2 + 1))
    return [min(count, tokens) for count in counts[1:]]


class Tokens(NamedTuple):
    """`values` are (images, tokens, width). `places`, (images, original tokens), says which token each has become."""

    values: Tensor
    places: Tensor | None = None

    def sizes(self) -> Tensor:
        """Return how many original tokens each token stands for. (images, tokens)."""
        if self.places is None:
            return torch.ones_like(self.values[:, :, 0], dtype=torch.float32)
        return _members(self.places, int(self.values.shape[1])).sum(2)

    def attention_bias(self) -> Tensor | None:
        """Return the log of each key's size, for proportional attention (eq. 1). (images, 1, 1, tokens)."""
        return None if self.places is None else self.sizes().log()[:, None, None].to(self.values.dtype)

    def unmerged(self) -> Tensor:
        """Return each original token, with the value of what it has become. (images, original tokens, width)."""
        if self.places is None:
            return self.values
        return _members(self.places, int(self.values.shape[1])).transpose(1, 2).to(self.values.dtype) @ self.values

    def mean(self, skipped: int = 0) -> Tensor:
        """Return the mean of the original tokens, without the first `skipped`. (images, width), in float32."""
        if self.places is None:
            return self.values[:, skipped:].float().mean(1)
        sizes = self.sizes()[:, skipped:, None]
        return (self.values[:, skipped:].float() * sizes).sum(1) / sizes.sum(1)

    def packed(self) -> Tensor:
        """Return one row for each image: its values, and then its places if any tokens were merged."""
        values = self.values.float().flatten(1)
        return values if self.places is None else torch.cat([values, self.places.float()], dim=1)

    @classmethod
    def unpacked(cls, rows: Tensor, count: int, width: int) -> "Tokens":
        """Undo `packed`, for `count` tokens of that width."""
        values = rows[:, : count * width].float().reshape(-1, count, width)
        return cls(values, rows[:, count * width :].long() if int(rows.shape[1]) > count * width else None)

    def merged(self, count: int, protected: int = 0) -> "Tokens":
        """Leave `count` tokens, which must be more than half. The first `protected`, such as a class token, stay apart.

        Bipartite soft matching: each even token picks an odd one, and the cheapest picks are merged. The cost is
        Ward's, n₁n₂ / (n₁ + n₂) · ‖x₁ − x₂‖², which is the squared error that the merge adds.
        """
        total, device = int(self.values.shape[1]), self.values.device
        with torch.autocast(device.type, enabled=False):
            values, sizes = self.values.float(), self.sizes()
            numbers = torch.arange(total, device=device)
            even, odd = slice(protected, total, 2), slice(protected + 1, total, 2)
            squares = values.square().sum(2)
            summed_squares = squares[:, even, None] + squares[:, None, odd]
            distances = summed_squares - 2 * values[:, even] @ values[:, odd].transpose(1, 2)
            costs, picks = (distances / (1 / sizes[:, even, None] + 1 / sizes[:, None, odd])).min(2)
            cheapest = (-costs).topk(total - count).indices
            moves = _members(numbers[even][cheapest], total)
            partners = (moves * numbers[odd][picks.gather(1, cheapest)][:, None]).sum(2).long()
            is_merged = moves.sum(2)
            new_numbers = (1 - is_merged).cumsum(1).long() - 1
            targets = new_numbers.gather(1, torch.where(is_merged > 0, partners, numbers))
            weights = _members(targets, count) * sizes[:, None]
            values = (weights / weights.sum(2, keepdim=True)) @ values
        return Tokens(values, targets if self.places is None else targets.gather(1, self.places))


def _members(groups: Tensor, count: int) -> Tensor:
    """Turn each item's group, (images, items), into ones and zeros, (images, count, items)."""
    return (groups[:, None] == torch.arange(count, device=groups.device)[:, None]).float()
