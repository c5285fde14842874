import itertools
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2
import msgspec
import numpy as np
import pytest
import zmq

from tests.runtime.client.slow_link import slow_link
from tests.runtime.service import PATIENCE_S, Server, frames, ipc, until, verdicts
from vedette import Client, Frame
from vedette.bundle import Bundle, store_arrays
from vedette.errors import TransportError
from vedette.images import FrameFormat
from vedette.runtime.client import one_way
from vedette.runtime.transport import fitting
from vedette.runtime.transport.endpoints import Endpoint

EIGHT_MEGABITS = 1_000_000
FULL_HD = np.zeros((1080, 1920, 3), np.uint8)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how an upload is getting on")


def enlarged(width, height, count):
    noise = np.random.default_rng(0).integers(0, 20, (height, width, 3), np.uint8)  # resizing twice would show
    return [cv2.add(cv2.resize(frame, (width, height)), noise) for frame in frames()[:count]]


def scores(decisions):
    return [pytest.approx(each.scores["ssim"], abs=1e-5) for each in decisions]


@contextmanager
def stand_in(address, reply_to):
    """A server that answers a header as told, or not at all. Gives the sizes of the payloads that it has had."""
    sizes, done = [], threading.Event()

    def serve():
        with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
            router.linger = 0
            router.bind(address)
            while not done.is_set():
                if router.poll(20):
                    sender, header, payload = router.recv_multipart()
                    sizes.append(len(payload))
                    if reply := reply_to(header := json.loads(header)):
                        router.send_multipart([sender, json.dumps({"id": header["id"], **reply}).encode()])

    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve)
        try:
            yield sizes
        finally:
            done.set()
            serving.result()


def as_released(header):
    """It knows nothing of `fitted`, so the question is a bad frame to it."""
    return {"status": "rejected" if "shape" in header else "error"}


def test_only_the_bundles_pixels_cross_a_slow_link_and_the_decisions_are_the_same(server, cpu_cascade):
    large = enlarged(1920, 1080, count=4)
    items = [*large, Frame(large[0], "bgr", roi=(100, 50, 1700, 900)), cv2.imencode(".jpg", large[1])[1].tobytes()]
    with Client(server.address, timeout_s=PATIENCE_S, shrink=False) as client:
        whole = client.classify(items)
    received = server.metric("vedette_received_total")
    with slow_link(server.address, EIGHT_MEGABITS) as link, Client(link.address, timeout_s=PATIENCE_S) as client:
        shrunk = client.classify(items, stream="cam")
    assert verdicts(shrunk) == verdicts(whole) and [each.scores["ssim"] for each in shrunk] == scores(whole)
    assert {each.stream for each in shrunk} == {"cam"}
    assert link.sent_bytes < 1.2 * len(items) * frames()[0].nbytes
    assert server.metric("vedette_received_total") == received + len(items)


def test_a_large_bad_frame_gets_the_servers_error(server):
    with Client(server.address, timeout_s=PATIENCE_S) as client:
        (decision,) = client.classify([np.zeros((200, 200, 2), np.uint8)])
    assert "yuyv" in decision.reason and decision.bundle


def test_frames_are_fitted_anew_for_another_server_and_after_a_reload(server, bundle_copy):
    old, replace, large = Bundle.open(bundle_copy), msgspec.structs.replace, enlarged(301, 203, count=12)
    reference = old.arrays(old.calibration.reference)
    reference["frames"] = reference["frames"].repeat(2, axis=1).repeat(2, axis=2)
    calibration = replace(old.calibration, reference=store_arrays(bundle_copy, "reference", **reference))
    other_format = replace(old.manifest.frame, height=64, width=64, resize="linear")
    new = Bundle(bundle_copy, replace(old.manifest, frame=other_format, calibration=calibration))
    with Server(bundle_copy) as second, ThreadPoolExecutor(1) as pool:
        with slow_link(second.address, 10**9) as link, Client(link.address, timeout_s=PATIENCE_S, window=8) as client:
            across = client.classify(large)
            new.save()
            reloading = pool.submit(second.reload)
            while across[-1].bundle != new.id:
                across += client.classify(large)
            reloading.result()
        with Client([server.address, second.address], timeout_s=PATIENCE_S) as client:
            spread = []
            until(lambda: spread.extend(client.classify(large)) or len({each.bundle for each in spread}) == 2)
        expected = {}
        for bundle, address in ((old, server.address), (new, second.address)):
            with Client(address, timeout_s=PATIENCE_S, shrink=False) as client:
                expected[bundle.id] = scores(client.classify(large))
    assert expected[old.id] != expected[new.id]
    assert all(each.scores["ssim"] == expected[each.bundle][each.id % len(large)] for each in across + spread)
    assert [each.seq for each in across] == list(range(len(across)))
    assert link.sent_bytes < len(across) * large[0].nbytes / 10


