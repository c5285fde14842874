import subprocess
import sys
import threading

import cv2
import numpy as np
import pytest
import zmq

from tests.runtime.service import PATIENCE_S, frames, ipc, until, verdicts
from vedette import Client
from vedette.errors import InputError, TransportError
from vedette.runtime.frame import Frame


@pytest.fixture
def client(server):
    with Client(f"dealer+connect:{server.address}", timeout_s=PATIENCE_S, window=16) as connected:
        yield connected


def test_classify_agrees_with_the_cascade_for_every_form_of_frame(client, expected):
    bgr = frames()[..., ::-1]
    assert verdicts(client.classify(frames())) == expected
    assert verdicts(client.classify(bgr, color="bgr")) == expected
    assert verdicts(client.classify([frame.repeat(2, axis=0).repeat(3, axis=1) for frame in frames()])) == expected
    assert verdicts(client.classify([cv2.imencode(".png", frame)[1].tobytes() for frame in bgr])) == expected
    assert client.classify([]) == []
    with pytest.raises(InputError, match="pass one image as"):
        client.classify(frames()[0])


def test_a_bad_frame_gets_an_error_in_its_place(client, expected):
    good = frames()[0]
    bad = [np.zeros(3), "sign.png", Frame(good, meta=object()), Frame(good, meta="x" * 70_000), Frame(good, "cmyk")]
    assert verdicts(client.classify([good, *bad, good])) == [expected[0], *[("error", None)] * len(bad), expected[0]]


def test_a_source_that_blocks_delays_no_decision(client, expected):
    answered = threading.Semaphore(0)

    def lock_step():
        for frame in frames():
            yield frame
            assert answered.acquire(timeout=PATIENCE_S)

    decisions = []
    for decision in client.stream(lock_step()):
        decisions.append(decision)
        answered.release()
    assert verdicts(decisions) == expected


def test_a_source_may_reuse_its_buffer_and_its_failure_comes_after_its_frames(client, expected):
    def camera():
        buffer = np.empty_like(frames()[0])
        for frame in frames():
            buffer[:] = frame
            yield buffer
        raise OSError("unplugged")

    decisions = []
    with pytest.raises(OSError, match="unplugged"):
        for decision in client.stream(camera()):
            decisions.append(decision)
    assert verdicts(decisions) == expected


def test_an_endless_source_is_read_only_a_little_ahead_and_may_be_abandoned(client, expected):
    read = []

    def endless():
        while True:
            read.append(None)
            yield frames()[0]

    stream = client.stream(endless())
    for _ in range(100):
        next(stream)
    stream.close()
    assert len(read) <= 100 + 4 * 16
    assert verdicts(client.classify(frames())) == expected


def test_send_and_receive_may_be_mixed_with_classify(client, expected):
    numbers = [client.send(frame) for frame in frames()]
    assert verdicts(client.classify(frames())) == expected
    decisions = []
    while client.outstanding:
        decisions += client.receive()
    assert [each.id for each in decisions] == numbers and verdicts(decisions) == expected
    assert client.receive() == client.receive(0.0005) == []


def test_with_no_server_it_gives_up_and_says_where_it_looked(sockets_folder):
    with Client(ipc(sockets_folder, "nobody"), timeout_s=0.2) as client, pytest.raises(TransportError, match="nobody"):
        client.classify(frames())


def test_after_a_fork_it_raises_at_once_and_a_new_one_works(server):
    program = """
import os, sys, numpy, vedette
frames = numpy.zeros((6, 700, 700, 3), "uint8")
with vedette.Client(sys.argv[1], timeout_s=90) as client:
    client.classify(frames)
    if not os.fork():
        for call in (lambda: client.classify(frames), lambda: client.send(frames[0]), client.receive):
            try:
                call()
            except vedette.VedetteError as error:
                print("forked" in str(error))
        print(len(vedette.Client(sys.argv[1], timeout_s=90).classify(frames)))
    else:
        print(os.wait()[1], len(client.classify(frames)))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, server.address], text=True, timeout=PATIENCE_S)
    assert printed.split() == ["True", "True", "True", "6", "0", "6"]


def test_a_client_that_never_gives_up_still_says_that_it_has_no_answer(sockets_folder, monkeypatch, caplog):
    monkeypatch.setattr("vedette.runtime.client.client.DEFAULT_TIMEOUT_S", 0.05)
    with Client(ipc(sockets_folder, "nobody"), timeout_s=float("inf")) as client:
        client.send(frames()[0])
        until(lambda: client.receive(0.1) or "nobody" in caplog.text)
        client.receive(0.2)
    assert caplog.text.count("Still trying") == 1


def test_a_slow_server_is_not_sent_its_frames_twice(sockets_folder, open_socket, caplog):
    slow = open_socket(zmq.ROUTER, address := ipc(sockets_folder, "slow"), bind=True)
    with Client([address, ipc(sockets_folder, "nobody")], timeout_s=0.9) as client:
        client.send(frames()[0])
        until(lambda: client.receive(0.01) or slow.poll(0))
        slow.recv_multipart()
        with pytest.raises(TransportError):
            client.receive()
    assert not slow.poll(0) and "again" not in caplog.text
