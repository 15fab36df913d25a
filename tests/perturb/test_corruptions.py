import random
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from graphs import InputError, load_dataset
from graphs.images.reading import read_image
from graphs.rendered import render_dataset
from perturb.corruptions import GROUPS, NAMES, SEVERITIES, Corruption, blur, weather1, weather2
from perturb.corruptions.filters import streaked

DETERMINISTIC = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression", "sunglare"}


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    scenes = load_dataset(render_dataset(tmp_path_factory.mktemp("scenes") / "data", images=10, seed=0))
    return read_image(scenes.image_path[0]).resize((120, 80))


@pytest.fixture(scope="module")
def oracle():
    return pytest.importorskip("imagecorruptions", reason="`make test` installs imagecorruptions-imaug")


def ours(picture, name, severity=5, seed=0, image_id=""):
    return np.asarray(Corruption(name, severity, seed)(picture, image_id)).astype(int)


def theirs(oracle, picture, name, severity):
    return oracle.corrupt(np.asarray(picture), severity=severity, corruption_name=name).astype(int)


def test_the_groups_are_robo_sgg_s():
    assert [len(names) for names in GROUPS.values()] == [3, 4, 3, 5, 5]
    assert len(set(NAMES)) == 20


@pytest.mark.parametrize("name", NAMES)
def test_a_corruption_follows_from_its_seed_and_id_and_leaves_global_state_alone(name, picture):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, first = states(), ours(picture, name)

    assert states() == before
    assert np.array_equal(first, ours(picture, name))
    assert np.abs(first - np.asarray(picture)).mean() > 1
    for other in (ours(picture, name, seed=1), ours(picture, name, image_id="2")):
        assert np.array_equal(first, other) == (name in DETERMINISTIC)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"elastic_transform", "dust"}))  # their levels are not ordered
def test_the_highest_severity_leaves_less_of_the_image_than_the_lowest(name, picture):
    def likeness(severity):
        results = [ours(picture, name, severity, seed).ravel() for seed in range(6)]
        return np.corrcoef(np.asarray(picture).ravel(), results)[0, 1:].mean()

    assert likeness(5) < likeness(1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (7, 2), (33, 17)])
def test_tiny_images_keep_their_size(name, size):
    for severity in SEVERITIES:
        for colour in ("black", "orange"):
            assert Corruption(name, severity)(Image.new("RGB", size, colour)).size == size


@pytest.mark.parametrize("name", NAMES)
def test_a_strip_longer_than_jpeg_and_opencv_s_warps_allow_works(name):
    assert Corruption(name)(Image.new("L", (66_000, 2), 90)).size == (66_000, 2)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory as Linux reports it")
@pytest.mark.parametrize("name", NAMES)
def test_the_largest_image_takes_under_3_gigabytes(name):
    program = f"""
import resource
from PIL import Image
from perturb.corruptions import Corruption
assert Corruption({name!r})(Image.linear_gradient("L").resize((6250, 4000))).size == (6250, 4000)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"""

    assert int(subprocess.check_output([sys.executable, "-c", program])) < 3e9 / 1024


@pytest.mark.parametrize("size", [(6251, 4000), (100_001, 2)])
def test_a_larger_image_is_refused_before_any_is_corrupted(size, cli, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="over the limit for corruptions"):
        Corruption("snow")(Image.new("1", size))

    monkeypatch.setattr(Corruption, "__call__", Mock(side_effect=AssertionError))
    Image.new("1", (9, 9)).save(tmp_path / "small.png")
    Image.new("1", size).save(tmp_path / "large.png")
    lines = [f'{{"id": "{name}", "image": "{name}.png", "split": "test"}}\n' for name in ("small", "large")]
    (tmp_path / "graphs.jsonl").write_text("".join(lines), encoding="utf-8")
    for source, out in (("large.png", "out.png"), ("graphs.jsonl", "out")):
        outcome = cli("corrupt", tmp_path / source, tmp_path / out, "--corruption", "snow")
        assert outcome.status == 2 and "large.png: " in outcome.err and "25,000,000" in outcome.err


def test_an_unknown_name_lists_the_known_ones_and_a_severity_outside_the_five_is_refused():
    with pytest.raises(InputError, match=r"no corruption 'blur'.*gaussian_noise.*dust"):
        Corruption("blur")
    for severity in (0, 6, 2.5):
        with pytest.raises(InputError, match="severity"):
            Corruption("fog", severity)


@pytest.mark.parametrize("severity", SEVERITIES)
@pytest.mark.parametrize("name", ["defocus_blur", "zoom_blur", "brightness", "contrast", "jpeg_compression"])
def test_within_a_grey_level_of_the_oracle(name, severity, picture, oracle):
    assert np.abs(ours(picture, name, severity) - theirs(oracle, picture, name, severity)).max() <= 1


