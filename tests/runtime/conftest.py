import tempfile
from pathlib import Path

import pytest
import zmq

import vedette
from tests.runtime import service


@pytest.fixture(scope="session")
def expected(demo_bundle):
    """The verdicts on `service.frames()`, in process."""
    with vedette.load(demo_bundle) as cascade:
        verdicts = service.verdicts(cascade.classify(service.frames()))
    assert {status for status, _ in verdicts} == {"accepted", "rejected"}
    return verdicts


@pytest.fixture(scope="module")
def server(demo_bundle):
    """With default settings. A server remembers its streams, so files, which run in any order, do not share one."""
    with service.Server(demo_bundle) as running:
        yield running


@pytest.fixture(scope="module")
def sockets_folder():
    """Short, because an ipc path may be about 100 characters long."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def open_socket():
    context, opened = zmq.Context(), []

    def open_one(kind, address, bind=False, **options):
        socket = context.socket(kind)
        opened.append(socket)
        for name, value in {
            "rcvtimeo": 1000 * service.PATIENCE_S,
            "sndtimeo": 1000 * service.PATIENCE_S,
            **options,
        }.items():
            setattr(socket, name, value)
        (socket.bind if bind else socket.connect)(address)
        return socket

    yield open_one
    context.destroy(linger=0)
