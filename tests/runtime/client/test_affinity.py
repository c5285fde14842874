import json
import threading
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import zmq

from tests.runtime.service import PATIENCE_S, ipc
from vedette import Client, Frame

PICTURE = np.zeros((8, 8, 3), np.uint8)


@contextmanager
def answering(address, **keys):
    """A server that gives its own address as every label."""
    stopped = threading.Event()

    def answer():
        while not stopped.is_set():
            if socket.poll(10):
                sender, header, _ = socket.recv_multipart()
                reply = json.loads(header) | {"status": "accepted", "label": address, "objects": None} | keys
                socket.send_multipart([sender, json.dumps(reply).encode()])

    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.linger = 0
        socket.bind(address)
        thread = threading.Thread(target=answer)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()


def servers_by_stream(client):
    found = defaultdict(set)
    sent = [Frame(PICTURE, stream=stream, objects=[{"box": (0, 0, 8, 8), "track": 1}]) for stream in "abcd"] * 50
    for decision in client.classify(sent):
        found[decision.stream].add(decision.label)
    return list(found.values())


def test_a_stream_with_tracks_stays_on_one_server_until_that_goes(sockets_folder):
    first, second = ipc(sockets_folder, "first"), ipc(sockets_folder, "second")
    with Client([first, second], timeout_s=PATIENCE_S) as client, answering(first, decided_at=1):
        with answering(second, decided_at=1):
            while {each.label for each in client.classify([PICTURE] * 20)} != {first, second}:
                pass  # until both are connected; frames with no track are spread
            assert servers_by_stream(client) == [{first}, {second}] * 2
        assert servers_by_stream(client) == [{first}] * 4


def test_a_server_that_ignores_objects_is_not_believed(sockets_folder):
    with answering(address := ipc(sockets_folder, "older")), Client(address, timeout_s=PATIENCE_S) as client:
        plain, boxed = client.classify([PICTURE, Frame(PICTURE, objects=[{"box": (0, 0, 4, 4)}])])
    assert plain.status == "accepted" and boxed.status == "error" and "upgrade" in boxed.reason
