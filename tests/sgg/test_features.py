import hashlib
import multiprocessing
import os
import shutil
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from graphs import InputError
from graphs.core.pooling import roi_align, samples_per_bin
from perturb import Corruption
from sgg.data.flips import mirror_maps
from sgg.features.backbone import Backbone
from sgg.features.cache import FeatureCache
from sgg.features.cached_encoder import CachedEncoder
from sgg.features.detector import Detector
from sgg.features.encoder import Encoder
from sgg.features.extractor import Framing
from sgg.features.photos import Photo, photos_of

CPU = torch.device("cpu")


def numbered_map(number):
    return {"map": torch.full((10, 10, 50), number, dtype=torch.float16)}  # 10 kB and a header


def maps_of(backbone, pixels):
    return torch.stack([result["map"] for result in backbone(pixels, CPU)])


def source_of(backbone, folder, side=64):
    encoder = Encoder((Backbone(str(backbone), Framing(side)), Detector("unused", side=64)), CPU)
    return CachedEncoder(encoder, {"maps": FeatureCache(folder)})


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_pooling_and_its_gradient_equal_torchvision_s(size):
    torch.manual_seed(size)
    maps = torch.randn(2, 3, 5, 9, requires_grad=True)
    boxes = torch.cat([torch.rand(6, 2, 2).sort(dim=1).values.flatten(1), torch.tensor([[0, 0, 1, 1], [1.0, 1, 1, 1]])])
    batch = torch.randint(2, (8,))

    ours = roi_align(maps, boxes, batch, size)
    rois = torch.cat([batch[:, None], boxes * torch.tensor([9, 5, 9, 5])], dim=1)
    theirs = torchvision.ops.roi_align(maps, rois, size, sampling_ratio=samples_per_bin(size), aligned=True)

    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(pooled.square().sum(), maps)[0] for pooled in (ours, theirs)))


def test_padding_keeps_the_image_s_shape_at_the_top_left():
    framing = Framing(40, pad=True)

    pixels = framing.pixels(Image.new("RGB", (200, 50), "white"))

    assert framing.extent(torch.tensor([[200, 50]])).tolist() == [[1, 0.25]]
    assert (pixels == 255).all(dim=0).all(dim=1).tolist() == [True] * 10 + [False] * 30


def test_a_timm_folder_gives_its_stage_of_stride_16(tmp_path):
    network = timm.create_model("resnet10t").eval()
    timm.models.save_for_hf(network, tmp_path, safe_serialization=True)
    pixels = torch.randint(256, (1, 3, 64, 64), dtype=torch.uint8)

    maps = maps_of(Backbone(str(tmp_path), Framing(64)), pixels)

    scaled = torchvision.transforms.functional.normalize(pixels / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    (expected,) = network.forward_intermediates(scaled, indices=[3], intermediates_only=True)
    torch.testing.assert_close(maps.float(), expected.permute(0, 2, 3, 1), atol=1e-2, rtol=1e-2)
    assert maps.shape == (1, 4, 4, 256)


def test_a_backbone_with_a_tensor_missing_is_refused(tiny_backbone, tmp_path):
    folder = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    weights = load_file(folder / "model.safetensors")
    del weights["layernorm.weight"]
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})

    with pytest.raises(InputError, match=r"lack layernorm\.weight"):
        maps_of(Backbone(str(folder), Framing(64)), torch.zeros(1, 3, 64, 64, dtype=torch.uint8))


def test_the_default_backbone_downloads_and_names_its_revision():
    backbone = Backbone("facebook/dinov2-small", Framing(56))

    assert maps_of(backbone, torch.zeros(1, 3, 56, 56, dtype=torch.uint8)).shape == (1, 4, 4, 384)
    assert len(backbone.revision) == 40


def test_cached_maps_are_the_computed_ones_and_never_stale(tiny_backbone, tmp_path):
    path, source = tmp_path / "image.png", source_of(tiny_backbone, tmp_path)
    Image.new("RGB", (30, 20), "red").save(path)
    red = source([Photo(str(path))]).maps

    assert source.fetch(Photo(str(path))).work[0]["map"].dtype == torch.float16
    assert torch.equal(source([Photo(str(path))]).maps, red)
    assert source_of(tiny_backbone, tmp_path, 32)([Photo(str(path))]).maps.shape == (1, 16, 4, 4)
    Image.new("RGB", (30, 20), "blue").save(path)
    assert not torch.equal(source([Photo(str(path))]).maps, red)


def test_a_corrupted_map_is_keyed_by_name_severity_seed_and_id(tiny_backbone, toy, tmp_path):
    source, path = source_of(tiny_backbone, tmp_path), toy.image_path[0]
    corruptions = [None, Corruption("fog"), Corruption("snow"), Corruption("fog", 4), Corruption("fog", seed=1)]
    photos = [*(Photo(path, "a", corruption) for corruption in corruptions), Photo(path, "b", Corruption("fog"))]

    computed = [source([photo]).maps for photo in photos]

    assert len({float(one.sum()) for one in computed}) == len(photos)
    assert torch.equal(source(photos).maps, torch.cat(computed))


def test_mirroring_leaves_padding_where_it_is(tiny_backbone, toy, tmp_path):
    source = source_of(tiny_backbone, tmp_path)
    plain = source(photos_of(toy)[:2]).maps

    mirrored = mirror_maps(plain.clone(), [0.5, 0])

    assert torch.equal(mirrored[0], plain[0][:, :, [3, 2, 1, 0, 4, 5, 6, 7]])
    assert torch.equal(mirrored[1], plain[1])


