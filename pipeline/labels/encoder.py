"""Label vectors from a pretrained sentence encoder."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import CzslError, first_line, some_of
from pipeline.parallel import batched
from pipeline.settings.data import MULTILINGUAL_ENCODER


def encode_phrases(phrases: Sequence[str], encoder: str) -> np.ndarray:
    """The mean over each phrase's tokens. `encoder` is a Hugging Face name or a folder. (phrases, width)."""
    import torch

    tokenizer, model = _load(encoder)
    unknown = [
        word
        for word in dict.fromkeys(word for phrase in phrases for word in phrase.split())
        if not (tokens := tokenizer(word, add_special_tokens=False)["input_ids"]) or tokenizer.unk_token_id in tokens
    ]
    if unknown:
        raise CzslError(
            f"The encoder '{encoder}' cannot read these words: {some_of(unknown, 50)}. Give each a spelling under "
            "embed.spellings in params.yaml, or set embed.encoder to a multilingual one, such as "
            f"{MULTILINGUAL_ENCODER}."
        )
    vectors = []
    with torch.inference_mode():
        for batch in batched(phrases, 128):
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=64, return_tensors="pt")
            mask = tokens["attention_mask"][:, :, None]
            vectors.append(((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)).float().numpy())
    return np.concatenate(vectors)


def encoder_revision(encoder: str) -> str:
    """The hub's commit that `encode_phrases` has read. A folder has none."""
    from huggingface_hub import try_to_load_from_cache

    cached = None if Path(encoder).is_dir() else try_to_load_from_cache(encoder, "config.json")
    return Path(cached).parent.name if isinstance(cached, str) else ""


def _load(encoder: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()

    def load(offline: bool) -> tuple[Any, Any]:
        options = {"local_files_only": offline, "trust_remote_code": False}
        model = AutoModel.from_pretrained(encoder, use_safetensors=True, **options)
        return AutoTokenizer.from_pretrained(encoder, **options), model.eval()

    with contextlib.suppress(OSError, ValueError):
        return load(offline=True)
    try:
        return load(offline=False)
    except Exception as error:  # each HTTP client and hub version has errors of its own
        raise CzslError(
            f"The sentence encoder '{encoder}' could not be loaded: {first_line(error)}. Check the name and the "
            "network, or in params.yaml set embed.encoder to a folder that holds it, or embed.vectors to a "
            "word2vec-format file, or episodic_models to []."
        ) from error
