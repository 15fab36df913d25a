"""The open-vocabulary detector is a frozen, cached tower, with heads that can be trained on what that stores."""

import pytest
import torch

import sgg
from sgg.features.cache import FeatureCache
from sgg.features.cached_encoder import KINDS, CachedEncoder
from sgg.features.owl.heads import Heads
from sgg.features.owl.tower import Tower
from sgg.features.photos import photos_of


@pytest.fixture
def source(open_run, tmp_path):
    caches = {kind: FeatureCache(tmp_path, kind=kind) for kind in KINDS}
    return CachedEncoder(sgg.load(open_run).predictor.encoder, caches)


def test_hidden_tokens_take_room_only_when_asked_for_and_change_no_map(source, toy, monkeypatch):
    photos = photos_of(toy[:2])

    plain = source(photos)
    assert plain.hidden.size(1) == 0
    assert not source.caches["hidden"].folder.exists()
    computed = source(photos, also=["hidden"])
    monkeypatch.setattr(Tower, "forward", lambda *_: pytest.fail("the tower ran again"))
    cached = source(photos, also=["hidden"])

    assert cached.hidden.shape == (2, 16, 4, 4)
    assert torch.equal(cached.hidden, computed.hidden)
    assert torch.equal(cached.maps, plain.maps) and torch.equal(computed.maps, plain.maps)


def test_heads_turn_the_cached_tokens_into_the_map_and_learn_from_them(source, toy):
    encoded = source(photos_of(toy[:2]), also=["hidden"])
    hidden = encoded.hidden.permute(0, 2, 3, 1)
    heads = Heads(source.encoder.open_detector.heads.state_dict())
    cells, corners = heads(hidden)
    torch.testing.assert_close(cells.permute(0, 3, 1, 2), encoded.maps, atol=5e-3, rtol=0)
    torch.testing.assert_close(corners.clamp(0, 1).permute(0, 3, 1, 2), encoded.cell_boxes[:, :4], atol=1e-3, rtol=0)

    wanted = corners.detach() + torch.tensor([-0.05, -0.05, 0.05, 0.05])

    def error(heads):
        return (heads(hidden)[1] - wanted).abs().mean()

    optimiser = torch.optim.Adam(heads.parameters(), 0.005)
    for _ in range(40):
        optimiser.zero_grad()
        error(heads).backward()
        optimiser.step()

    assert error(heads) < error(source.encoder.open_detector.heads) / 2
