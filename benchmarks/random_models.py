"""Models with random weights, and photos of nothing, for timing without a download."""

from dataclasses import replace
from itertools import cycle
from pathlib import Path
from string import ascii_lowercase, digits
from typing import Any

import numpy as np
import timm
import torch
import transformers
from PIL import Image

from benchmarks.synthetic import HEIGHT, WIDTH, made_up_graphs
from graphs import GraphSet, from_records

_SIZES = ((WIDTH, HEIGHT), (WIDTH + 60, HEIGHT), (WIDTH, HEIGHT), (WIDTH, 667))


def made_up_photos(folder: Path, count: int) -> GraphSet:
    """JPEG files of several shapes, with graphs of Visual Genome's mean size."""
    rng, records = np.random.default_rng(0), list(made_up_graphs(count, objects=(13, 13), relations=(5, 5)))
    paths = [str(folder / f"{number}.jpg") for number in range(count)]
    for record, path, size in zip(records, paths, cycle(_SIZES)):
        record["width"], record["height"] = size
        Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8)).resize(size).save(path, quality=90)
    return replace(from_records(records), image_path=paths)


def saved_owl(folder: Path, *, toy: bool) -> str:
    """OWL-ViT B/32, with a tokenizer of single characters."""
    characters = ascii_lowercase + digits
    tokens = [*characters, *(f"{character}</w>" for character in characters), "<|startoftext|>", "<|endoftext|>"]
    tower = (
        {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2} if toy else {}
    )
    config = transformers.OwlViTConfig(
        text_config=tower
        | {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1},
        vision_config=tower | ({"image_size": 128} if toy else {}),
        projection_dim=tower.get("hidden_size", 512),
    )
    network = transformers.OwlViTForObjectDetection(config)
    for layer in (*network.box_head.modules(), *network.class_head.modules()):
        if isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()  # as transformers starts them, every box would be empty or whole
    tokenizer = transformers.CLIPTokenizer(vocab={token: row for row, token in enumerate(tokens)}, merges=[])
    return _saved(folder, network, transformers.OwlViTImageProcessor(), tokenizer)


def saved_detr(folder: Path, *, toy: bool) -> str:
    """DETR on ResNet-50."""
    stages: dict[str, Any] = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4} if toy else {}
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 8} if toy else {}
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(out_features=["stage4"], **stages), **sizes
    )
    return _saved(folder, transformers.DetrForObjectDetection(config), transformers.DetrImageProcessor())


def saved_vgg(folder: Path, *, toy: bool) -> str:
    folder.mkdir()
    timm.models.save_for_hf(timm.create_model("test_resnet" if toy else "vgg16"), folder, safe_serialization=True)
    return str(folder)


def _saved(folder: Path, *parts: Any) -> str:
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)
