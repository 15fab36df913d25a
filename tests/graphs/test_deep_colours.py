"""Colour images of 16 bits a channel, of which Pillow decodes only the high byte."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from graphs.core.records import from_records
from graphs.datasets.fingerprints.reading import read_photos
from graphs.errors import InputError
from graphs.images.reading import read_image, upright_size
from sgg.export import predict as script

# [120, 256, 3] in shares of white. On a scale of its own, the weak blue would be four times as bright.
SCENE = np.linspace(0, 1, 256)[None, :, None] * np.linspace(0.5, 1, 120)[:, None, None] * [0.8, 0.4, 0.1]


def deep(shares, white):
    return np.rint(shares * white).astype(np.uint16)


def saved(path, values):
    """`values` are RGB or RGBA, and OpenCV takes blue first."""
    cv2.imwrite(str(path), np.dstack([values[..., 2::-1], values[..., 3:]]))
    return path


def assert_shows(image, shares):
    np.testing.assert_allclose(np.asarray(image), 255 * shares, atol=1)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_fewer_bits_keep_their_exposure_and_colours_and_the_script_refuses_them(tmp_path, bits, suffix):
    values = deep(SCENE, 2**bits - 1)
    values[-1, -1] = 65535  # a hot pixel
    expected = SCENE.copy()
    expected[-1, -1] = 1
    path = saved(tmp_path / f"a.{suffix}", values)

    assert_shows(read_image(path), expected)
    assert_shows(read_image(path.read_bytes()), expected)
    with pytest.raises(ValueError, match=r"16-bit colour .* convert it to 8 bits"):
        script.read_image(path)


@pytest.mark.parametrize("read", [read_image, script.read_image], ids=["package", "script"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_the_whole_range_keeps_its_high_bytes_and_a_dark_8_bit_image_stays_dark(tmp_path, read, suffix):
    whole = deep(SCENE / SCENE.max(), 20000)
    dark = deep(SCENE, 15).astype(np.uint8)

    assert np.array_equal(read(saved(tmp_path / f"whole.{suffix}", whole)), whole >> 8)
    assert np.array_equal(read(saved(tmp_path / f"dark.{suffix}", dark)), dark)


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_what_is_transparent_becomes_white(tmp_path, opaque):
    alpha = np.full((120, 256), opaque, np.uint16)
    alpha[:10] = 0
    expected = SCENE.copy()
    expected[:10] = 1

    assert_shows(read_image(saved(tmp_path / "a.png", np.dstack([deep(SCENE, 4095), alpha]))), expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_it_is_turned_upright_once(tmp_path, name):
    values = deep(SCENE, 4095)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(ExifTags.Base.Orientation, "H", 1, 6)])
    content = saved(tmp_path / "a.png", values).read_bytes()
    with (tmp_path / "a.png").open("wb") as file:
        file.write(content[:33])  # the signature and the header
        PngImagePlugin.putchunk(file, b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0"))
        file.write(content[33:])

    assert_shows(read_image(tmp_path / name), np.rot90(SCENE, -1))
    assert upright_size(tmp_path / name) == (120, 256)


def test_a_tiff_that_opencv_would_misread_is_refused(tmp_path):
    planes = deep(SCENE, 255).transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "planes.tif", planes, photometric="rgb", planarconfig="separate")
    half_clear = np.dstack([deep(SCENE, 4095), np.full((120, 256), 2**15, np.uint16)])
    tifffile.imwrite(tmp_path / "premultiplied.tif", half_clear, photometric="rgb", extrasamples=["assocalpha"])

    for name in ("planes.tif", "premultiplied.tif"):
        with pytest.raises(InputError, match=rf"{name}: .*16-bit colour .* convert it to 8 bits"):
            read_image(tmp_path / name)


def test_the_fingerprint_is_that_of_the_image_as_it_is_read(tmp_path):
    Image.fromarray(deep(SCENE, 255).astype(np.uint8)).save(tmp_path / "plain.png")
    saved(tmp_path / "deep.png", deep(SCENE, 4095))
    graphs = from_records({"id": name, "image": str(tmp_path / name)} for name in ("plain.png", "deep.png"))

    plain, scaled = (reading.own.cells.astype(int) for reading in read_photos(graphs))

    np.testing.assert_allclose(scaled, plain, atol=1)


def test_other_images_are_read_without_opencv(tmp_path):
    Image.new("RGB", (4, 3)).save(tmp_path / "plain.png")
    saved(tmp_path / "whole.png", deep(SCENE, 65535))
    code = (
        "import sys; from graphs.images.reading import read_image; "
        "list(map(read_image, sys.argv[1:])); print('cv2' in sys.modules)"
    )

    output = subprocess.check_output([sys.executable, "-c", code, *tmp_path.iterdir()], cwd=Path(__file__).parents[2])

    assert output.strip() == b"False"