@linux_only
def test_an_upload_that_outlasts_the_timeout_is_not_taken_for_silence(sockets_folder):
    address = ipc(sockets_folder, "released")
    with (
        stand_in(address, as_released) as sizes,
        slow_link(address, FULL_HD.nbytes / 2.5) as link,
        Client(link.address, timeout_s=2) as client,
    ):
        assert verdicts(client.classify([FULL_HD])) == [("rejected", None)]
    assert [size for size in sizes if size] == [FULL_HD.nbytes]


@linux_only
def test_nor_is_it_by_a_sender_that_gets_no_replies(sockets_folder, open_socket):
    address = ipc(sockets_folder, "pull")
    pull = open_socket(zmq.PULL, address, bind=True)
    with slow_link(address, 2 * FULL_HD.nbytes) as link:
        endpoint = Endpoint("push", False, link.address)
        assert not list(one_way.feed(endpoint, [Frame(FULL_HD)] * 4, 3, timeout_s=0.8, keys=None, insecure=False))
        assert [json.loads(pull.recv_multipart()[0])["id"] for _ in range(4)] == [0, 1, 2, 3]


def test_an_upload_that_a_tunnel_hides_is_given_longer_each_time_with_a_warning(sockets_folder, monkeypatch, caplog):
    monkeypatch.setattr("vedette.runtime.client.link._FIRST_SILENCE_S", 0.2 / 12)
    address, frame = ipc(sockets_folder, "tunnel"), FULL_HD[:10]
    with (
        stand_in(address, as_released),
        slow_link(address, 2 * frame.nbytes, is_tunnel=True) as link,
        Client(link.address, timeout_s=PATIENCE_S) as client,
    ):
        assert verdicts(client.classify([frame])) == [("rejected", None)]
    assert "in 0.2 s; sending its frames again" in caplog.text


def test_a_server_that_hangs_is_given_up_on_though_the_frames_are_large(sockets_folder):
    address = ipc(sockets_folder, "hangs")
    with (
        stand_in(address, lambda header: header["id"] < 0 and as_released(header)) as sizes,
        Client(address, timeout_s=1) as client,
        pytest.raises(TransportError, match="no answer"),
    ):
        client.classify([FULL_HD])
    assert sizes.count(FULL_HD.nbytes) <= 3


def test_pixels_that_the_caller_overwrites_after_a_failed_call_are_never_sent(sockets_folder, open_socket):
    address, buffers = ipc(sockets_folder, "stalled"), np.zeros((8, *FULL_HD.shape), np.uint8)
    router = open_socket(zmq.ROUTER, address, bind=True, rcvhwm=1)

    def answer(sender, header, payload):
        router.send_multipart([sender, json.dumps({"id": json.loads(header)["id"], "status": "error"}).encode()])

    with Client(address, timeout_s=1, shrink=False) as client, ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: answer(*router.recv_multipart()))  # the question, and then it reads no more
        with pytest.raises(TransportError, match="no answer"):
            client.classify(buffers)
        time.sleep(0.3)  # ZeroMQ closes on its own thread
        buffers[:] = 1
        arrived = []
        while router.poll(300):
            arrived.append(router.recv_multipart()[2])
    assert FULL_HD.tobytes() in arrived and not any(b"\1" in payload for payload in arrived)


@pytest.mark.parametrize(
    "formats", [[{"height": 8}, {"height": 9}], [{"height": 8, "later": True}], [{"height": 0}]], ids=str
)
def test_a_format_that_keeps_changing_or_is_not_understood_gets_the_whole_frame(sockets_folder, formats):
    told, frame = itertools.cycle(formats), np.zeros((100, 100, 3), np.uint8)

    def reply_to(header):
        notice = {"frame": {"width": 8, "color": "rgb", "resize": "area", **next(told)}}
        return notice if "fitted" in header else as_released(header)

    address = ipc(sockets_folder, "changing")
    with stand_in(address, reply_to) as sizes, Client(address, timeout_s=PATIENCE_S) as client:
        assert verdicts(client.classify([frame])) == [("rejected", None)]
    assert sizes == [len(fitting.QUESTION[1]), *([192, 216] if len(formats) == 2 else []), frame.nbytes]


def test_large_frames_leave_although_the_caller_only_sends(sockets_folder):
    address, frame = ipc(sockets_folder, "unread"), np.zeros((100, 100, 3), np.uint8)
    with stand_in(address, as_released) as sizes, Client(address, timeout_s=PATIENCE_S) as client:
        until(lambda: client.send(frame) and frame.nbytes in sizes)


@pytest.mark.parametrize(("shrink", "in_flight"), [(True, 40), (False, 11)])
def test_the_callers_arrays_fill_the_window_only_if_they_are_sent_whole(sockets_folder, shrink, in_flight):
    address, notice = (
        ipc(sockets_folder, f"window-{shrink}"),
        {"frame": msgspec.to_builtins(FrameFormat(32, 32, "rgb", "linear"))},
    )
    with stand_in(address, lambda header: header["id"] == fitting.QUESTION_ID and notice) as sizes:
        with Client(address, timeout_s=2, shrink=shrink) as client, pytest.raises(TransportError):
            client.classify([FULL_HD] * 40)
        until(lambda: len(sizes) > in_flight)
    assert len(sizes) == 1 + in_flight
