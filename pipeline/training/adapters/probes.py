"""The light heads through which adapters are tuned: a linear probe on the embedding for each state attribute.

A probe is first fitted on the frozen embeddings, so that tuning starts with gradients that mean something. See Kumar
et al., "Fine-Tuning can Distort Pretrained Features and Underperform Out-of-Distribution" (2022).
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pipeline.core.devices import to_device
from pipeline.data.manifest import Manifest

# A probe's squared weights count this much, against the summed loss of its photos.
PENALTY = 200.0
FITTING_STEPS = 40
# Every pair is given this share of a seen pair's mean count, so that an unseen one keeps a chance.
SMOOTHING = 0.1


class Probe(nn.Module):
    """Tells the states and the objects of one view of the photos. `rows` are a sample like those that it will see."""

    log_prior: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, view: Manifest, rows: np.ndarray, embeddings: Tensor) -> None:
        """Fit it to the rows' frozen `embeddings`, (rows, width)."""
        super().__init__()
        self._pairs, self._shape, self._photos = view.pairs, (len(view.states), len(view.objects)), len(rows)
        counts = np.bincount(view.pairs[rows], minlength=np.prod(self._shape)).reshape(self._shape)
        log_prior = np.log(counts + SMOOTHING * len(rows) / np.count_nonzero(counts))
        spread = embeddings.std(0, correction=0)
        self.register_buffer("log_prior", torch.tensor(log_prior, dtype=torch.float32))
        self.register_buffer("mean", embeddings.mean(0))
        self.register_buffer("scale", 1 / (spread + 0.01 * spread.mean() + 1e-6))
        self.weight = nn.Parameter(torch.zeros(embeddings.shape[1], sum(self._shape)))
        self.bias = nn.Parameter(torch.zeros(sum(self._shape)))
        self._fit(embeddings, rows)

    def forward(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        """Return the logits of the states, (images, states), and of the objects, (images, objects)."""
        return ((embeddings - self.mean) * self.scale @ self.weight + self.bias).split(self._shape, dim=1)

    def loss(self, embeddings: Tensor, rows: np.ndarray) -> Tensor:
        """Return the cross-entropy of the state given the true object, plus that of the reverse, plus the penalty.

        The log prior of the pairs is added to the logits, so that the tower need not learn which labels go together.
        That is the logit adjustment of Menon et al., "Long-tail learning via logit adjustment" (2021).
        """
        states, objects = to_device(np.stack(divmod(self._pairs[rows], self._shape[1])), embeddings.device)
        state_logits, object_logits = self(embeddings)
        state_loss = cross_entropy(state_logits + self.log_prior.T[objects], states)
        object_loss = cross_entropy(object_logits + self.log_prior[states], objects)
        return state_loss + object_loss + PENALTY / self._photos * self.weight.square().sum()

    def _fit(self, embeddings: Tensor, rows: np.ndarray) -> None:
        optimiser = torch.optim.LBFGS(self.parameters(), max_iter=FITTING_STEPS, line_search_fn="strong_wolfe")

        def loss_with_gradients() -> Tensor:
            optimiser.zero_grad()
            loss = self.loss(embeddings, rows)
            loss.backward()
            return loss

        optimiser.step(loss_with_gradients)
        optimiser.zero_grad()
