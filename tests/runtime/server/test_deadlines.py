"""No verdict comes late, and an overloaded server still gives verdicts."""

import time

import cv2
import numpy as np
import pytest
import zmq

from tests.runtime.faulty_server import SLOW_FILE_S
from tests.runtime.service import Server, marked, message, read, until

DEADLINE_MS = 400
PNG = cv2.imencode(".png", np.zeros((200, 200, 3), np.uint8))[1].tobytes()  # a smaller one skips the decoders


@pytest.fixture(scope="module")
def hurried(demo_bundle):
    with Server(demo_bundle, "--deadline-ms", str(DEADLINE_MS), env={"VEDETTE_THREADS": "1"}) as running:
        yield running


def slow_file(times=1):
    return [b'{"meta": {"slow_file": %d}}' % times, PNG]


def in_time(decisions):
    verdicts = [each for each in decisions if each["status"] != "dropped"]
    assert {each["status"] for each in verdicts} <= {"accepted", "rejected"}
    assert all(each["latency_ms"] <= DEADLINE_MS for each in verdicts)
    return verdicts


def test_a_frame_that_outlasts_its_deadline_is_dropped_whether_in_the_decoder_or_the_engine(hurried, open_socket):
    dealer = open_socket(zmq.DEALER, hurried.address)
    for late in (slow_file(10), message(marked("stalled"))):
        dealer.send_multipart(late)
        assert [(each["status"], each["reason"], each["label"]) for each in read(dealer, 1)] == [
            ("dropped", "deadline", None)
        ]
    until(lambda: "more than the deadline" in hurried.log)  # once the decoder has finished


@pytest.mark.parametrize(("parts", "each_s"), [(slow_file(), SLOW_FILE_S), (message(marked("slow")), 0.002)])
def test_three_times_the_capacity_still_gives_verdicts(hurried, open_socket, parts, each_s):
    dealer, rounds = open_socket(zmq.DEALER, hurried.address), 30
    capacity = round(SLOW_FILE_S / each_s)  # in one round
    for _ in range(rounds):
        for _ in range(3 * capacity):
            dealer.send_multipart(parts)
        time.sleep(SLOW_FILE_S)
    decisions = read(dealer, 3 * capacity * rounds)
    steady = in_time(decisions[len(decisions) // 2 :])  # long after the queue has filled
    assert len(in_time(decisions)) >= len(steady) > 0.4 * capacity * rounds / 2
