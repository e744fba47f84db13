"""Label vectors from a pretrained sentence encoder."""

import contextlib
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.errors import CzslError, first_line, some_of
from pipeline.parallel import batched
from pipeline.settings.data import MULTILINGUAL_ENCODER

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

# By sentence-transformers' names. From tokens, (phrases, tokens, width), and their mask, to (phrases, width).
POOLINGS: dict[str, Callable[["Tensor", "Tensor"], "Tensor"]] = {
    "cls": lambda tokens, mask: tokens[:, 0],
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -1e9).amax(1),
    "mean": lambda tokens, mask: (tokens * mask).sum(1) / mask.sum(1),
    "lasttoken": lambda tokens, mask: (tokens * mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))).sum(1),
}


def encode_phrases(phrases: Sequence[str], encoder: str) -> np.ndarray:
    """`encoder` is a Hugging Face name or a folder. (phrases, width)."""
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
    try:
        pool, layers = _head(encoder)
        with torch.inference_mode():
            for batch in batched(phrases, 128):
                tokens = tokenizer(batch, padding=True, truncation=True, max_length=64, return_tensors="pt")
                pooled = pool(model(**tokens).last_hidden_state.float(), tokens["attention_mask"][:, :, None])
                vectors.append(layers(pooled).numpy())
    except (ValueError, TypeError, AttributeError, KeyError, OSError, RuntimeError) as error:
        raise CzslError(
            f"'{encoder}' does not work as a sentence encoder: {first_line(error)}. In params.yaml, set embed.encoder "
            f"to one of sentence-transformers' models, such as {MULTILINGUAL_ENCODER}, or to a SigLIP or a CLIP."
        ) from error
    return np.concatenate(vectors)


def _head(encoder: str) -> tuple[Callable[["Tensor", "Tensor"], "Tensor"], Any]:
    """The pooling and the dense layers that the encoder's modules.json lists. Nothing that it names is imported."""
    from safetensors.torch import load_file
    from torch import nn

    pool, layers = POOLINGS["mean"], nn.Sequential()
    if (listing := _file(encoder, "modules.json")) is None:
        log.info("%s does not say how to pool its tokens, so their mean is taken.", encoder)
    for module in json.loads(listing.read_bytes()) if listing else ():
        if (kind := module["type"].rpartition(".")[2]) in ("Transformer", "Normalize"):
            continue
        if kind not in ("Pooling", "Dense"):
            raise ValueError(f"it has a module of the kind {kind}")
        config = json.loads(_needed(encoder, f"{module['path']}/config.json").read_bytes())
        if kind == "Pooling":
            modes = [key.split("_")[2] for key in config if key.startswith("pooling_mode_") and config[key]]
            if (mode := config.get("pooling_mode") or " and ".join(modes)) not in list(POOLINGS):
                raise ValueError(f"it pools its tokens by {mode}")
            pool = POOLINGS[mode]
        else:
            linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
            nn.ModuleDict({"linear": linear}).load_state_dict(
                load_file(_needed(encoder, f"{module['path']}/model.safetensors"))
            )
            activation = {"Tanh": nn.Tanh, "Identity": nn.Identity}[config["activation_function"].rpartition(".")[2]]
            layers.extend([linear, activation()])
    return pool, layers


def _file(encoder: str, name: str) -> Path | None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    if Path(encoder).is_dir():
        return path if (path := Path(encoder, name)).is_file() else None
    if (cached := try_to_load_from_cache(encoder, name)) is None:
        with contextlib.suppress(EntryNotFoundError):
            cached = hf_hub_download(encoder, name, revision=encoder_revision(encoder) or None)
    return Path(cached) if isinstance(cached, str) else None


def _needed(encoder: str, name: str) -> Path:
    if (path := _file(encoder, name)) is None:
        raise ValueError(f"it lacks {name}")
    return path


def encoder_revision(encoder: str) -> str:
    """The hub's commit that `encode_phrases` has read. A folder has none."""
    from huggingface_hub import try_to_load_from_cache

    cached = None if Path(encoder).is_dir() else try_to_load_from_cache(encoder, "config.json")
    return Path(cached).parent.name if isinstance(cached, str) else ""


def _load(encoder: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils.logging import disable_progress_bar, set_verbosity_error

    disable_progress_bar()
    set_verbosity_error()

    def load(offline: bool) -> tuple[Any, Any]:
        options = {"local_files_only": offline, "trust_remote_code": False}
        model = AutoModel.from_pretrained(encoder, use_safetensors=True, **options)
        tokenizer = AutoTokenizer.from_pretrained(encoder, padding_side="right", **options)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer, (model.get_encoder() if model.config.is_encoder_decoder else model).eval()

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
