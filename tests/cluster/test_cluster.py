import socket

import numpy as np
import pytest

from vedette.cluster.classify import decide_all, parcels
from vedette.cluster.workers import check_address, share_out
from vedette.errors import InputError, TransportError
from vedette.images import FrameFormat
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.frame import Frame
from vedette.runtime.sources.sources import Frames


@pytest.mark.parametrize("address", ["", "local", "auto", "6379", "127.0.0.1", "127.0.0.1:99999", "ray://127.0.0.1:1"])
def test_only_a_host_and_port_is_an_address(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        check_address(address)


def test_a_closed_port_is_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(TransportError, match="no Ray cluster answers"):
            check_address(f"127.0.0.1:{unused.getsockname()[1]}")


def test_a_camera_is_refused(demo_bundle):
    with pytest.raises(InputError, match="live source"):
        next(decide_all("", demo_bundle, EngineOptions(), Frames(iter(()), live_sources=1)))


@pytest.mark.parametrize(
    ("on_gpu", "tasks", "expected"),
    [(False, None, (40, 1)), (False, 100, (40, 1)), (False, 7, (7, 5)), (False, 1, (5, 8)), (True, 7, (2, 16))],
)
def test_every_task_fits_on_every_node_that_could_take_it(on_gpu, tasks, expected):
    assert share_out([{"memory": 1.0}, {"CPU": 8.0}, {"CPU": 32.0, "GPU": 2.0}], on_gpu, tasks) == expected


def test_a_cluster_that_could_never_run_a_task_is_refused():
    with pytest.raises(InputError, match="offers a GPU"):
        share_out([{"CPU": 8.0}], on_gpu=True, tasks=None)


def test_large_files_make_short_parcels():
    files = [Frame(bytes(3 * 2**20))] * 7
    assert [(first, len(each)) for first, each in parcels(files, FrameFormat(32, 32, "rgb", "fast"))] == [
        (0, 3),
        (3, 3),
        (6, 1),
    ]


@pytest.mark.parametrize(
    "frame_format", [FrameFormat(32, 24, "rgb", "fast"), FrameFormat(20, 30, "gray", "fast", "crop", 0.8)]
)
def test_a_picture_travels_small_and_arrives_as_it_would_have_been_fitted(frame_format):
    frame = Frame(np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8), "bgr")
    ((_, [sent]),) = parcels([frame], frame_format)
    assert sent.image.shape == frame_format.shape
    assert np.array_equal(sent.fit(frame_format), frame.fit(frame_format))
