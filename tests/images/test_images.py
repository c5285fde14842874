import io

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from vedette import images
from vedette.errors import InputError
from vedette.images import FrameFormat

RGB = FrameFormat(16, 24, "rgb", "area")
PICTURE = np.random.default_rng(0).integers(0, 256, (40, 52, 3), np.uint8)


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


@pytest.mark.parametrize("suffix", [".png", ".ppm", ".bmp", ".tiff", ".webp"])
def test_decodes_what_opencv_encodes(suffix):
    assert np.array_equal(images.decode(cv2.imencode(suffix, PICTURE[..., ::-1])[1].tobytes()), PICTURE)


@pytest.mark.parametrize(("suffix", "channels"), [(".png", 1), (".png", 3), (".tiff", 1), (".pgm", 1), (".ppm", 3)])
def test_sixteen_bits_are_scaled(suffix, channels):
    deep = PICTURE[..., :channels].astype(np.uint16) * 257
    assert np.array_equal(images.decode(cv2.imencode(suffix, deep[..., ::-1])[1].tobytes()), PICTURE[..., :channels])


def test_palette_cmyk_and_opaque_alpha_give_the_same_colours():
    palette = Image.fromarray(PICTURE).quantize(64)
    expected = np.asarray(palette.convert("RGB"))
    for image, kind in ((palette, "PNG"), (palette.convert("CMYK"), "TIFF"), (palette.convert("RGBA"), "PNG")):
        assert np.array_equal(images.decode(saved(image, kind)), expected)


def test_transparency_is_laid_over_white():
    rgba = np.dstack([PICTURE, PICTURE[..., 0]])
    expected = Image.alpha_composite(Image.new("RGBA", (52, 40), "white"), Image.fromarray(rgba))
    assert np.abs(images.to_uint8(rgba) - np.asarray(expected, int)[..., :3]).max() <= 1


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(images.decode(saved(Image.fromarray(np.rot90(PICTURE)), "PNG", exif=exif)), PICTURE)


@pytest.mark.parametrize("frame_format", [RGB, FrameFormat(16, 24, "gray", "linear")])
def test_every_spelling_of_a_picture_gives_one_frame(frame_format):
    expected = frame_format.fit(PICTURE)
    assert expected.shape == frame_format.shape
    assert np.array_equal(frame_format.fit(PICTURE[..., ::-1], "bgr"), expected)
    assert np.array_equal(frame_format.fit(PICTURE / 255), expected)
    assert np.array_equal(frame_format.fit_all(PICTURE[None])[0], expected)


def test_a_batch_of_the_right_size_still_gets_its_colours_swapped():
    batch = PICTURE[None, :16, :24]
    assert np.array_equal(RGB.fit_all(batch, "bgr"), batch[..., ::-1])


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ([PICTURE.astype(np.float32)], "floats from 0 to 1"),
        ([np.full((20, 20), np.nan)], "floats from 0 to 1"),
        ([PICTURE.astype(np.int64)], "int64"),
        ([PICTURE.transpose(2, 0, 1)], r"\(3, 40, 52\)"),
        (PICTURE, r"\[image\]"),
    ],
)
def test_ambiguous_pixels_are_refused(batch, cause):
    with pytest.raises(InputError, match=cause):
        RGB.fit_all(batch)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_truncated_file_is_refused(kind):
    whole = saved(Image.fromarray(PICTURE), kind)
    with pytest.raises(InputError, match="damaged"):
        images.decode(whole[: len(whole) // 2])


def test_a_huge_declared_size_is_refused():
    with pytest.raises(InputError, match="at most"):
        images.decode(b"P6 9000 9000 255 ")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(images.FORMATS), st.integers(0, 200), st.binary(min_size=1, max_size=4))
def test_a_corrupt_file_is_an_image_or_an_input_error(kind, position, junk):
    content = bytearray(saved(Image.fromarray(PICTURE), kind))
    content[position : position + len(junk)] = junk
    try:
        assert RGB.fit(images.decode(bytes(content))).shape == RGB.shape
    except InputError as error:
        assert "expected" in str(error)
