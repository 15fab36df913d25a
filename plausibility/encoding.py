"""Queries as token ids."""

from dataclasses import dataclass, replace
from typing import Any

from graphs.errors import InputError
from plausibility.queries import Query, phrase


@dataclass(frozen=True)
class Encoded:
    query: Query  # cut to what the model sees
    tokens: list[int]
    gap: int  # the position of the first mask
    answer: list[int]  # the label's pieces, one for each mask


class Encoder:
    """Gives a label one mask for each of its word pieces, and cuts queries to `max_tokens`."""

    def __init__(self, tokenizer: Any, *, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._max_tokens = max_tokens
        self._known: dict[str, list[int]] = {}

    def encode(self, query: Query) -> Encoded:
        query = self._cut(query)
        before, after = ([piece for word in words for piece in self.pieces(word)] for words in query.words())
        answer = self.pieces(query.label)
        masks = [self._tokenizer.mask_token_id] * len(answer)
        tokens = [self._tokenizer.cls_token_id, *before, *masks, *after, self._tokenizer.sep_token_id]
        return Encoded(query, tokens, 1 + len(before), answer)

    def pieces(self, words: str) -> list[int]:
        if words not in self._known:
            # Byte-pair tokenizers mark the space before a word. A label such as "[SEP]" is text.
            text = words if words in (",", ".") else f" {words.replace('_', ' ')}"
            ids = self._tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids
            self._known[words] = ids or [self._tokenizer.unk_token_id]
        return self._known[words]

    def is_unknown(self, words: str) -> bool:
        return self._tokenizer.unk_token_id in self.pieces(words)

    def _cut(self, query: Query) -> Query:
        """Grow a window of whole triplets around the masked one, on both sides in turn, while it fits."""

        def length(row: int) -> int:
            return sum(len(self.pieces(word)) for word in phrase(query.triplets[row]))

        room = self._max_tokens - 2 - length(query.row)
        if room < 0:
            raise InputError(
                f"id {query.image_id!r}: the triplet {' '.join(query.triplets[query.row])!r:.60} "
                f"is longer than the model's limit of {self._max_tokens} tokens"
            )
        first = last = query.row
        while True:
            window = first, last
            if first > 0 and (cost := length(first - 1)) <= room:
                first, room = first - 1, room - cost
            if last + 1 < len(query.triplets) and (cost := length(last + 1)) <= room:
                last, room = last + 1, room - cost
            if (first, last) == window:
                return replace(query, triplets=query.triplets[first : last + 1], row=query.row - first)
