"""Both readers, the package's and the exported script's, on images that are not one frame of 8 bits."""

import struct

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, TiffImagePlugin

from graphs.errors import InputError
from graphs.images.reading import read_image, to_rgb, upright_size
from sgg.export import predict as script

both_readers = pytest.mark.parametrize("read", [read_image, script.read_image], ids=["package", "script"])
RAMP = np.tile(np.linspace(0, 1, 256), (120, 1))
FRAMES = [Image.new("RGB", (16, 12), colour) for colour in ("red", "blue")]
MP4_START = b"\0\0\0\x18ftypmp42\0\0\0\0mp42mp41"


def assert_shows(image, shares):
    np.testing.assert_allclose(np.asarray(image)[..., 0], 255 * shares, atol=1)


@both_readers
@pytest.mark.parametrize(
    ("dtype", "white", "suffix"),
    [
        ("float32", 1, "tif"),
        ("float32", 255, "tif"),
        ("uint16", 255, "png"),
        ("uint16", 1023, "png"),
        ("uint16", 4095, "tif"),
        (">u2", 16383, "tif"),
        ("uint16", 65535, "pgm"),
        ("int32", 255, "tif"),
        ("int32", 65535, "tif"),
    ],
)
def test_a_usual_depth_keeps_its_exposure(tmp_path, read, dtype, white, suffix):
    image = Image.fromarray((0.6 * white * RAMP).astype(dtype))
    image.save(tmp_path / f"a.{suffix}")

    assert_shows(read(tmp_path / f"a.{suffix}"), 0.6 * RAMP)
    assert_shows(to_rgb(image), 0.6 * RAMP)


@both_readers
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("float32", 0, 8), ("float32", 0, 1e-6), ("float32", -1, 1), ("float32", -90, -20), ("int32", 0, 2**30)],
)
def test_any_other_range_is_stretched(tmp_path, read, dtype, low, high):
    Image.fromarray((low + (high - low) * RAMP).astype(dtype)).save(tmp_path / "a.tif")

    assert_shows(read(tmp_path / "a.tif"), RAMP)


@both_readers
def test_a_tiff_s_tags_say_that_it_is_unsigned_or_that_zero_is_white(tmp_path, read):
    Image.fromarray((RAMP * (2**32 - 1)).astype(np.uint32).view(np.int32)).save(tmp_path / "a.tif")
    content = (tmp_path / "a.tif").read_bytes()

    def with_tag(content, tag, old, new):
        return content.replace(struct.pack("<HHIH", tag, 3, 1, old), struct.pack("<HHIH", tag, 3, 1, new))

    (tmp_path / "unsigned.tif").write_bytes(with_tag(content, ExifTags.Base.SampleFormat, 2, 1))
    Image.fromarray(RAMP.astype(np.float32)).save(tmp_path / "a.tif")
    content = (tmp_path / "a.tif").read_bytes()
    (tmp_path / "negative.tif").write_bytes(with_tag(content, ExifTags.Base.PhotometricInterpretation, 1, 0))

    assert_shows(read(tmp_path / "unsigned.tif"), RAMP)
    assert_shows(read(tmp_path / "negative.tif"), 1 - RAMP)


@both_readers
@pytest.mark.filterwarnings("error")
def test_hot_pixels_and_pixels_without_a_value_do_not_set_the_scale(tmp_path, read):
    values = RAMP.astype(np.float32)
    values[0, 0] = 5000
    values[1:4] = [[np.nan], [np.inf], [np.finfo(np.float32).min]]
    Image.fromarray(values).save(tmp_path / "a.tif")
    expected = RAMP.copy()
    expected[0, 0] = 1
    expected[1:4] = 0

    assert_shows(read(tmp_path / "a.tif"), expected)
    for blank in (0, np.nan):
        Image.new("F", (3, 2), blank).save(tmp_path / "blank.tif")
        assert_shows(read(tmp_path / "blank.tif"), np.zeros((2, 3)))


@pytest.mark.parametrize("values", [RAMP, np.dstack([RAMP] * 3).astype(np.float32)], ids=["64 bits", "colour"])
def test_a_tiff_of_floats_that_cannot_be_read_is_still_called_a_tiff(tmp_path, values):
    cv2.imwrite(str(tmp_path / "a.tif"), values)

    for given in (tmp_path / "a.tif", (tmp_path / "a.tif").read_bytes()):
        with pytest.raises(InputError, match=r"a TIFF .* convert it to 8 bits"):
            read_image(given)


@both_readers
@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "avif", "tif"])
def test_several_frames_are_refused_and_one_is_read(tmp_path, read, suffix):
    FRAMES[0].save(tmp_path / f"one.{suffix}", save_all=True)
    FRAMES[0].save(tmp_path / f"two.{suffix}", save_all=True, append_images=FRAMES[1:])

    assert read(tmp_path / f"one.{suffix}").size == (16, 12)
    with pytest.raises(ValueError, match=r"animated|several"):
        read(tmp_path / f"two.{suffix}")
    with pytest.raises(InputError, match=f"two.{suffix}: .*only still images"):
        upright_size(tmp_path / f"two.{suffix}")


@both_readers
def test_a_photo_with_its_preview_is_one_image(tmp_path, read):
    preview = FRAMES[1].reduce(2)
    FRAMES[0].save(tmp_path / "a.mpo", save_all=True, append_images=[preview])
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        FRAMES[0].save(file, "TIFF")
        file.newFrame()
        preview.save(file, "TIFF", tiffinfo={ExifTags.Base.NewSubfileType: 1})

    for name in ("a.mpo", "a.tif"):
        np.testing.assert_allclose(np.asarray(read(tmp_path / name), float), np.asarray(FRAMES[0]), atol=2)


@both_readers
def test_a_video_is_called_one(tmp_path, read):
    (tmp_path / "a.mp4").write_bytes(MP4_START)

    with pytest.raises(ValueError, match="a video, but"):
        read(tmp_path / "a.mp4")


@pytest.mark.parametrize("start", [MP4_START, b"\x1a\x45\xdf\xa3\x9f\x42\x86\x81", b"RIFF\n\0\0\0AVI LIST"])
def test_a_video_is_known_by_its_content(tmp_path, start):
    (tmp_path / "a.jpg").write_bytes(start)

    for given in (tmp_path / "a.jpg", start):
        with pytest.raises(InputError, match="a video, but"):
            read_image(given)
