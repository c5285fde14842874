"""The pool's choices, with items that take as long as the test says."""

import threading
import time
from contextlib import closing

import pytest

from tests.runtime.service import PATIENCE_S, until
from vedette.runtime.decoding import DecoderPool


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("VEDETTE_THREADS", "2")


@pytest.mark.parametrize("large_streams", [1, 6])
def test_small_items_overtake_while_every_thread_holds_a_large_one(large_streams):
    release, begun = threading.Event(), []

    def decode(item):
        begun.append(item)
        if item == "large":
            release.wait(PATIENCE_S)

    with closing(DecoderPool(decode, is_small=lambda item: item != "large")) as pool:
        for number in range(12):
            pool.submit("large", number % large_streams)
        for number in range(5):
            pool.submit(number, "small")
        until(lambda: 4 in begun and begun.count("large") >= 2)
        assert begun.count("large") == 2
        release.set()
        pool.wait_until_idle()
    assert (begun.count("large"), len(begun)) == (12, 17)


def test_a_backlog_is_thinned_by_the_time_that_its_items_take_but_keeps_its_newest(monkeypatch):
    monkeypatch.setenv("VEDETTE_THREADS", "1")
    submitted, decoded = threading.Event(), []

    def decode(item):
        submitted.wait(PATIENCE_S)
        time.sleep(0.02)
        decoded.append(item)

    with closing(DecoderPool(decode, passes_over=lambda item, expected_s: expected_s >= 0.02)) as pool:
        for number in range(10):
            pool.submit(number)
        submitted.set()
        pool.wait_until_idle()
    assert decoded == [0, 9]
