import io

import cv2
import msgspec
import numpy as np
import pytest
from PIL import Image
from timm.data.transforms_factory import transforms_imagenet_eval

from vedette.errors import InputError
from vedette.images import FrameFormat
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
