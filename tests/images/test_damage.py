"""Files that a decoder would complete with made-up pixels; and sound ones, against Pillow."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from vedette import images
from vedette.errors import InputError
from vedette.images import FrameFormat

END = b"\xff\xd9"
PICTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8), (203, 157))


def saved(kind="JPEG", mode="RGB", **options):
    content = io.BytesIO()
    Image.fromarray(PICTURE).convert(mode).save(content, kind, **options)
    return content.getvalue()


def by_opencv(*options):
    return cv2.imencode(".jpg", PICTURE, options)[1].tobytes()


def by_pillow(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    return np.atleast_3d(image if image.mode == "L" else image.convert("RGB"))


RESTARTS = by_opencv(cv2.IMWRITE_JPEG_RST_INTERVAL, 4)
JPEGS = {
    "420": saved(),
    "422": saved(subsampling=1),
    "444": saved(subsampling=0, quality=98, optimize=True),
    "440": by_opencv(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440),
    "411": by_opencv(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411),
    "progressive": saved(progressive=True),
    "grey": saved(mode="L"),
    "cmyk": saved(mode="CMYK"),
    "restarts": RESTARTS,
    "junk before a restart": RESTARTS.replace(b"\xff\xd0", bytes(range(1, 12)) + b"\xff\xd0", 1),
    "junk in the header": saved().replace(b"\xff\xdb", b"\x01\x02\xff\xdb", 1),
    "unknown revision": saved().replace(b"JFIF\0\1", b"JFIF\0\2"),
}


@pytest.mark.parametrize("content", JPEGS.values(), ids=JPEGS)
def test_a_sound_jpeg_has_pillows_pixels_however_it_ends(content):
    body = content.removesuffix(END)
    for ending in (END, END + bytes(999), END + b"trailer", bytes(999) + END, b"junk" * 4 + END):
        assert np.array_equal(images.decode(body + ending), by_pillow(content))


@pytest.mark.parametrize("content", JPEGS.values(), ids=JPEGS)
@pytest.mark.parametrize("share", [0.3, 0.5, 0.97])
def test_part_of_a_jpeg_is_refused_however_it_ends(content, share):
    part = content[: int(share * len(content))]
    for ending in (b"", END, END + bytes(999), bytes(99_999), bytes(99_999) + END):
        with pytest.raises(InputError, match="damaged"):
            images.decode(part + ending)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
@pytest.mark.parametrize("size", [(64, 48), (640, 480)])
def test_a_reduced_jpeg_is_judged_as_a_whole_one(options, size):
    file = io.BytesIO()
    Image.fromarray(PICTURE).resize(size).save(file, "JPEG", **options)
    content, fit = file.getvalue(), FrameFormat(6, 6, "rgb", "fast").fit
    for ending in (END + bytes(999), bytes(999) + END, b"junk" * 4 + END):
        assert np.array_equal(fit(content.removesuffix(END) + ending), fit(content))
    for ending in (b"", END, bytes(9999), bytes(9999) + END):
        with pytest.raises(InputError, match="damaged"):
            fit(content[: len(content) * 3 // 4] + ending)


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "L"), ("PNG", "RGB"), ("PNG", "L")])
def test_a_small_file_takes_a_short_way_to_pillows_pixels_and_no_part_of_it_passes(kind, mode):
    image, exif, plain, turned = (
        Image.fromarray(PICTURE[:30, :41]).convert(mode),
        Image.Exif(),
        io.BytesIO(),
        io.BytesIO(),
    )
    exif[0x0112] = 6
    image.save(plain, kind)
    image.save(turned, kind, exif=exif)
    assert [images.small_size(each.getvalue()) for each in (plain, turned)] == [(41, 30), None]
    for content in plain.getvalue(), turned.getvalue():
        assert np.array_equal(images.decode(content), by_pillow(content))
    for length in range(0, int(0.95 * len(plain.getvalue())), 7):
        with pytest.raises(InputError):
            images.decode(plain.getvalue()[:length])


@pytest.mark.parametrize("name", ["420", "progressive", "restarts"])
def test_a_jpeg_that_lost_or_repeats_a_packet_is_refused(name):
    content = JPEGS[name]
    for damaged in (content[:4000] + content[5400:], content[:5400] + content[4000:]):
        with pytest.raises(InputError, match="damaged"):
            images.decode(damaged)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_pillows(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for mode in ("RGB", "L"):
        content = saved(kind, mode, exif=exif)
        assert np.array_equal(images.decode(content), by_pillow(content))


def grey_png(height, rows):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 4, height, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(rows, 0), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_a_png_with_missing_or_altered_rows_is_refused():
    assert images.decode(grey_png(2, b"\0grey" + bytes(5))).tobytes() == b"grey" + bytes(4)
    for damaged in (grey_png(2, b"\0grey"), grey_png(1, b"\0grey" + bytes(5)).replace(b"grey", b"gray")):
        with pytest.raises(InputError, match="damaged"):
            images.decode(damaged)
