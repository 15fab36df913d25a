"""Names as the queries of an open-vocabulary detector."""

import json
import unicodedata
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graphs.errors import InputError
from graphs.support.console import note, some
from sgg.devices import fp32_products
from sgg.features.cache import FeatureCache
from sgg.features.extractor import NETWORK_LOCK

# A cell's best logit among these says whether it shows any thing, however few or rare a user's own names are.
COMMON_NAMES = (  # noqa: SIM905
    "person man woman child face head hair hand arm leg shirt jacket pants shorts dress hat shoe glasses bag animal "
    "dog cat horse cow bird tail ear car truck bus train airplane boat bicycle motorcycle wheel building house "
    "tower roof window door wall fence pole sign light road sidewalk floor ground grass tree plant flower leaves "
    "rock mountain sky cloud water snow sand table desk chair bench sofa bed pillow shelf cabinet counter sink lamp "
    "mirror picture clock screen laptop phone book paper box bottle cup bowl plate food fruit umbrella ball board "
    "toy tool machine "
).split()
MOST_REMEMBERED = 12_000  # names, which take 25 MB; the longest list that a user may give fits
_NAMES_PER_PASS = 256
_MARKS = 2  # the tokens that start and end every text


class _Query(NamedTuple):
    vector: Tensor  # [D]
    tokens: int  # of the whole name, even if the text model read fewer


class Queries:
    """Embeds bare names, which beat any prompt. It remembers them in memory and on disk, so the text model seldom runs.

    Args:
        key: Names the detector and its revision.
        load: Gives the detector's tokenizer and its network.
        length: The most tokens that the text model reads, with the two that start and end a text.
    """

    def __init__(self, key: str, load: Callable[[], tuple[Any, Any]], *, length: int) -> None:
        self._key = key
        self._load = load
        self._most_tokens = length - _MARKS
        self._remembered: OrderedDict[str, _Query] = OrderedDict()  # the least recently used comes first
        self._cache = FeatureCache(kind="names")  # kept, since a new one lists its whole folder before it writes

    def __call__(self, names: Sequence[str]) -> Tensor:
        """[names, D] unit vectors, on the CPU."""
        return torch.stack([query.vector for query in self._queries(names)])

    def require_readable(self, names: Sequence[str], *, among: int) -> None:
        """Refuse names that the detector could never find: those in another script, and those that it would cut.

        A note warns if most of the list, which has `among` names in all, looks like another language.
        """
        fault = _foreign_script(names)
        if fault:
            raise InputError(fault)
        self._require_short(names)
        # The tokenizer has one token for nearly every everyday English word, and spells out most foreign ones.
        spelled_out = [
            name
            for name, query in zip(names, self._queries(names), strict=True)
            if any(word.isalpha() for word in name.split()) and query.tokens > len(_plain(name).split())
        ]
        if 2 * len(spelled_out) > among > 1:  # one word tells nothing: it also spells out "computer"
            note(f"the detector may not know {some(spelled_out)}; it finds things by their everyday English names")

    def require_trainable(self, names: Sequence[str]) -> None:
        """Refuse a dataset's classes that it would cut. Another script only gets a note, since PredCls still works."""
        fault = _foreign_script(names)
        if fault:
            note(f"{fault}, or use a closed encoder. As it is, the run needs its labels given")
        self._require_short([name for name in names if _is_latin(name)])

    def _require_short(self, names: Sequence[str]) -> None:
        for name, query in zip(names, self._queries(names), strict=True):
            if query.tokens > self._most_tokens:
                raise InputError(
                    f"the class {name!r:.120} is {query.tokens + _MARKS} tokens long, and the detector's limit is "
                    f"{self._most_tokens + _MARKS}, or about {self._most_tokens} common words; shorten it"
                )

    def _queries(self, names: Sequence[str]) -> list[_Query]:
        texts = [_plain(name) for name in names]
        with NETWORK_LOCK:
            missing = [text for text in dict.fromkeys(texts) if text not in self._remembered]
            if missing:
                self._remember(missing)
            for text in texts:
                self._remembered.move_to_end(text)
            queries = [self._remembered[text] for text in texts]
            while len(self._remembered) > max(MOST_REMEMBERED, len(texts)):
                self._remembered.popitem(last=False)
        return queries

    def _remember(self, texts: list[str]) -> None:
        key = json.dumps([self._key, "queries and lengths", texts])
        stored = self._cache.get(key)
        if stored is None:
            stored = self._embedded(texts)
            self._cache.put(key, stored)
        for text, vector, tokens in zip(texts, stored["queries"], stored["tokens"].tolist(), strict=True):
            self._remembered[text] = _Query(vector.clone(), tokens)  # a view would keep all the others alive

    @torch.no_grad()
    def _embedded(self, texts: list[str]) -> dict[str, Tensor]:
        tokenizer, network = self._load()
        model = network.base_model
        device = network.device
        queries = []
        for start in range(0, len(texts), _NAMES_PER_PASS):
            batch = tokenizer(
                texts[start : start + _NAMES_PER_PASS],
                padding=True,
                truncation=True,
                max_length=self._most_tokens + _MARKS,
                return_tensors="pt",
            ).to(device)
            # Runs of every precision share the cached queries, so these are exact.
            with torch.autocast(device.type, enabled=False), fp32_products(device, tf32=False):
                pooled = model.text_model(batch["input_ids"], batch["attention_mask"]).pooler_output
                queries.append(normalize(model.text_projection(pooled)).cpu())
        lengths = [len(tokenizer.tokenize(text, verbose=False)) for text in texts]
        return {"queries": torch.cat(queries), "tokens": torch.tensor(lengths)}


def _plain(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").split())


def _foreign_script(names: Sequence[str]) -> str | None:
    foreign = [name for name in names if not _is_latin(name)]
    return f"the detector reads only English, so it cannot find {some(foreign)}; translate them" if foreign else None


def _is_latin(name: str) -> bool:
    """Whether most of the name's letters are Latin ones. A name without letters passes."""
    letters = [letter for letter in unicodedata.normalize("NFKC", name) if letter.isalpha()]
    latin = [letter for letter in letters if unicodedata.name(letter, "").startswith("LATIN")]
    return not letters or 2 * len(latin) > len(letters)
