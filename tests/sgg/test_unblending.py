import pytest
import torch

import sgg
from generator import scene_of
from generator.layout import paste
from generator.unblending import RIDGE, unblended
from graphs import InputError
from graphs.core.padding import Padding
from graphs.core.pooling import roi_align
from sgg.studies.fidelity import Fidelity


def pooled_after_pasting(patches, scene):
    return roi_align(paste(patches, scene.map_boxes, Padding(scene), side=32), scene.map_boxes, scene.batch, 2)


def test_unblending_equals_a_plain_regression_for_each_image_and_brings_the_patches_back(toy):
    graphs = toy.select(range(4))
    scene, patches = scene_of(graphs), torch.randn(len(graphs.y), 1, 2, 2, generator=torch.Generator().manual_seed(0))
    plain = []
    for row, wanted in enumerate(patches.split(graphs.node_ptr.diff().tolist())):
        alone, identity = scene_of(graphs.select([row])), torch.eye(wanted.numel())
        mixing = torch.stack([pooled_after_pasting(unit.view_as(wanted), alone).flatten() for unit in identity], dim=1)
        goal = torch.cat([wanted.flatten(), RIDGE**0.5 * wanted.flatten()])
        plain.append(torch.linalg.lstsq(torch.cat([mixing, RIDGE**0.5 * identity]), goal[:, None]).solution)

    with torch.autocast("cpu", torch.bfloat16):
        corrected = unblended(patches, scene, side=32)

    torch.testing.assert_close(corrected.flatten(), torch.cat(plain).flatten(), atol=1e-3, rtol=1e-3)
    before, after = ((pooled_after_pasting(given, scene) - patches).square().mean() for given in (patches, corrected))
    assert after < before / 2


def test_the_setting_reaches_a_run_s_fakes_and_spreads_them(toy, tiny, tmp_path):
    spread = {}
    for unblend in (False, True):
        settings = tiny.updated({"augment": "gan", "epochs": 1, "gan": {"unblend": unblend}})
        sgg.train(toy, tmp_path / str(unblend), settings)
        features = Fidelity.of(sgg.load(tmp_path / str(unblend)), toy, split="train").features
        spread[unblend] = features["fake_test"]["node"].var(dim=0).sum()

    assert spread[True] > 1.2 * spread[False]


def test_large_patches_are_refused():
    with pytest.raises(InputError, match="unblend needs a patch_size of 1 or 2"):
        sgg.Settings().updated({"gan": {"unblend": True, "patch_size": 7}})
