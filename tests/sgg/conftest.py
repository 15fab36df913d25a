import pytest
import torch
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

import sgg
from graphs import load_dataset
from graphs.rendered import render_dataset


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    return render_dataset(tmp_path_factory.mktemp("toy") / "data", images=40, seed=0).parent


@pytest.fixture(scope="session")
def toy(toy_folder):
    return load_dataset(toy_folder)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A DINOv2 of one narrow layer with random weights: 8×8 maps of 16 channels at a side of 64."""
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=8, image_size=64)
    Dinov2Model(config).save_pretrained(folder)
    BitImageProcessor().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def toy_vectors(tmp_path_factory, toy):
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    words = sorted({word for name in toy.vocabulary.objects for word in name.split()})
    rows = torch.randn(len(words), 12, generator=torch.Generator().manual_seed(0)).tolist()
    lines = [" ".join([word, *(f"{value:.4f}" for value in row)]) for word, row in zip(words, rows, strict=True)]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def tiny(tiny_backbone, toy_vectors):
    """Settings that train in about a second."""
    widths = {"node_width": 32, "edge_width": 16, "hidden_width": 16, "predicate_width": 32}
    gan = {"embedding_width": 8, "layout_width": 8, "refinement_widths": [8, 8], "discriminator_width": 8}
    sources = {"backbone": str(tiny_backbone), "vectors": str(toy_vectors)}
    return sgg.Settings().updated({**widths, **sources, "image_side": 64, "epochs": 2, "gan": gan})


@pytest.fixture(scope="session")
def full_run(tmp_path_factory, toy, tiny):
    """A run with GraphN, the GAN, NRM and LEE."""
    folder = tmp_path_factory.mktemp("runs") / "full"
    sgg.train(toy, folder, tiny.updated({"augment": "graphn", "norm": "nrm", "lee": True}))
    return folder
