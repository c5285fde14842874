"""More connections than the server has file descriptors for."""

import resource
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import zmq

from tests.runtime.service import PATIENCE_S, Server, frames, free_port, until, verdicts
from vedette import Client
from vedette.errors import TransportError
from vedette.runtime.transport.endpoints import Endpoint

CALLERS = 1050

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4 * CALLERS, reason="too few files"
)


@pytest.fixture(scope="module")
def cramped(demo_bundle):
    """Its soft limit is lower still, and does not count."""
    tcp = f"tcp://127.0.0.1:{free_port()}"
    limits = "sh", "-c", 'ulimit -n 1024 && ulimit -Sn 256 && exec "$@"', "sh"
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Server(demo_bundle, "--in", tcp, under=limits) as running:
        running.tcp = tcp
        yield running


@pytest.mark.parametrize("way", ["address", "tcp"])
def test_it_serves_on_says_why_and_takes_callers_again_later(cramped, open_socket, expected, way):
    address = getattr(cramped, way)
    with Client(address, timeout_s=PATIENCE_S) as earlier:
        earlier.classify(frames())
        crowd = open_socket(zmq.ROUTER, address)  # unlike a DEALER, it makes a connection for every call
        for _ in range(CALLERS):
            crowd.connect(address)
        until(lambda: cramped.metric("vedette_connections_full") == 1)
        assert cramped.metric("vedette_connections") > 600
        assert verdicts(earlier.classify(frames())) == expected
        assert "limit of 1024 open files" in cramped.log
        with zmq.Context() as context, pytest.raises(TransportError, match="already in use"):
            Endpoint("router", True, address).open(context, {})
        crowd.close(0)
        with Client(address, timeout_s=PATIENCE_S) as later:
            assert verdicts(later.classify(frames())) == expected
        until(lambda: cramped.metric("vedette_connections") == 1)


def test_idle_http_connections_take_few_descriptors(cramped):
    host, port = cramped.http.split(":")
    before = cramped.metric("process_open_fds")
    with ExitStack() as stack:
        for _ in range(60):
            idle = stack.enter_context(socket.socket())
            idle.settimeout(0.02)
            idle.connect_ex((host, int(port)))
        assert len(list(Path(f"/proc/{cramped.process.pid}/fd").iterdir())) <= before + 35
    until(lambda: cramped.status_of("/healthz") == 200)