@pytest.mark.parametrize("severity", SEVERITIES)
def test_pixelate_equals_the_oracle_but_for_single_rows_and_columns(severity, picture, oracle):
    differs = (ours(picture, "pixelate", severity) != theirs(oracle, picture, "pixelate", severity)).any(axis=2)

    assert differs.mean() < 0.1
    assert np.array_equal(ours(picture, "pixelate", 2), theirs(oracle, picture, "pixelate", 2))


@pytest.mark.parametrize("severity", [1, 3, 5])
@pytest.mark.parametrize(
    "name", ["gaussian_noise", "shot_noise", "impulse_noise", "glass_blur", "motion_blur", "snow", "fog"]
)
def test_random_corruptions_have_the_oracle_s_statistics(name, severity, picture, oracle):
    def statistics(results):
        """Brightness, distance from the clean image, and roughness."""
        stack = np.stack(results)
        return [stack.mean(), np.abs(stack - np.asarray(picture)).mean(), np.abs(np.diff(stack, axis=2)).mean()]

    np.random.seed(0)
    seeds = range(60 if name == "fog" else 16)
    extra = [{"seed": seed} if name in ("impulse_noise", "glass_blur") else {} for seed in seeds]
    expected = [getattr(oracle, name)(picture, severity, **given) for given in extra]

    assert statistics([ours(picture, name, severity, seed) for seed in seeds]) == pytest.approx(
        statistics([np.uint8(result).astype(int) for result in expected]), rel=0.08
    )


@pytest.mark.parametrize("degrees", [-40, 12, -100])
def test_streaks_at_a_fixed_angle_equal_the_oracle_s(degrees, picture, oracle):
    pixels = np.asarray(picture, dtype=np.float32)

    expected = oracle.corruptions._motion_blur(pixels, radius=15, sigma=8, angle=degrees)

    assert np.abs(streaked(pixels, radius=15, sigma=8, degrees=degrees) - expected).max() < 0.01


@pytest.mark.parametrize("severity", SEVERITIES)
def test_frost_keeps_as_much_of_the_image_as_the_oracle_s(severity, oracle):
    def kept(corrupt):
        np.random.seed(0)
        black = corrupt(Image.new("RGB", (64, 64)))
        np.random.seed(0)
        return np.median(corrupt(Image.new("RGB", (64, 64), (40, 40, 40))) - black)

    expected = kept(lambda image: theirs(oracle, image, "frost", severity))

    assert kept(lambda image: ours(image, "frost", severity)) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(("shape", "reach"), [((14, 11), 2), ((9, 20), 1), ((13, 13), 4), ((3, 30), 4)])
def test_glass_blur_s_chains_equal_imagenet_c_s_loop(shape, reach):
    offsets = np.random.default_rng(0).integers(-reach, reach, (2, *shape), dtype=np.int8)
    plain = np.arange(shape[0] * shape[1]).reshape(shape)
    for row in range(shape[0] - reach, reach, -1):
        for column in range(shape[1] - reach, reach, -1):
            plain[row, column] = plain[row + offsets[0, row, column], column + offsets[1, row, column]]

    assert blur.copied_from(offsets, reach).tolist() == plain.ravel().tolist()


def test_elastic_transform_moves_a_dot_by_a_few_pixels_at_the_highest_severity():
    dot = Image.new("L", (200, 100))
    dot.paste(255, (140, 40, 150, 50))

    rows, columns = np.nonzero(ours(dot, "elastic_transform")[..., 0] > 127)

    assert 0.5 < np.hypot(rows.mean() - 44.5, columns.mean() - 144.5) < 15


@pytest.mark.parametrize(
    ("name", "expected"),
    [("sunglare", [0.35, 0.41, 0.48, 0.57, 0.66]), ("wildfire_smoke", [0.38, 0.42, 0.47, 0.53, 0.59])],
)
def test_generated_overlays_are_as_opaque_as_vg_c_s(name, expected, monkeypatch):
    monkeypatch.setattr(weather2, "_covered", Mock(side_effect=lambda image, colour, opacity: opacity.clip(0, 1)))
    image = np.zeros((50, 60, 3), dtype=np.float32)

    found = [getattr(weather2, name)(image, level, np.random.default_rng(level)).mean() for level in range(5)]

    assert found == pytest.approx(expected, abs=0.035)


def test_generated_rain_and_frost_have_the_figures_of_vg_c_s_textures(monkeypatch):
    monkeypatch.setattr(weather2, "_covered", Mock(side_effect=lambda image, colour, opacity: opacity))
    black, generator = np.zeros((300, 400, 3), dtype=np.float32), np.random.default_rng(0)

    opacity, ice = weather2.rain(black, 4, generator), weather1.frost(black, 4, generator) / 0.75

    assert [opacity.mean(), (opacity > 0.1).mean()] == pytest.approx([0.125, 0.3], abs=0.02)
    assert [*ice.mean(axis=(0, 1)), ice[..., 1].std()] == pytest.approx([112, 123, 134, 45], abs=3)
