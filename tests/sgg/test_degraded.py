"""Training on degraded copies."""

import pytest
import torch
from PIL import Image

import sgg
from perturb.degradations import KINDS, Degradation
from sgg.features.cached_encoder import CachedEncoder

PICTURE = Image.effect_mandelbrot((90, 30), (-2, -1, 1, 1), 50).convert("RGB")


@pytest.mark.parametrize("damage", dict.fromkeys(KINDS))
def test_every_kind_does_more_damage_when_stronger(damage):
    images = torch.rand(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    images = torch.nn.functional.interpolate(images, 96, mode="bilinear")

    def error(strength):
        torch.manual_seed(0)
        return float((damage(images, torch.full((8, 1, 1, 1), strength)) - images).abs().mean())

    assert 0 < error(0.1) < error(1.0) < 0.5


def test_a_copy_follows_the_id_alone_and_keeps_the_shape():
    copies = []
    for seed, image_id in ((0, "a"), (1, "a"), (0, "b")):
        state = torch.manual_seed(seed).get_state()
        copies.append(Degradation()(PICTURE, image_id))
        assert torch.equal(torch.get_rng_state(), state)

    assert copies[0] == copies[1] != copies[2]
    assert copies[0].width / copies[0].height == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(
    ("changes", "share"),
    [({}, 0.2), ({"degraded_share": 0.8}, 0.8), ({"degraded_share": 0}, 0), ({"model": "motifs"}, 0)],
)
def test_copies_stand_in_for_training_photos_alone(changes, share, toy, on_owl, tmp_path, monkeypatch):
    read, plain = [], CachedEncoder.fetch
    monkeypatch.setattr(CachedEncoder, "fetch", lambda self, one, **more: read.append(one) or plain(self, one, **more))
    monkeypatch.setattr(CachedEncoder, "warm", lambda *_, **__: None)

    sgg.train(toy, tmp_path / "run", on_owl.updated({"epochs": 1, **changes}))

    training, copies = toy.in_split("train").image_id, [photo.image_id for photo in read if photo.corruption]
    assert set(copies) <= set(training)
    assert len(copies) / len(training) == pytest.approx(share, abs=0.18 * bool(share))
