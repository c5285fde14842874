import io

import cv2
import msgspec
import numpy as np
import pytest
from PIL import Image, ImageOps
from timm.data.transforms_factory import transforms_imagenet_eval

from vedette import images
from vedette.data import datasets
from vedette.errors import InputError
from vedette.images import FrameFormat
from vedette.runtime.frame import Frame
from vedette.runtime.sources import sources
from vedette.runtime.transport import fitting, wire

METHODS = "fast", "area", "linear", "bilinear", "bicubic"


def picture(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (height // 9 + 2, width // 9 + 2, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def jpeg(pixels, **options):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", **options)
    return content.getvalue()


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("framing", "mode"), [("crop", "center"), ("stretch", "squash")])
@pytest.mark.parametrize(("size", "share"), [((64, 64), 0.875), ((64, 64), 1.0), ((48, 80), 0.95)])
def test_frames_are_timms(method, framing, mode, size, share):
    timms = transforms_imagenet_eval(size, share, mode, interpolation=method, normalize=False)
    for pixels in picture(500, 333), picture(333, 401), picture(30, 41):
        expected = timms(Image.fromarray(pixels)).permute(1, 2, 0).numpy()
        off = np.abs(FrameFormat(*size, "rgb", method, framing, share).fit(pixels) - expected.astype(int))
        assert off.max() <= 2 and off.mean() < 0.05  # Pillow takes a window in single precision


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("color", ["rgb", "gray"])
def test_a_letterbox_keeps_the_shape_between_grey_bars(method, color):
    wide = picture(200, 100)
    frame = FrameFormat(32, 32, color, method, "letterbox").fit(wide)
    assert np.array_equal(frame[8:24], FrameFormat(16, 32, color, method).fit(wide))
    assert (frame[:8] == 114).all() and (frame[24:] == 114).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("framing", ["stretch", "crop", "letterbox"])
def test_any_shape_fits_and_a_frame_is_left_alone(method, framing):
    frame_format = FrameFormat(12, 20, "rgb", method, framing, 0.9)
    for shape in (1, 1, 3), (1, 5000, 1), (5000, 1, 3), (21, 13, 1), (12, 21, 3):
        assert frame_format.fit(np.full(shape, 7, np.uint8)).shape == frame_format.shape
    frame = frame_format.fit(picture(90, 70))
    assert np.array_equal(frame_format.fit(frame), frame)


def test_an_older_format_is_written_as_it_was_and_a_newer_one_is_told_in_full():
    older, newer = FrameFormat(8, 9, "rgb", "area"), FrameFormat(8, 9, "rgb", "area", "crop", 0.875)
    assert msgspec.json.encode(older) == b'{"height":8,"width":9,"color":"rgb","resize":"area"}'
    fitted_to_older = wire.Header(fitted=msgspec.to_builtins(older))
    assert fitting.decode_notice(fitting.notice_for(fitted_to_older, newer)).frame_format == newer


@pytest.mark.parametrize("method", METHODS)
def test_a_box_gets_the_same_pixels_alone_as_among_others(method):
    frame_format, pixels = FrameFormat(16, 16, "rgb", method, "crop"), picture(640, 480)
    boxes = [(0, 0, 640, 480), (3, 5, 16, 16), (101, 33, 300, 411), (630, 471, 9, 7)]
    nv12 = np.vstack([pixels[..., 0], pixels[::2, :, 1]])
    for image, color in (jpeg(pixels), "rgb"), (pixels, "bgr"), (nv12, "nv12"):
        for box, frame in zip(boxes, frame_format.fit_boxes(image, color, boxes), strict=True):
            assert np.array_equal(frame, frame_format.fit(image, color, box))
            assert np.array_equal(frame, frame_format.fit_boxes(image, color, [box])[0])


def test_boxes_are_rounded_and_clamped_and_an_empty_one_costs_only_itself():
    frame_format, pixels = FrameFormat(8, 8, "rgb", "area"), picture(60, 40)
    empty = [(60, 0, 5, 5), (5, 5, 0.2, 9), (9, 9, -4, 4), (float("nan"), 0, 5, 5), (0, 0, float("inf"), 5)]
    *errors, frame = frame_format.fit_boxes(pixels, "rgb", [*empty, (-3.2, 20.6, 30.0, 99)])
    assert np.array_equal(frame, frame_format.fit(pixels[21:, :27]))
    assert all(isinstance(error, InputError) and "60×40" in str(error) for error in errors)


def scene(width, height):
    return cv2.resize(picture(180, 120), (width, height), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("size", [(1920, 1080), (1281, 723), (451, 300), (100, 900)])
@pytest.mark.parametrize(("side", "framing"), [(32, "stretch"), (112, "crop"), (224, "letterbox")])
def test_fast_frames_are_close_to_averaged_ones(size, side, framing):
    fast, area = (FrameFormat(side, side, "rgb", method, framing) for method in ("fast", "area"))
    pixels = cv2.blur(scene(*size), (size[0] // 12, size[1] // 12))
    for image in pixels, jpeg(pixels, quality=95):
        assert np.abs(fast.fit(image) - area.fit(image).astype(int)).mean() < 2.5


@pytest.mark.parametrize("size", [(1920, 1080), (1000, 130), (90, 90)])
def test_fast_resizing_passes_over_no_row_or_column(size):
    for axis in 0, 1:
        stripes = np.indices(size[::-1])[axis] % 2 * 255
        assert abs(FrameFormat(32, 32, "gray", "fast").fit(stripes.astype(np.uint8)).mean() - 127.5) < 8


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_reduced_jpeg_is_turned_upright(orientation):
    exif, frame_format = Image.Exif(), FrameFormat(20, 100, "rgb", "fast")
    exif[0x0112] = orientation
    content = jpeg(scene(800, 400), exif=exif, subsampling=0)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert images.decode(content, "", frame_format.reduction).shape[1] == 100
    assert np.abs(frame_format.fit(content) - frame_format.fit(upright).astype(int)).mean() < 1.5


@pytest.mark.parametrize("color", ["i420", "yuyv"])
def test_yuv_is_shrunk_first_and_a_box_of_it_is_converted_alone(color):
    pixels, code = scene(640, 480), {"i420": cv2.COLOR_RGB2YUV_I420, "yuyv": cv2.COLOR_RGB2YUV_YUYV}[color]
    yuv, fast = cv2.cvtColor(pixels, code), FrameFormat(32, 32, "rgb", "fast")
    assert np.abs(fast.fit(yuv, color) - fast.fit(pixels).astype(int)).mean() < 2
    whole = FrameFormat(480, 640, "rgb", "area").fit(yuv, color)
    for x, y, width, height in (0, 0, 32, 32), (1, 1, 32, 32), (607, 447, 33, 33), (101, 6, 500, 301):
        assert np.array_equal(fast.fit(yuv, color, (x, y, width, height)), fast.fit(whole[y:, x:][:height, :width]))


@pytest.mark.parametrize("method", ["fast", "area", "bicubic"])
def test_the_same_bytes_give_the_same_frame_by_every_route(method, tmp_path):
    frame_format, pixels = FrameFormat(24, 24, "rgb", method, "crop", 0.875), scene(640, 480)
    (path := tmp_path / "scene.jpg").write_bytes(content := jpeg(pixels))
    expected = frame_format.fit(content)
    assert np.array_equal(datasets.load(tmp_path, frame_format).frames[0], expected)
    assert np.array_equal(next(sources.read([str(path)])).fit(frame_format), expected)
    assert np.array_equal(frame_format.fit(images.read(path, frame_format.reduction)), expected)
    i420 = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420)
    frames = [Frame(content), Frame(content, bits=8), Frame(content, "bgra"), Frame(content, roi=(9, 9, 400, 400))]
    frames += [
        Frame(i420, "i420", matrix="bt709", range="full"),
        Frame(i420, "i420", bits=8),
        Frame(i420 / 255, "i420"),
    ]
    for frame in frames:
        whole = frame.pack(0)
        for header, payload in whole, fitting.fitted(whole, frame_format):
            served = wire.to_pixels(wire.parse([header], 2)[0], payload, frame_format)
            assert np.array_equal(served, frame.fit(frame_format))
