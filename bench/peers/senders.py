"""Lean clients for the peers' servers. Each keeps the server busy, and gives the frames' labels."""

import json
import selectors
import socket
from collections import deque

import zmq

from vedette.images import Pixels

_PATIENCE_S = 600  # a first start builds engines
_IN_FLIGHT_PER_HUB = 8


class HttpSender:
    """One keep-alive connection for each request in flight."""

    def __init__(self, port: int, connections: int) -> None:
        self.connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(connections)]
        self.selector = selectors.DefaultSelector()
        for connection in self.connections:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.selector.register(connection, selectors.EVENT_READ)

    def __call__(self, frames: Pixels) -> list[int]:
        head = b"POST /inference HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % frames[0].nbytes
        labels, rows, idle, busy = [-1] * len(frames), deque(range(len(frames))), list(self.connections), {}
        while rows or busy:
            while rows and idle:
                busy[connection := idle.pop()] = row = rows.popleft()
                connection.sendall(head + frames[row].tobytes())
            if not (ready := self.selector.select(_PATIENCE_S)):
                raise TimeoutError("mosec does not answer")
            for key, _ in ready:
                labels[busy.pop(key.fileobj)] = int(key.fileobj.recv(4096).partition(b"\r\n\r\n")[2])
                idle.append(key.fileobj)
        return labels

    def close(self) -> None:
        self.selector.close()
        for connection in self.connections:
            connection.close()


class ImageZmqSender:
    """imagezmq's message, pipelined, as many cameras would load its hubs."""

    def __init__(self, ports: list[int]) -> None:
        self.context = zmq.Context()
        self.hubs = [self.context.socket(zmq.DEALER) for _ in ports]
        for hub, port in zip(self.hubs, ports, strict=True):
            hub.connect(f"tcp://127.0.0.1:{port}")

    def __call__(self, frames: Pixels) -> list[int]:
        header = json.dumps({"msg": "", "dtype": "uint8", "shape": frames.shape[1:]}).encode()
        labels, rows, busy = [-1] * len(frames), deque(range(len(frames))), {hub: deque() for hub in self.hubs}
        while rows or any(busy.values()):
            for hub, sent in busy.items():
                while rows and len(sent) < _IN_FLIGHT_PER_HUB:
                    sent.append(rows.popleft())
                    hub.send_multipart([b"", header, frames[sent[-1]]])
            if not (ready := zmq.zmq_poll([(hub, zmq.POLLIN) for hub in busy], 1000 * _PATIENCE_S)):
                raise TimeoutError("imagezmq does not answer")
            for hub, _ in ready:
                labels[busy[hub].popleft()] = int(hub.recv_multipart()[1])
        return labels

    def close(self) -> None:
        self.context.destroy(linger=0)
