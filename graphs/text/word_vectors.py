"""Unit vectors for class names, from GloVe, word2vec or a text encoder."""

import gzip
import logging
import os
import re
import sys
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from graphs.errors import InputError
from graphs.support.console import note, some
from graphs.support.hub import PUBLISHED
from graphs.text.text_encoder import encode

_KINDS = (
    "--vectors takes a gensim-data name, a GloVe or word2vec file, "
    "or hf:MODEL (such as hf:sentence-transformers/all-MiniLM-L6-v2)"
)
_LONGEST_LINE = 2**20  # in bytes; a binary file may have no line break at all
_NO_GENSIM = "the package gensim, which is not installed (it comes with sgg-pyg up to Python 3.13)"
_GENSIM_DATA = "https://github.com/RaRe-Technologies/gensim-data/releases/download"


def embed_names(names: Sequence[str], source: str, *, optional: Sequence[str] = ()) -> Tensor:
    """[len(names), D] vectors of unit length. A name with no known word is reported and gets zeros.

    Args:
        source: A gensim-data name, a GloVe or word2vec file (text or binary, gzipped or not), or `hf:MODEL`.
            After the prefix `PUBLISHED`, a name is never taken for a file or folder.
        optional: Further names, whose rows follow. They are not reported.
    """
    phrases = [re.sub(r"[-_\s]+", " ", name.lower()).split() for name in (*names, *optional)]
    prefix = PUBLISHED if source.startswith(PUBLISHED) else ""
    source = source.removeprefix(PUBLISHED)
    if source.startswith("hf:"):
        texts = [" ".join(words) for words in phrases]
        return normalize(encode(texts, prefix + source.removeprefix("hf:")))

    is_file = not prefix and Path(source).is_file()
    path = Path(source) if is_file else _from_gensim_data(source)
    table, size = _read_vectors(path, set(chain.from_iterable(phrases)))
    vectors = torch.zeros(len(phrases), size)
    for row, words in enumerate(phrases):
        known = [table[word] for word in words if word in table]
        if known:
            vectors[row] = torch.from_numpy(np.stack(known)).mean(dim=0)
    if not vectors.isfinite().all():
        raise InputError(f"{source}: a vector holds NaN or infinity")
    unknown = [name for name, vector in zip(names, vectors, strict=False) if not vector.any()]
    if unknown:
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


def _from_gensim_data(source: str) -> Path:
    """The file of a gensim-data name, which gensim downloads at its first use."""
    if not re.fullmatch(r"[\w-]+", source):
        raise InputError(f"{source}: no such file; {_KINDS}")
    downloaded = _gensim_folder() / source / f"{source}.gz"
    if downloaded.is_file():  # gensim would ask the network for its index even then
        return downloaded
    if find_spec("gensim") is None:
        raise InputError(
            f"downloading the word vectors {source!r} needs {_NO_GENSIM}. "
            f"Save {_GENSIM_DATA}/{source}/{source}.gz as {downloaded}, or choose others: {_KINDS}"
        )
    from gensim import downloader

    logging.getLogger(downloader.__name__).setLevel(logging.CRITICAL)  # it logs a traceback when offline
    try:
        with redirect_stdout(sys.stderr):  # its progress bar
            return Path(downloader.load(source, return_path=True))
    except Exception as error:  # gensim raises a bare Exception for a bad checksum
        raise InputError(f"cannot download the word vectors {source!r} ({error}); {_KINDS}") from None


def _gensim_folder() -> Path:
    """Where gensim keeps its downloads, or would keep them if it were installed."""
    if find_spec("gensim") is None:
        return Path(os.environ.get("GENSIM_DATA_DIR", Path.home() / "gensim-data"))
    from gensim import downloader

    return Path(downloader.BASE_DIR)


def _read_vectors(path: Path, words: set[str]) -> tuple[dict[str, np.ndarray], int]:
    """The vectors of those `words` that the file has, and their length."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            lines = (line for line in iter(lambda: file.readline(_LONGEST_LINE), b"") if not line.isspace())
            first = next(lines, b"").removeprefix(BOM_UTF8)
            second = next(lines, b"")
            header = first.split()
            if len(header) != 2 or not all(field.isdigit() for field in header):  # GloVe has no header
                size = len(header) - 1
                return _read_rows(chain(filter(None, [first, second]), lines), words, size), size
            count, size = map(int, header)
            fields = second.split()
            if len(fields) == size + 1 and b"".join(fields[1:]).isascii():  # word2vec as text
                return _read_rows(chain([second], lines), words, size, count=count), size
        return _read_binary(path, words), size
    except InputError:
        raise
    except (ValueError, EOFError, OSError, zlib.error) as error:
        raise InputError(f"{path}: not a whole GloVe or word2vec file ({error!s:.100})") from None


def _read_binary(path: Path, words: set[str]) -> dict[str, np.ndarray]:
    if find_spec("gensim") is None:
        raise InputError(f"{path}: not a whole GloVe or word2vec file in text, and a binary one needs {_NO_GENSIM}")
    from gensim.models import KeyedVectors

    table = KeyedVectors.load_word2vec_format(str(path), binary=True)
    return {word: table[word] for word in words if word in table}


def _read_rows(
    lines: Iterable[bytes], words: set[str], size: int, *, count: int | None = None
) -> dict[str, np.ndarray]:
    """Only the rows that are wanted are parsed: gensim would parse all 400,000 of GloVe's."""
    if size < 1:
        raise ValueError("it starts with no vector")
    wanted = {word.encode() for word in words}
    row = 0
    vectors: dict[str, np.ndarray] = {}
    for row, line in enumerate(lines, start=1):
        if line.count(b" ") + line.count(b"\t") < size:
            raise ValueError(f"vector {row} has fewer than {size} numbers")
        if row == 1 or line.split(maxsplit=1)[0] in wanted:  # the first row shows whether these are numbers at all
            word, *numbers = line.rsplit(maxsplit=size)  # a token may hold spaces
            if len(numbers) < size:
                raise ValueError(f"vector {row} has fewer than {size} numbers")
            vectors.setdefault(word.decode(), np.array(numbers, dtype=np.float32))
    if count is not None and row < count:
        raise ValueError(f"it has {row:,} of the {count:,} vectors that its first line announces")
    return vectors
