import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from graphs.core.records import from_records
from graphs.errors import InputError
from graphs.images import reading as images
from graphs.images.finding import find_images
from graphs.images.reading import read_image, sized_images, to_rgb, upright_size, with_image_sizes

GREY = Image.new("RGB", (6, 4), (102, 102, 102))


@pytest.mark.parametrize(
    ("image", "name", "kind"),
    [
        (GREY.convert("L"), "a.JPG", "JPEG"),
        (GREY.convert("CMYK"), "a.jpg", "JPEG"),
        (GREY.convert("RGBA"), "a.png", "PNG"),
        (GREY.convert("LA"), "a.png", "PNG"),
        (GREY.quantize(), "a.png", "PNG"),
        (GREY.quantize(), "a.jpg", "GIF"),
        (GREY, "a.webp", "WEBP"),
        (Image.fromarray(np.full((4, 6), 102 * 257, np.uint16)), "a.png", "PNG"),
        (Image.fromarray(np.full((4, 6), 102 * 257, ">u2")), "a.tif", "TIFF"),
    ],
)
def test_every_mode_gives_the_same_rgb(tmp_path, image, name, kind):
    image.save(tmp_path / name, kind)

    np.testing.assert_allclose(np.asarray(read_image(tmp_path / name), float), np.asarray(GREY), atol=2)


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (2, 2)).save(tmp_path / "a.png")

    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


def phone_photo(path):
    """Stored 32 wide and 16 high with a white left half, which is the top when upright."""
    image, exif = Image.new("RGB", (32, 16)), Image.Exif()
    image.paste("white", (0, 0, 16, 16))
    exif[ExifTags.Base.Orientation] = 6
    image.save(path, exif=exif)
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation_6_is_turned_upright(tmp_path, suffix):
    path = phone_photo(tmp_path / f"a.{suffix}")

    image = read_image(path)

    assert image.size == upright_size(path) == (16, 32)
    assert image.getpixel((12, 4))[0] > 240
    assert image.getpixel((4, 28))[0] < 15


def test_bad_files_are_named(tmp_path, monkeypatch):
    Image.effect_noise((64, 64), 50).save(tmp_path / "good.jpg")
    whole = (tmp_path / "good.jpg").read_bytes()
    (tmp_path / "half.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.jpg").touch()
    for name, cause in (("half", "unreadable image"), ("empty", "not an image"), ("gone", "no such image")):
        with pytest.raises(InputError, match=f"{name}.jpg: {cause}"):
            read_image(tmp_path / f"{name}.jpg")

    monkeypatch.setattr(images, "MAX_PIXELS", 4000)
    with pytest.raises(InputError, match="more than the limit of 4,000 pixels"):
        upright_size(tmp_path / "good.jpg")


def test_sizes_are_filled_in_or_checked(tmp_path):
    line = {"id": "a", "image": str(phone_photo(tmp_path / "a.jpg"))}

    assert with_image_sizes(from_records([line])).image_size.tolist() == [[16, 32]]
    for change, cause in (
        ({"width": 32, "height": 16}, "upright frame"),
        ({"width": 8, "height": 16}, "resized"),
    ):
        with pytest.raises(InputError, match=f"id 'a': .*{cause}"):
            with_image_sizes(from_records([line | change]))


def test_all_broken_images_are_named_at_once(tmp_path):
    GREY.save(tmp_path / "good.png")
    (tmp_path / "empty.png").touch()
    lines = [{"id": name, "image": str(tmp_path / f"{name}.png")} for name in ("gone", "good", "empty")]
    graphs = from_records([*lines, lines[1] | {"id": "resized", "width": 12, "height": 8}])

    sized, faults = sized_images(graphs)

    assert sized.image_size.tolist() == [[0, 0], [6, 4], [0, 0], [12, 8]]
    assert list(faults) == [0, 2, 3]
    with pytest.raises(InputError, match=r"^3 images cannot be used:\n.*no such image.*\n.*empty\n.*resized\?$"):
        with_image_sizes(graphs)
    with pytest.raises(InputError, match=r"^60 images cannot be used:(\n.*no such image.*){50}\n  and 10 more$"):
        with_image_sizes(from_records({"id": number, "image": "gone.jpg"} for number in range(60)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once_as_pillow_applies_it(tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3)).save(tmp_path / "a.png", exif=exif)

    with Image.open(tmp_path / "a.png") as stored:
        np.testing.assert_array_equal(to_rgb(to_rgb(stored)), ImageOps.exif_transpose(stored))


def test_a_rotated_photo_whose_resolution_is_text_is_read(tmp_path):
    orientation, resolution = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHI4s", 282, 2, 3, b"72")
    GREY.save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution + bytes(4))

    assert read_image(tmp_path / "a.jpg").size == (4, 6)


@pytest.mark.parametrize("name", ["a.jfif", "a.MPO", "a.jpe"])
def test_the_extensions_of_cameras_and_browsers_are_images(tmp_path, name):
    GREY.save(tmp_path / name, "JPEG")

    assert find_images(["a.jpg"], tmp_path) == {"a.jpg": str(tmp_path / name)}


def test_heic_is_read_upright_under_any_name_and_from_bytes(tmp_path):
    content = Path(__file__).with_name("phone.heic").read_bytes()  # as `phone_photo`, four times as large
    (tmp_path / "renamed.jpg").write_bytes(content)

    image = read_image(content)

    assert image.size == upright_size(tmp_path / "renamed.jpg") == (64, 128)
    assert image.getpixel((48, 16))[0] > 240
    assert image.getpixel((16, 112))[0] < 15
    with pytest.raises(InputError, match="bytes given: "):
        read_image(content[:-50])  # into its pixels; a file that lacks only the tags at its end is still read
