import pytest
import torch
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

from plausibility import LanguageModel

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] the , . on near cup cat fox table gi ##raf ##fe = + 1 < > b [ ] mask".split()  # noqa: SIM905


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The folder of a BERT with random weights, which reads 40 tokens at most."""
    folder = tmp_path_factory.mktemp("bert")
    config = BertConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=40,
        initializer_range=0.5,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        BertForMaskedLM(config).save_pretrained(folder)
    BertTokenizer(vocab={word: row for row, word in enumerate(WORDS)}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def model(tiny_bert):
    return LanguageModel(str(tiny_bert), fp32=True)
