from pathlib import Path

import pytest
import torch

import sgg
from generator import Gan, GanSettings, scene_of
from generator.canvas import RIDGE, Canvas
from generator.layout import paste
from generator.losses import energy_score
from graphs import InputError
from graphs.core.padding import Padding
from graphs.core.pooling import roi_align
from sgg.runs.folder import RunFolder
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
        corrected = Canvas(scene, size=2, side=32).unblended(patches)

    torch.testing.assert_close(corrected.flatten(), torch.cat(plain).flatten(), atol=1e-3, rtol=1e-3)
    before, after = ((pooled_after_pasting(given, scene) - patches).square().mean() for given in (patches, corrected))
    assert after < before / 2


def test_pooling_without_a_map_equals_pasting_and_pooling(toy):
    scene = scene_of(toy.select(range(4)))
    patches = torch.randn(len(scene.y), 3, 2, 2)

    torch.testing.assert_close(Canvas(scene, size=2, side=32).pooled(patches), pooled_after_pasting(patches, scene))


def test_the_energy_score_is_least_at_the_real_spread():
    fakes, real = torch.randn(3, 2000, 8, generator=torch.Generator().manual_seed(0)).split([2, 1])

    assert min((0, 0.8, 1, 1.2), key=lambda spread: energy_score(spread * fakes, real[0])) == 1
    assert energy_score(torch.tensor([[[1.0]], [[4]]]), torch.zeros(1, 1)) == pytest.approx((1 + 4 - 3) / 2)


def test_matching_teaches_the_retoucher_how_a_box_s_place_shows_in_its_features(toy):
    torch.manual_seed(0)
    graphs, scene = toy[:16], scene_of(toy[:16])
    maps = torch.linspace(-1, 1, 8).expand(16, 2, 8, 8) + 0.1 * torch.randn(16, 2, 8, 8)  # brighter to the right
    gan = Gan(GanSettings(), toy.vocabulary, graphs.y, torch.randn(toy.num_classes, 4), map_shape=(2, 8, 8))
    gan.fill_bank(graphs, [(torch.arange(16), scene, maps)])
    optimiser, real = torch.optim.Adam(gan.generator.parameters(), 0.01), gan.samples(gan.standardised(maps), scene)
    for _ in range(40):
        gan.matching_loss(scene, real.nodes)["matching"].backward()
        optimiser.step()
        optimiser.zero_grad()

    unseen, gan = scene_of(toy[16:]), gan.eval()
    real = gan.samples(torch.linspace(-1, 1, 8).expand(24, 2, 8, 8), unseen).nodes
    retouched, pasted = (
        (gan.samples(fakes, unseen).nodes - real).abs().mean()
        for fakes in (gan(unseen), gan.restored(gan.pasted(unseen)))
    )
    assert retouched < pasted / 2


def test_the_setting_reaches_a_run_s_fakes_and_spreads_them(toy, tiny, tmp_path):
    spread = {}
    for unblend in (False, True):
        settings = tiny.updated({"augment": "gan", "epochs": 1, "gan": {"unblend": unblend, "learned": False}})
        sgg.train(toy, tmp_path / str(unblend), settings)
        features = Fidelity.of(sgg.load(tmp_path / str(unblend)), toy, split="train").features
        spread[unblend] = features["fake_test"]["node"].var(dim=0).sum()

    assert spread[True] > 1.2 * spread[False]


def test_an_earlier_run_keeps_its_generator_and_one_without_any_hands_down_today_s():
    stored = Path(__file__).parents[1] / "stored/version-2"

    with_gan, without = (RunFolder(stored / name).description().settings.gan for name in ("run", "open-run"))

    assert (with_gan.retouches, with_gan.unblend, with_gan.paint, with_gan.global_terms) == (False, False, False, True)
    assert without == GanSettings()


def test_large_patches_are_refused():
    with pytest.raises(InputError, match="unblend needs a patch_size of 1 or 2"):
        sgg.Settings().updated({"gan": {"unblend": True, "patch_size": 7}})
