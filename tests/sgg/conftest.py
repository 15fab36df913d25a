import json
from string import ascii_lowercase

import pytest
import torch
import transformers
from transformers import (
    BitImageProcessor,
    DetrConfig,
    DetrForObjectDetection,
    DetrImageProcessor,
    Dinov2Config,
    Dinov2Model,
    ResNetConfig,
)

import sgg
from graphs import load_dataset
from graphs.rendered import render_dataset

DETR_SIZES = {"layers": 2, "ffn_dim": 32, "attention_heads": 2}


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


def saved_detr(folder, *, spread):
    """A narrow DETR with 12 queries and random weights. Without `spread` all give one box, but it learns faster."""
    torch.manual_seed(0)
    resnet = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    layers = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in DETR_SIZES.items()}
    labels, start = {"id2label": {0: "kite", 1: "dog", 2: "person"}}, {"init_std": 0.3 if spread else 0.15}
    detr = DetrForObjectDetection(
        DetrConfig(backbone_config=resnet, d_model=32, num_queries=12, dropout=0.0, **start, **layers, **labels)
    )
    factors = {"encoder_attn.q_proj": 10, "self_attn.o_proj": 0.1, "fc2": 0.1} if spread else {"query_position": 8}
    for part, factor in factors.items():
        for weight in (weight for name, weight in detr.named_parameters() if part in name):
            weight.data *= factor
    detr.bbox_predictor.layers[-1].bias.data = torch.tensor([0, -2.0 * spread, 0, -1.5 * spread])
    detr.save_pretrained(folder)
    DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 106}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    return saved_detr(tmp_path_factory.mktemp("detector"), spread=True)


@pytest.fixture(scope="session")
def teachable_detector(tmp_path_factory):
    return saved_detr(tmp_path_factory.mktemp("detector"), spread=False)


def saved_owl(folder, family="OwlViT"):
    """A narrow open-vocabulary detector with random weights, whose tokenizer knows single letters: 4×4 tokens."""
    torch.manual_seed(0)
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    letters = [*ascii_lowercase, *(f"{letter}</w>" for letter in ascii_lowercase), "<|startoftext|>", "<|endoftext|>"]
    text = {"vocab_size": len(letters), "bos_token_id": len(letters) - 2, "eos_token_id": len(letters) - 1}
    config = getattr(transformers, f"{family}Config")(
        text_config=tower | text, vision_config=tower | {"image_size": 64, "patch_size": 16}, projection_dim=16
    )
    network = getattr(transformers, f"{family}ForObjectDetection")(config)
    for layer in (*network.box_head.modules(), *network.class_head.modules()):
        getattr(layer, "reset_parameters", lambda: None)()
    network.save_pretrained(folder)
    getattr(transformers, f"{family}ImageProcessor")(size={"height": 64, "width": 64}).save_pretrained(folder)
    transformers.CLIPTokenizer(vocab={letter: row for row, letter in enumerate(letters)}, merges=[]).save_pretrained(
        folder
    )
    return folder


@pytest.fixture(scope="session")
def tiny_owl(tmp_path_factory):
    return saved_owl(tmp_path_factory.mktemp("owl"))


@pytest.fixture(scope="session")
def tiny_owlv2(tmp_path_factory):
    return saved_owl(tmp_path_factory.mktemp("owlv2"), "Owlv2")


@pytest.fixture(scope="session")
def on_owl(tiny, tiny_owl):
    """`tiny` with the default model on an open-vocabulary detector."""
    return tiny.updated({"model": "open", "backbone": str(tiny_owl), "detector": str(tiny_owl), "detections": 12})


@pytest.fixture(scope="session")
def open_run(tmp_path_factory, toy, on_owl):
    folder = tmp_path_factory.mktemp("runs") / "open"
    sgg.train(toy, folder, on_owl)
    return folder


@pytest.fixture(scope="session")
def toy_vectors(tmp_path_factory, toy):
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    words = sorted({word for name in toy.vocabulary.objects for word in name.split()})
    words += sorted({word for name in toy.vocabulary.predicates for word in name.split()})
    rows = torch.randn(len(words), 12, generator=torch.Generator().manual_seed(0)).tolist()
    lines = [" ".join([word, *(f"{value:.4f}" for value in row)]) for word, row in zip(words, rows, strict=True)]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def tiny(tiny_backbone, tiny_detector, toy_vectors):
    """Settings that train in about a second."""
    widths = {"node_width": 32, "edge_width": 16, "hidden_width": 16, "predicate_width": 32}
    gan = {
        "embedding_width": 8,
        "layout_width": 8,
        "refinement_widths": [8, 8],
        "discriminator_width": 8,
        "global_terms": True,
        "box_steps": 5,
    }
    sources = {"backbone": str(tiny_backbone), "detector": str(tiny_detector), "vectors": str(toy_vectors)}
    return sgg.Settings().updated(
        {
            **widths,
            **sources,
            "image_side": 64,
            "epochs": 2,
            "judge_steps": 3,
            "gan": gan,
            "model": "motifs",
            "runtime": "fp32",
        }
    )


@pytest.fixture(scope="session")
def full_run(tmp_path_factory, toy, tiny):
    """A run with GraphN, the GAN, NRM and LEE."""
    folder = tmp_path_factory.mktemp("runs") / "full"
    sgg.train(toy, folder, tiny.updated({"augment": "graphn", "norm": "nrm", "lee": True}))
    return folder


@pytest.fixture(scope="session")
def for_model(tiny, tiny_detector):
    """`tiny` for a model, with some changes. EGTR takes those of them that it can."""

    def settings(model, **changes):
        if model != "egtr":
            return tiny.updated({"model": model, **changes})
        changes = {name: value for name, value in changes.items() if name not in ("augment", "pad_images")}
        return tiny.updated({"model": model, "backbone": str(tiny_detector), "image_side": 64, "epochs": 2, **changes})

    return settings


@pytest.fixture(scope="session")
def config_file(tiny, tmp_path_factory):
    """`tiny` as a TOML file, for commands."""
    changed = tiny.model_dump(mode="json", exclude_defaults=True)
    del changed["automatic"], changed["model"]
    changed |= {f"gan.{name}": value for name, value in changed.pop("gan").items()}
    path = tmp_path_factory.mktemp("config") / "tiny.toml"
    path.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in changed.items()), encoding="utf-8")
    return path
