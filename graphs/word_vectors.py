"""Unit vectors for class names, from GloVe, word2vec or a text encoder."""

import gzip
import logging
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graphs.console import note, some
from graphs.errors import InputError
from graphs.hub import loading

if TYPE_CHECKING:
    from gensim.models import KeyedVectors

_KINDS = "--vectors takes a gensim-data name, a GloVe or word2vec file, or hf:MODEL (such as hf:{})".format(
    "sentence-transformers/all-MiniLM-L6-v2"
)


def embed_names(names: Sequence[str], source: str) -> Tensor:
    """[len(names), D] vectors of unit length. A name with no known word is reported and gets zeros.

    Args:
        source: A gensim-data name, a GloVe or word2vec file (text or binary, gzipped or not), or `hf:MODEL`.
    """
    phrases = [re.sub(r"[-_\s]+", " ", name.lower()).split() for name in names]
    if source.startswith("hf:"):
        return normalize(_encode([" ".join(words) for words in phrases], source.removeprefix("hf:")))
    table = _read_table(_find(source))
    vectors = torch.zeros(len(names), table.vector_size)
    for row, words in enumerate(phrases):
        if known := [word for word in words if word in table]:
            vectors[row] = torch.from_numpy(table[known]).mean(dim=0)
    if not vectors.isfinite().all():
        raise InputError(f"{source}: a vector holds NaN or infinity")
    if unknown := [name for name, vector in zip(names, vectors, strict=True) if not vector.any()]:
        note(f"{source} knows no word of {some(unknown)}")
    return normalize(vectors)


def nearest_classes(vectors: Tensor, count: int) -> Tensor:
    """[C, min(count, C - 1)] each class's nearest others by cosine, nearest first, padded with -1.

    A class with a vector of zeros has no neighbours and is nobody's neighbour.
    """
    known = vectors.any(dim=1)
    nearest = []
    for rows in torch.arange(len(vectors)).split(1024):  # bounds the similarities held at once
        similarity = (vectors[rows] @ vectors.T).masked_fill(~(known[rows, None] & known), -torch.inf)
        similarity[torch.arange(len(rows)), rows] = -torch.inf
        values, classes = similarity.topk(max(0, min(count, len(vectors) - 1)), dim=1)
        nearest.append(classes.masked_fill(values.isinf(), -1))
    return torch.cat(nearest)


def _find(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if not re.fullmatch(r"[\w-]+", source):
        raise InputError(f"{source}: no such file; {_KINDS}")
    from gensim import downloader

    downloaded = Path(downloader.BASE_DIR, source, f"{source}.gz")
    if downloaded.is_file():  # gensim would ask the network for its index even then
        return downloaded
    logging.getLogger(downloader.__name__).setLevel(logging.CRITICAL)  # it logs a traceback when offline
    try:
        with redirect_stdout(sys.stderr):  # its progress bar
            return Path(downloader.load(source, return_path=True))
    except Exception as error:  # gensim raises a bare Exception for a bad checksum
        raise InputError(f"cannot download the word vectors {source!r} ({error}); {_KINDS}") from None


def _read_table(path: Path) -> "KeyedVectors":
    from gensim.models import KeyedVectors

    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            first, second = file.readline(2**20).split(), file.readline(2**20).split()
        has_header = len(first) == 2 and all(field.isdigit() for field in first)
        is_text = not has_header or (len(second) == int(first[1]) + 1 and b"".join(second[1:]).isascii())
        return KeyedVectors.load_word2vec_format(str(path), binary=not is_text, no_header=not has_header)
    except (ValueError, EOFError, OSError, TypeError) as error:
        raise InputError(f"{path}: not a whole GloVe or word2vec file ({error!s:.100})") from None


def _encode(phrases: list[str], model_name: str) -> Tensor:
    from transformers import AutoModel, AutoTokenizer

    with loading(model_name):
        tokenizer, model = AutoTokenizer.from_pretrained(model_name), AutoModel.from_pretrained(model_name)
    vectors = []
    for start in range(0, len(phrases), 256):
        tokens = tokenizer(phrases[start : start + 256], padding=True, truncation=True, return_tensors="pt")
        with torch.no_grad():
            states = model(**tokens).last_hidden_state  # [phrases, tokens, D]
        vectors.append((states * tokens["attention_mask"][..., None]).sum(dim=1))
    return torch.cat(vectors).float()
