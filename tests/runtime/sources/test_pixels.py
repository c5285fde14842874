"""Video stays YUV until the bundle's format is known."""

import itertools

import av
import cv2
import numpy as np
import pytest
import zmq
from msgspec.structs import replace
from PIL import Image

import vedette
from tests.runtime import service
from tests.runtime.sources.clips import motion_jpeg, read, serving, write
from vedette.bundle import Bundle
from vedette.images import FrameFormat
from vedette.runtime import offline
from vedette.runtime.sources import sources
from vedette.runtime.transport import fitting, wire

BT601 = 0.299, 0.114
WEIGHTS = {"unknown": BT601, "bt470bg": BT601, "bt709": (0.2126, 0.0722), "bt2020nc": (0.2627, 0.0593)}
PATCHES = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
BOXES = [(0, 0, 33, 17), (101, 53, 71, 90), (301, 211, 200, 200), (7, 9, 1, 1), (580, 9, 3, 3)]
every_kind = pytest.mark.parametrize(
    ("pixel_format", "matrix", "extent"),
    [("yuv420p", *each) for each in itertools.product(WEIGHTS, ["tv", "pc"])] + [("yuv422p", "bt709", "pc")],
)


def filmed(path, picture, pixel_format, matrix, extent):
    """By the standards' formulas, and without loss."""
    red, blue = WEIGHTS[matrix]
    luma = picture @ [red, 1 - red - blue, blue] / 255
    black, luma_levels, chroma_levels = (16, 219, 224) if extent == "tv" else (0, 255, 255)
    frame = av.VideoFrame(picture.shape[1], len(picture), pixel_format)
    chroma = [(picture[..., channel] / 255 - luma) / (2 - 2 * weight) for channel, weight in ((2, blue), (0, red))]
    levels = [black + luma_levels * luma, *(128 + chroma_levels * each for each in chroma)]
    for plane, values in zip(frame.planes, levels, strict=True):
        values = cv2.resize(values, (plane.width, plane.height), interpolation=cv2.INTER_AREA).round().clip(0, 255)
        plane.update(np.pad(values, ((0, 0), (0, plane.line_size - plane.width))).astype(np.uint8))
    tags = {"colorspace": matrix, "color_range": extent, "color_trc": "bt709", "chroma_sample_location": "left"}
    return write(
        path, [frame], prepare=lambda stream: setattr(stream.codec_context, "pix_fmt", pixel_format), crf="0", **tags
    )


@every_kind
def test_shrunk_before_it_is_converted_it_shows_what_was_filmed(tmp_path, monkeypatch, pixel_format, matrix, extent):
    picture = cv2.resize(PATCHES, (400, 272), interpolation=cv2.INTER_LINEAR)
    (frame,) = read(filmed(tmp_path / "clip", picture, pixel_format, matrix, extent))
    monkeypatch.delattr("vedette.images.yuv.part_to_bgr_by_ffmpeg")
    fitted = frame.fit(FrameFormat(34, 50, "rgb", "fast"))
    assert frame.from_video
    assert abs(fitted.astype(int) - cv2.resize(picture, (50, 34), interpolation=cv2.INTER_AREA)).max() <= 4


@every_kind
def test_other_methods_and_all_boxes_have_the_pixels_of_ffmpegs_conversion(tmp_path, pixel_format, matrix, extent):
    picture = np.random.default_rng(0).integers(0, 256, (402, 586, 3), np.uint8)
    (frame,) = read(path := filmed(tmp_path / "clip", picture, pixel_format, matrix, extent))
    with av.open(path) as container:
        converted = next(container.decode()).to_ndarray(format="bgr24")
    header, payload = frame.pack(0)
    for method in "area", "linear", "bicubic":
        frame_format = FrameFormat(40, 40, "rgb", method)
        sent = wire.to_pixels(wire.parse([header, payload], 2)[0], payload, frame_format)
        assert np.array_equal(sent, frame_format.fit(converted, "bgr")) and np.array_equal(
            sent, frame.fit(frame_format)
        )
    fast = FrameFormat(40, 40, "rgb", "fast")
    for boxes in BOXES, [*BOXES, (0, 0, 586, 402)]:  # converted one by one, and all at once
        assert np.array_equal(fast.fit_boxes(frame.image, frame.layout, boxes), fast.fit_boxes(converted, "bgr", boxes))


@pytest.mark.parametrize("method", ["fast", "area"])
def test_every_route_gives_one_decision_and_a_reject_is_saved_in_colour(bundle_copy, tmp_path, open_socket, method):
    manifest = Bundle.open(bundle_copy).manifest
    Bundle(bundle_copy, replace(manifest, frame=replace(manifest.frame, resize=method))).save()
    picture = cv2.resize(PATCHES, (640, 480), interpolation=cv2.INTER_NEAREST)
    site, rejected = tmp_path / "site.toml", tmp_path / "rejected"
    with serving(lambda request: motion_jpeg(request, itertools.repeat(picture), period_s=0.1)) as url:
        site.write_text(f'[cameras.gate]\nurl = "{url}"\nmax_age_ms = inf\nfrozen_after_s = inf\n')
        frame = replace(next(sources.read([url])), captured_at=None)
        with service.Server(bundle_copy, "--site", site, "--save-rejected", rejected) as server:
            (of_site,) = service.read(open_socket(zmq.SUB, server.feed, subscribe=b""), 1)
            with vedette.Client(server.address, timeout_s=service.PATIENCE_S) as client:
                decisions = client.classify([frame])  # sent whole, since the server saves it
            service.until(lambda: any(rejected.rglob("*.png")))
    header, payload = fitting.fitted(frame.pack(0), Bundle.open(bundle_copy).manifest.frame)
    with vedette.load(bundle_copy) as cascade:
        decisions += cascade.classify([frame]) + next(offline.decide_all(cascade, [frame]))
        decisions += cascade.classify([wire.to_image(wire.parse([header, payload], 2)[0], payload)])
    assert frame.from_video and [each.scores for each in decisions] == [pytest.approx(of_site["scores"], abs=1e-6)] * 4
    saved = np.asarray(Image.open(next(rejected.rglob("*.png"))), int)
    assert len(saved) == 224 and abs(saved - cv2.resize(picture, saved.shape[1::-1])).mean() < 3
