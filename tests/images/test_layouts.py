"""Cameras' layouts, against FFmpeg."""

import json
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from vedette import Frame
from vedette.errors import InputError
from vedette.images import FrameFormat
from vedette.runtime.transport import wire

HEIGHT, WIDTH = 288, 320  # more than one strip
WHOLE = FrameFormat(HEIGHT, WIDTH, "rgb", "area")
CORNERS = np.random.default_rng(1).integers(0, 256, (4, 5, 3), np.uint8)
PICTURE = cv2.resize(CORNERS, (WIDTH, HEIGHT), interpolation=cv2.INTER_LINEAR)
MATRICES = "bt601", "bt709", "bt2020"
RANGES = "limited", "full"


def by_ffmpeg(name, shape, span="limited", matrix="bt601", dtype=np.uint8):
    graph = av.filter.Graph()  # PyAV's own `reformat` does not know bt2020
    source = graph.add_buffer(width=WIDTH, height=HEIGHT, format="rgb24", time_base=Fraction(1))
    scale = graph.add("scale", f"out_color_matrix={matrix}:out_range={span}")
    graph.link_nodes(source, scale, graph.add("format", name), graph.add("buffersink")).configure()
    graph.vpush(av.VideoFrame.from_ndarray(PICTURE, format="rgb24"))
    frame = graph.vpull()
    encoder = av.CodecContext.create("rawvideo", "w")
    encoder.width, encoder.height, encoder.pix_fmt = WIDTH, HEIGHT, name
    return np.frombuffer(bytes(encoder.encode(frame)[0]), dtype).reshape(shape)


def read(samples, **keys):
    """By every route, which must agree."""
    header = json.dumps({"shape": samples.shape, "dtype": samples.dtype.name, **keys}).encode()
    frame = Frame(samples, **keys)
    routes = [frame.fit(WHOLE)]
    for message in (header, samples.tobytes()), frame.pack(0):
        parsed, problem = wire.parse(message, 2)
        assert problem is None
        routes.append(wire.to_pixels(parsed, message[1], WHOLE))
    assert all(np.array_equal(route, routes[0]) for route in routes)
    return routes[0]


def error(pixels):
    return np.abs(pixels.astype(int) - PICTURE).mean()


@pytest.mark.parametrize(
    ("color", "name", "shape"),
    [
        ("yuyv", "yuyv422", (HEIGHT, WIDTH, 2)),
        ("uyvy", "uyvy422", (HEIGHT, WIDTH, 2)),
        ("yvyu", "yvyu422", (HEIGHT, WIDTH, 2)),
        ("nv12", "nv12", (-1, WIDTH)),
        ("nv21", "nv21", (-1, WIDTH)),
        ("nv16", "nv16", (-1, WIDTH)),
        ("i420", "yuv420p", (-1, WIDTH)),
        ("i422", "yuv422p", (-1, WIDTH)),
        *((name.replace("0", "x"), name, (HEIGHT, WIDTH, 4)) for name in ("rgb0", "bgr0", "0rgb", "0bgr", "bgra")),
    ],
)
def test_each_layout_gives_the_picture(color, name, shape):
    assert error(read(by_ffmpeg(name, shape), color=color)) < 1.25


def test_yv12_is_as_opencv_writes_it():
    assert error(read(cv2.cvtColor(PICTURE, cv2.COLOR_RGB2YUV_YV12), color="yv12")) < 1


@pytest.mark.parametrize("span", RANGES)
@pytest.mark.parametrize("matrix", MATRICES)
def test_only_the_right_range_and_matrix_give_the_picture(span, matrix):
    samples = by_ffmpeg("nv12", (-1, WIDTH), span, matrix)
    errors = {(r, m): error(read(samples, color="nv12", range=r, matrix=m)) for r in RANGES for m in MATRICES}
    assert [key for key, value in errors.items() if value < 1] == [(span, matrix)]


