import io

import cv2
import numpy as np
import pytest
from PIL import Image

import vedette
from tests.runtime.service import PATIENCE_S, frames, verdicts
from vedette import Frame
from vedette.errors import InputError


@pytest.fixture(params=["in process", "served"])
def classifier(request, cpu_cascade, server):
    with vedette.Client(server.address, timeout_s=PATIENCE_S) as client:
        yield client if request.param == "served" else cpu_cascade


def test_a_frame_takes_the_calls_color_unless_it_states_its_own(classifier, expected):
    roi = np.array([250, 3, 32, 32], np.uint8)  # whose sums overflow
    padded = np.pad(frames(), ((0, 0), (3, 0), (250, 0), (0, 0)))
    items = [Frame(image[..., ::-1], roi=roi, meta=number) for number, image in enumerate(padded)]
    decisions = classifier.classify([*items, *(Frame(image, "rgb", "own") for image in frames())], color="bgr")
    assert verdicts(decisions) == 2 * expected
    assert [decisions[1].meta, decisions[-1].stream] == [1, "own"]


def test_files_and_cameras_layouts_get_their_pictures_decisions(classifier, expected):
    def saved(image, kind):
        Image.fromarray(image).save(content := io.BytesIO(), kind)
        return content.getvalue()

    for kind in ("PNG", "JPEG2000"):  # a server does not decode the second
        assert verdicts(classifier.classify([saved(image, kind) for image in frames()])) == expected
    deep = [Frame(np.rint(image * (1023 / 255)).astype(np.uint16), bits=10) for image in frames()]
    assert verdicts(classifier.classify(deep)) == expected
    assert verdicts(classifier.classify(np.pad(frames(), ((0, 0), (0, 0), (0, 0), (1, 0))), color="xrgb")) == expected
    planar = np.stack([cv2.cvtColor(image.repeat(2, 0).repeat(2, 1), cv2.COLOR_RGB2YUV_I420) for image in frames()])
    converted = [cv2.cvtColor(image, cv2.COLOR_YUV2RGB_I420) for image in planar]
    assert verdicts(classifier.classify(planar, color="i420")) == verdicts(classifier.classify(converted))


def test_one_frame_is_not_taken_for_a_batch(classifier):
    for lone in (Frame(frames()[0]), b"\xff\xd8\xff"):
        with pytest.raises(InputError, match="pass one image as"):
            classifier.classify(lone)


def test_a_frame_takes_the_calls_stream_and_may_carry_numpy_values(server):
    items = [Frame(frames()[0], meta={"box": np.arange(2), "score": np.float32(0.5)}), Frame(frames()[0], stream=0)]
    with vedette.Client(server.address, timeout_s=PATIENCE_S) as client:
        first, second = client.classify(items, stream="cam")
    assert (first.stream, first.meta, second.stream) == ("cam", {"box": [0, 1], "score": 0.5}, 0)
    assert items[0].stream is None


def test_a_path_in_place_of_an_image_is_named(cpu_cascade, tmp_path):
    for path in ("a.png", tmp_path / "a.png"):
        with pytest.raises(InputError, match=r"got the path .*a\.png; expected .* the file's bytes"):
            cpu_cascade.classify([path])
