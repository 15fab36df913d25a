"""Texts as vectors, from a pretrained text encoder that stays in memory between calls."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from graphs.support.downloads import TOKENIZER, WEIGHTS
from graphs.support.hub import model_folder, pretrained

_TEXTS_PER_PASS = 256
_ENCODERS_KEPT = 2  # a service may hold runs with different encoders; MiniLM takes 90 MB

# One thread loads while the others wait. A fast tokenizer also alters its own settings in every call.
_LOCK = threading.Lock()


def encode(texts: Sequence[str], model_name: str) -> Tensor:
    """[len(texts), D] the sum of each text's last hidden states. Any number of threads may call this at once."""
    folder = model_folder(model_name, TOKENIZER, WEIGHTS).resolve()
    versions = frozenset((file.name, file.stat().st_mtime_ns) for file in folder.iterdir() if file.is_file())
    with _LOCK:
        tokenizer, model = _loaded(str(folder), versions)

    vectors = []
    for start in range(0, len(texts), _TEXTS_PER_PASS):
        batch = texts[start : start + _TEXTS_PER_PASS]
        with _LOCK:
            tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        with torch.no_grad():
            states = model(**tokens).last_hidden_state  # [texts, tokens, D]
        vectors.append((states * tokens["attention_mask"][..., None]).sum(dim=1))
    return torch.cat(vectors).float()


@lru_cache(maxsize=_ENCODERS_KEPT)
def _loaded(folder: str, versions: frozenset[tuple[str, int]]) -> tuple[Any, Any]:
    """The tokenizer and the model. `versions` is only part of the key, so that files that changed are read again."""
    from transformers import AutoModel, AutoTokenizer

    # Building a network may draw random numbers, and those of the caller must not depend on what is in memory.
    with torch.random.fork_rng(devices=[]):
        return pretrained(AutoTokenizer, folder), pretrained(AutoModel, folder, dtype="float32")