def test_a_settled_file_is_hashed_once_until_it_is_replaced_under_the_same_size_and_time(tmp_path, monkeypatch):
    (path := tmp_path / "photo.jpg").write_bytes(b"first")
    monkeypatch.setattr(hashlib, "file_digest", digest := Mock(wraps=hashlib.file_digest))
    photo, before = Photo(str(path)), path.stat()
    assert photo.key() == photo.key() and digest.call_count == 2  # too fresh for its status to be trusted

    monkeypatch.setattr("sgg.features.photos._SETTLED_SECONDS", 0.02)
    time.sleep(0.03)
    assert photo.key() == photo.key() == hashlib.sha256(b"first").hexdigest() and digest.call_count == 3

    path.write_bytes(b"other")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert photo.key() == hashlib.sha256(b"other").hexdigest()


def test_a_picture_that_recurs_is_known_by_its_pixels_and_shape():
    pictures = [Image.new("RGB", size, colour) for size in ((2, 3), (3, 2)) for colour in ("red", "red", "blue")]

    assert len({Photo("", picture=picture, recurs=True).key() for picture in pictures}) == 4


def test_a_full_cache_keeps_this_job_s_maps_and_gives_up_an_earlier_job_s(tmp_path, capsys):
    first = FeatureCache(tmp_path, gigabytes=35e-6)
    for number in range(5):
        first.put(f"first {number}", numbered_map(number))
    assert [first.holds(f"first {number}") for number in range(5)] == [True] * 3 + [False] * 2
    assert capsys.readouterr().err.count("takes no more maps") == 1

    second = FeatureCache(tmp_path, gigabytes=35e-6)
    assert torch.equal(second.get("first 0")["map"], numbered_map(0)["map"])
    for number in range(5):
        second.put(f"second {number}", numbered_map(number))

    assert [second.holds(key) for key in ("first 0", "second 0", "second 1")] == [True] * 3
    assert len(list(second.folder.glob("*.map"))) == 3


def fill(folder, start):
    cache = FeatureCache(folder, gigabytes=400e-6)
    start.wait()
    for number in range(100):
        cache.put(str(number), numbered_map(number))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="its writers are forked")
def test_two_processes_fill_one_cache_within_its_limit(tmp_path):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(2)
    writers = [context.Process(target=fill, args=(tmp_path, start)) for _ in range(2)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()

    cache = FeatureCache(tmp_path)
    stored = {number: found for number in range(100) if (found := cache.get(str(number))) is not None}
    assert [writer.exitcode for writer in writers] == [0, 0]
    assert len(stored) == 39  # a map that both wrote counts once
    assert all((found["map"] == number).all() for number, found in stored.items())


def test_a_writer_that_dies_halfway_leaves_no_entry(tmp_path, monkeypatch):
    def half(path, content):
        with path.open("wb") as file:
            file.write(content[:5000])
        if len(content) > 5000:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "write_bytes", half)
        FeatureCache(tmp_path).put("key", numbered_map(1))

    cache = FeatureCache(tmp_path)
    assert not cache.holds("key")
    cache.put("key", numbered_map(2))
    assert (cache.get("key")["map"] == 2).all()


@pytest.mark.parametrize("damage", [b"", b"\0" * 64, b"\0\x7e", b"\x01"], ids=["cut short", "zeros", "NaN", "one byte"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(damage, tmp_path):
    cache = FeatureCache(tmp_path)
    cache.put("key", numbered_map(1))
    (entry,) = cache.folder.glob("*.map")
    content = entry.read_bytes()
    entry.write_bytes(content[:5000] + damage + content[5000 + len(damage) :] * bool(damage))

    assert cache.get("key") is None
    cache.put("key", numbered_map(1))
    assert entry.read_bytes() == content


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("ResNet", {"embedding_size": 8, "hidden_sizes": [8, 8, 12, 16], "depths": [1] * 4}),
        ("ConvNext", {"hidden_sizes": [8, 8, 12, 16], "depths": [1] * 4}),
        ("Swin", {"embed_dim": 3, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2, "image_size": 64}),
    ],
)
def test_a_classifier_of_transformers_gives_its_stage_of_stride_16(family, sizes, tmp_path):
    config = getattr(transformers, f"{family}Config")(**sizes)
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(tmp_path)
    transformers.BitImageProcessor().save_pretrained(tmp_path)
    pixels = torch.randint(256, (1, 3, 64, 64), dtype=torch.uint8)

    first, again = (maps_of(Backbone(str(tmp_path), Framing(64)), pixels) for _ in range(2))

    assert first.shape == (1, 4, 4, 12)
    assert first.std() > 0
    assert torch.equal(first, again)


def timm_maps(name, sizes, folder, side):
    timm.models.save_for_hf(timm.create_model(name, **sizes), folder, model_args=sizes, safe_serialization=True)
    return maps_of(Backbone(str(folder), Framing(side)), torch.zeros(1, 3, side, side, dtype=torch.uint8))


def test_a_vit_with_large_patches_gives_its_one_stride(tmp_path):
    assert timm_maps("vit_small_patch32_224", {"depth": 3, "embed_dim": 12}, tmp_path, 64).shape == (1, 2, 2, 12)


def test_hiera_gives_maps_at_its_own_side_and_names_that(tmp_path):
    sizes = {"embed_dim": 4, "stages": [1, 1, 1, 1]}

    assert timm_maps("hiera_tiny_224", sizes, tmp_path, 224).shape == (1, 14, 14, 16)
    try:  # newer versions of timm can resize it
        assert timm_maps("hiera_tiny_224", sizes, tmp_path, 448).shape == (1, 28, 28, 16)
    except InputError as error:
        assert "set image_side = 224" in str(error)
