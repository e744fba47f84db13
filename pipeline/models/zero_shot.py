"""Zero-shot classification by prompts, as in CLIP. It reads no labelled image."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.core.settings.base import Settings
from pipeline.models.base import LabelEmbeddings, PairModel, Passes, Problem
from pipeline.models.few_shot import Classifier, EpisodicProblem, FewShotModel, Labelled
from pipeline.models.layers import PAIRS_AT_ONCE, SizedByData, pair_logits
from pipeline.models.options import ZeroShotOptions
from pipeline.models.probe.prior import TEXT_SCALE

PROMPTS_AT_ONCE = 64


def text_logits(features: Tensor, labels: LabelEmbeddings) -> Tensor:
    """Return the image's cosine to the state plus its cosine to the object, scaled. (images, states × objects)."""
    images = TEXT_SCALE * normalize(features)
    return pair_logits(images @ labels.states.T, images @ labels.objects.T)


class PairTable(SizedByData):
    """An embedding for each pair, stored in half precision since there are so many."""

    embeddings: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("embeddings", torch.zeros(0))

    @torch.no_grad()
    def fill(self, count: int, embed: Callable[[Tensor], Tensor]) -> None:
        batches = torch.arange(count, device=self.embeddings.device).split(PROMPTS_AT_ONCE)
        self.embeddings = torch.cat([embed(pairs).half() for pairs in batches])

    def forward(self, features: Tensor) -> Tensor:
        """Return logits, (images, pairs)."""
        images = TEXT_SCALE * normalize(features)
        return torch.cat([images @ part.float().T for part in self.embeddings.split(PAIRS_AT_ONCE)], dim=1)


class ZeroShot(PairModel):
    """With `pair_prompts` each pair has a prompt of its own, as in the published figures."""

    states: Tensor
    objects: Tensor

    def __init__(self, problem: Problem, options: ZeroShotOptions) -> None:
        super().__init__()
        assert problem.labels is not None
        self.register_buffer("states", problem.labels.states)
        self.register_buffer("objects", problem.labels.objects)
        self._prompting = problem.prompting
        self.table = PairTable() if options.pair_prompts else None

    def prepare(self, passes: Passes) -> None:
        if self.table is not None and self._prompting is not None:
            states, objects, prompt, load_tower = self._prompting
            tower = load_tower().to(self.states.device)
            texts = [prompt(state, object_) for state in states for object_ in objects]
            self.table.fill(len(texts), lambda pairs: tower(tower.tokenize([texts[pair] for pair in pairs.tolist()])))

    def pair_scores(self, features: Tensor) -> Tensor:
        labels = LabelEmbeddings(self.states, self.objects)
        return text_logits(features, labels) if self.table is None else self.table(features)


class FewShotZeroShot(FewShotModel):
    """Zero-shot classification in episodes. It ignores the support set."""

    def __init__(self, problem: EpisodicProblem, options: Settings) -> None:
        super().__init__()

    def adapt(self, support: Labelled, labels: LabelEmbeddings) -> Classifier:
        return lambda features: text_logits(features, labels)