@pytest.mark.parametrize(("color", "name", "bits"), [("i420", "yuv420p10le", 10), ("nv12", "p010le", 16)])
def test_deep_yuv(color, name, bits):
    assert error(read(by_ffmpeg(name, (-1, WIDTH), dtype=np.uint16), color=color, bits=bits)) < 1.5


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "grbg", "gbrg"])
def test_bayer_is_named_as_ffmpeg_names_it(pattern):
    mosaic = np.empty((HEIGHT, WIDTH), np.uint8)
    for place, name in enumerate(pattern):
        cell = slice(place // 2, None, 2), slice(place % 2, None, 2)
        mosaic[cell] = PICTURE[..., "rgb".index(name)][cell]
    assert error(av.VideoFrame.from_ndarray(mosaic, format=f"bayer_{pattern}8").to_ndarray(format="rgb24")) < 0.5
    assert error(read(mosaic, color=f"bayer_{pattern}")) < 0.5
    assert error(read(mosaic.astype(np.uint16) << 4, color=f"bayer_{pattern}", bits=12)) < 1


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_stated_depth_is_scaled_to_eight_bits(bits):
    samples = np.rint(PICTURE * ((2**bits - 1) / 255)).astype(np.uint16)
    assert error(read(samples, color="rgb", bits=bits)) == 0


def test_a_roi_leaves_out_the_padding_of_rows():
    padded = np.pad(by_ffmpeg("nv12", (-1, WIDTH)), ((0, 0), (0, 64)))
    assert error(read(padded, color="nv12", roi=[0, 0, WIDTH, HEIGHT])) < 1


def test_a_dark_crop_of_a_bright_picture_is_not_ambiguous():
    samples = np.full((8, 8), 257 * 3, np.uint16)
    samples[0, 0] = 65535
    assert (read(samples, color="gray", roi=[1, 1, 7, 7]) == 3).all()


@pytest.mark.parametrize(
    ("frame", "remedy"),
    [
        (Frame(PICTURE[..., :2], "bgr"), "yuyv"),
        (Frame(np.pad(PICTURE, ((0, 0), (0, 0), (0, 1))), "bgr"), "bgrx"),
        (Frame(PICTURE.astype(np.uint16) * 4), "`bits`"),
        (Frame(PICTURE[..., 0].astype(np.uint16) * 16, "bayer_rggb"), "`bits`"),
        (Frame(PICTURE.astype(np.uint16) * 16, bits=10), "at most 1023"),
        (Frame(PICTURE, bits=10), "uint16"),
        (Frame(PICTURE, matrix="bt709"), "only with a YUV color"),
        (Frame(PICTURE[1:, :, 0], "nv12"), "height × 3 / 2"),
        (Frame(PICTURE[:, 1:, :2], "yuyv"), "even width"),
        (Frame(PICTURE, roi=(0.5, 0, 4, 4)), "four integers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_frame_is_refused_with_its_remedy(frame, remedy):
    with pytest.raises(InputError, match=remedy):
        frame.fit(WHOLE)


@pytest.mark.parametrize(("suffix", "channels"), [(".png", 1), (".png", 3), (".tiff", 1), (".tiff", 3), (".pgm", 1)])
def test_ten_bits_in_a_sixteen_bit_file_must_be_stated(suffix, channels):
    content = cv2.imencode(suffix, PICTURE[..., :channels].astype(np.uint16) * 4)[1].tobytes()
    with pytest.raises(InputError, match="`bits`"):
        Frame(content).fit(WHOLE)
    assert Frame(content, bits=16).fit(WHOLE).max() <= 4
    if channels == 1:
        assert np.abs(Frame(content, bits=10).fit(WHOLE).astype(int) - PICTURE[..., :1]).max() <= 1


def test_a_file_that_states_its_own_white_may_be_dark():
    assert (Frame(b"P5 2 1 1023 \x00\x04\x00\x04").fit(WHOLE) == 1).all()


@pytest.mark.parametrize("mode", ["P", "CMYK", "LA"])
def test_a_pillow_image_is_its_picture(mode):
    image = Image.fromarray(PICTURE).convert(mode)
    assert np.array_equal(Frame(image).fit(WHOLE), image.convert("RGB"))
