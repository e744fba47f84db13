"""Label vectors from a text tower. A label's vector is the mean embedding of some prompts that hold it."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.core.errors import some_of
from pipeline.core.parallel import batched
from pipeline.core.progress import progress_bar
from pipeline.core.schema import BLANK
from pipeline.core.settings.data import MULTILINGUAL_TOWER, EmbedSettings, ExtractSettings
from pipeline.core.storage.digests import derived_seed, value_digest
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.features.versions import prompts_folder
from pipeline.encoders.labels.words import label_words
from pipeline.encoders.loading import find_architecture, pretrained_text_tower
from pipeline.encoders.weights import find_weights

log = logging.getLogger(__name__)

BATCH_PROMPTS = 32


def labels_in_words(labels: Sequence[str], settings: EmbedSettings) -> list[str]:
    """Return labels as a prompt holds them. `Leggings/Tights` is "leggings or tights", and a blank is no word."""
    return ["" if label == BLANK else _label_in_words(label, settings.spellings) for label in labels]


def _label_in_words(label: str, spellings: dict[str, str]) -> str:
    choices = [choice for choice in re.split(r"(?<!\d)/|/(?!\d)", label) if choice.strip()]  # "3/4" is no choice
    if not choices or label.casefold() in map(str.casefold, spellings):
        choices = [label]
    return " or ".join(" ".join(label_words(choice, spellings)) for choice in choices)


def filled(prompt: str, state: str, name: str) -> str:
    """Return the prompt with a state and an object's name in it. A blank object is a "thing"."""
    text = re.sub(r"\{(state|object)\}", lambda slot: state if slot[1] == "state" else name or "thing", prompt)
    return text if state else " ".join(text.split())


def label_prompts(states: Sequence[str], objects: Sequence[str], settings: EmbedSettings) -> list[list[str]]:
    """Return the prompts of each state, and then of each object. The labels are given in words.

    Every state meets the same few objects, and the reverse, so the prompts grow with the labels and not with the pairs.
    A hash picks those partners, so a new label seldom changes them.
    """
    some_states, some_objects = (sorted(names, key=derived_seed)[: settings.partners] for names in (states, objects))
    pairs = [[(state, name) for name in some_objects] for state in states]
    pairs += [[(state, name) for state in some_states] for name in objects]
    return [[filled(prompt, *pair) for prompt in settings.prompts for pair in group] for group in pairs]


def count_prompts(states: Sequence[str], objects: Sequence[str], settings: EmbedSettings) -> int:
    return len({prompt for group in label_prompts(states, objects, settings) for prompt in group})


def prompt_store(tower: ExtractSettings, base: Path, cache: Path) -> FeatureStore:
    """Return the store in which that text tower's embeddings of prompts are kept."""
    _, config = find_architecture(tower.backbone, base)
    return FeatureStore(prompts_folder(cache, find_weights(tower.weights_name, base).sha256, config))


def missing_prompts(
    states: Sequence[str], objects: Sequence[str], settings: EmbedSettings, store: FeatureStore
) -> list[str]:
    """Return the prompts of these labels that the store lacks, once each."""
    prompts = dict.fromkeys(prompt for group in _lowered_prompts(states, objects, settings) for prompt in group)
    return [prompt for prompt in prompts if value_digest(prompt) not in store]


def _lowered_prompts(states: Sequence[str], objects: Sequence[str], settings: EmbedSettings) -> list[list[str]]:
    """A prompt is cached as the tower reads it. So what 0.2 made of one with capitals is never found again."""
    groups = label_prompts(labels_in_words(states, settings), labels_in_words(objects, settings), settings)
    return [[prompt.lower() for prompt in group] for group in groups]


def embed_in_prompts(
    states: Sequence[str],
    objects: Sequence[str],
    settings: EmbedSettings,
    tower: ExtractSettings,
    base: Path,
    cache: Path,
    device: str,
) -> tuple[np.ndarray, str]:
    """Return (states + objects, width), and the weights' revision. Only the prompts that `cache` lacks are encoded."""
    weights, store = find_weights(tower.weights_name, base), prompt_store(tower, base, cache)
    groups, missing = _lowered_prompts(states, objects, settings), missing_prompts(states, objects, settings, store)
    if missing:
        from pipeline.core.devices import choose_device

        network = pretrained_text_tower(tower.backbone, weights, base).to(choose_device(device))
        spelt = labels_in_words([*states, *objects], settings)
        if unread := [words for words in spelt if words and not network.can_read(words)]:
            remedy = f"Spell each in English under embed.spellings, or use the multilingual {MULTILINGUAL_TOWER}."
            log.warning("%s cannot read these labels: %s. %s", tower.backbone, some_of(unread), remedy)
        with progress_bar("embed", len(missing), "prompt") as bar:
            for batch in batched(missing, BATCH_PROMPTS):
                embeddings = network(network.tokenize(batch)).cpu().numpy()
                store.add(dict(zip(map(value_digest, batch), embeddings, strict=True)))
                bar.update(len(batch))
    return np.stack([store.get(list(map(value_digest, group))).mean(0) for group in groups]), weights.revision
