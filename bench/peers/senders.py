"""Lean clients for the peers' servers, with the interface that the open-loop load wants."""

import itertools
import json
import select
import socket
import time
from collections import deque
from typing import NamedTuple

import zmq

from vedette.images import Pixels


class Reply(NamedTuple):
    id: int
    label: int


class HttpSender:
    """One keep-alive connection for each request in flight."""

    def __init__(self, port: int, connections: int) -> None:
        self.idle = [socket.create_connection(("127.0.0.1", port)) for _ in range(connections)]
        for connection in self.idle:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.busy: dict[socket.socket, int] = {}
        self.waiting: deque[tuple[int, bytes]] = deque()
        self.numbers = itertools.count()

    def send(self, frame: Pixels) -> int:
        head = b"POST /inference HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % frame.nbytes
        self.waiting.append((number := next(self.numbers), head + frame.tobytes()))
        self._flush()
        return number

    def receive(self, timeout_s: float) -> list[Reply]:
        replies = []
        for connection in select.select(self.busy, [], [], timeout_s)[0]:
            replies.append(Reply(self.busy.pop(connection), int(connection.recv(4096).partition(b"\r\n\r\n")[2])))
            self.idle.append(connection)
        self._flush()
        return replies

    def _flush(self) -> None:
        while self.waiting and self.idle:
            connection = self.idle.pop()
            self.busy[connection], request = self.waiting.popleft()
            connection.sendall(request)

    def close(self) -> None:
        for connection in (*self.idle, *self.busy):
            connection.close()


class ImageZmqSender:
    """imagezmq's message, pipelined, to whichever hub has the least in flight: as many cameras would load them."""

    def __init__(self, ports: list[int]) -> None:
        self.context = zmq.Context()
        self.in_flight: dict[zmq.Socket, deque[int]] = {}
        for port in ports:
            hub = self.context.socket(zmq.DEALER)
            hub.sndhwm = hub.rcvhwm = 0
            hub.connect(f"tcp://127.0.0.1:{port}")
            self.in_flight[hub] = deque()
        self.numbers = itertools.count()

    def send(self, frame: Pixels) -> int:
        hub = min(self.in_flight, key=lambda each: len(self.in_flight[each]))
        hub.send_multipart([b"", json.dumps({"msg": "", "dtype": "uint8", "shape": frame.shape}).encode(), frame])
        self.in_flight[hub].append(number := next(self.numbers))
        return number

    def receive(self, timeout_s: float) -> list[Reply]:
        ready = zmq.zmq_poll([(hub, zmq.POLLIN) for hub in self.in_flight], int(1000 * timeout_s))
        if not ready and timeout_s < 0.001:
            time.sleep(min(timeout_s, 0.0001))
        return [Reply(self.in_flight[hub].popleft(), int(hub.recv_multipart()[1])) for hub, _ in ready]

    def close(self) -> None:
        self.context.destroy(linger=0)
