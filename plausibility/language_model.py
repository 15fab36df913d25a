"""A masked language model that scores the label in a query's gap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from graphs.errors import InputError
from graphs.support.hardware import has_fast_bf16
from graphs.support.hub import pretrained
from plausibility.encoding import Encoded, Encoder
from plausibility.queries import Query
from plausibility.settings import DEFAULT_MODEL

MAX_TOKENS = 512
BATCH_TOKENS = 1024
MAX_PADDING = 0.15  # the share of a query's tokens that may be padding
GUESSES = 5


@dataclass(frozen=True)
class Answer:
    query: Query  # cut to what the model saw
    score: float  # the label's logit, averaged over its word pieces
    guesses: tuple[str, ...]  # what the model would put in the gap, best first


class LanguageModel:
    """BERT, or another masked language model, by its Hugging Face name or folder. It runs on a GPU if there is one.

    Args:
        fp32: Do without bf16, also where the hardware has it.
    """

    def __init__(self, name: str = DEFAULT_MODEL, *, fp32: bool = False) -> None:
        from transformers import AutoModelForMaskedLM, AutoTokenizer

        model, report = pretrained(AutoModelForMaskedLM, name, dtype=torch.float32, output_loading_info=True)
        self._tokenizer = pretrained(AutoTokenizer, name)
        if report["missing_keys"]:  # transformers has filled them at random
            raise InputError(f"the model {name!r} has no trained head for masked words; try {DEFAULT_MODEL}")
        tokenizer = self._tokenizer
        special = tokenizer.mask_token_id, tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id
        if None in special or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"the model {name!r} has no tokenizer with words, a mask and BERT's other special tokens")
        self.name = name
        self._device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self._model = model.to(self._device).eval()
        if not fp32 and has_fast_bf16(self._device):  # the head stays in fp32, or logits would come in steps of 1/16
            model.base_model.forward = torch.autocast(self._device.type, torch.bfloat16)(model.base_model.forward)
        max_tokens = min(MAX_TOKENS, tokenizer.model_max_length, model.config.max_position_embeddings)
        self.encoder = Encoder(tokenizer, max_tokens=max_tokens)

    def answer(self, queries: Sequence[Query]) -> Iterator[tuple[int, Answer]]:
        """Each query's position and answer, in the order in which they are ready."""
        encoded = [self.encoder.encode(query) for query in queries]
        by_text: dict[tuple[int, ...], list[int]] = {}  # queries that read alike, as a pair's often do, share a pass
        for row, item in enumerate(encoded):
            by_text.setdefault(tuple(item.tokens), []).append(row)
        alike = list(by_text.values())
        for texts in _batches([len(tokens) for tokens in by_text]):
            batch = [encoded[alike[text][0]] for text in texts]
            logits = self._masked_logits(batch).split([len(item.answer) for item in batch])
            for text, gap in zip(texts, logits, strict=True):  # gap: [pieces, V]
                best = gap.topk(min(GUESSES, gap.shape[1])).indices.T.tolist()  # [guesses, pieces]
                guesses = tuple(self._tokenizer.decode(ids).strip() for ids in best)
                for row in alike[text]:
                    score = float(gap[torch.arange(len(gap)), encoded[row].answer].mean())
                    yield row, Answer(encoded[row].query, score, guesses)

    @torch.inference_mode()
    def _masked_logits(self, batch: list[Encoded]) -> Tensor:
        """[masks, V] the logits at the masks, query after query."""
        tokens = pad_sequence(
            [torch.tensor(item.tokens) for item in batch], batch_first=True, padding_value=self._tokenizer.pad_token_id
        ).to(self._device)
        masked = tokens == self._tokenizer.mask_token_id

        # Each architecture names its head differently, but all feed it the encoder's output. Keeping the masked
        # positions alone there saves a fifth of BERT's work and a [tokens, V] tensor.
        def keep_masked(module: object, inputs: object, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[masked][None].float()

        with self._model.base_model.register_forward_hook(keep_masked):
            return self._model(input_ids=tokens, attention_mask=tokens != self._tokenizer.pad_token_id).logits[0].cpu()


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Rows of nearly equal length, longest first."""
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        width = lengths[batch[0]] if batch else 0
        if (len(batch) + 1) * width > BATCH_TOKENS or lengths[row] < (1 - MAX_PADDING) * width:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch
