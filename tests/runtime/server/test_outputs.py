"""Readers that stop, over inproc sockets, where no system buffer blurs the counts."""

import pytest
import zmq

from vedette.runtime.server import outputs
from vedette.runtime.server.doorkeeper import Doorkeeper
from vedette.runtime.transport.endpoints import Endpoint

ADDRESS = "inproc://decisions"


@pytest.fixture
def context():
    with zmq.Context() as opened:
        yield opened
        opened.destroy(linger=0)


@pytest.fixture
def door(context):
    keeper = Doorkeeper(context, None, {})
    yield keeper
    keeper.close(0)


def reader(context, kind, **options):
    socket = context.socket(kind)
    for name, value in options.items():
        setattr(socket, name, value)
    socket.connect(ADDRESS)
    return socket


def drain(socket, outlet):
    numbers = []
    while True:
        outlet.socket.poll(0)  # lets the socket learn that there is room again
        outlet.retry()
        if not socket.poll(0):
            return numbers
        while socket.poll(0):
            numbers.append(int(socket.recv_multipart()[-1]))


def test_a_client_that_stops_reading_loses_only_its_own_decisions_and_each_is_counted(context, monkeypatch):
    monkeypatch.setattr(outputs, "BACKLOG_BYTES", 100_000)
    endpoint = Endpoint("router", True, ADDRESS)
    replies = outputs.Replies(endpoint, endpoint.open(context, outputs.REPLY_OPTIONS))
    stalled, behind = (reader(context, zmq.DEALER, routing_id=name, rcvhwm=1) for name in (b"stalled", b"behind"))
    replies.socket.poll(0)
    for name, count in ((b"behind", 600), (b"stalled", 5000), (b"gone", 7)):
        for number in range(count):
            replies.send([name], b"%d" % number)
            assert replies.held_bytes <= outputs.BACKLOG_BYTES
    assert drain(behind, replies) == list(range(600))
    kept = drain(stalled, replies)
    assert kept == sorted(kept) and kept[-1] == 4999
    assert replies.undeliverable == 5000 - len(kept) + 7 > 7 and replies.held_bytes == 0


def test_a_subscriber_that_stops_reading_is_counted_and_costs_the_others_nothing(context, door):
    publisher = outputs.open_output(door, Endpoint("pub", True, ADDRESS))
    stalled, attentive = (reader(context, zmq.SUB, subscribe=b"", rcvhwm=limit) for limit in (1, 0))
    publisher.socket.poll(0)
    for number in range(6000):
        publisher.send([b"accepted//"], b"%d" % number)
    assert drain(attentive, publisher) == list(range(6000))
    assert len(drain(stalled, publisher)) < 6000 and publisher.undeliverable > 0
