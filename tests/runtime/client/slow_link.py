"""A proxy on loopback that passes on slowly what a client sends."""

import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace


@contextmanager
def slow_link(ipc_address, bytes_per_s, is_tunnel=False):
    """Gives its `address`, and counts its `sent_bytes`. A tunnel takes everything at once, which hides its pace."""
    opened = []

    def start(receive, send):
        def pump():
            with suppress(OSError):
                while piece := receive():
                    send(piece)

        threading.Thread(target=pump, daemon=True).start()

    def join(near):
        far, backlog = socket.socket(socket.AF_UNIX), queue.Queue(0 if is_tunnel else 1)
        opened.extend([near, far])
        far.connect(ipc_address.removeprefix("ipc://"))

        def take(piece):
            link.sent_bytes += len(piece)
            backlog.put(piece)

        def pass_on(piece):
            time.sleep(len(piece) / bytes_per_s)
            far.sendall(piece)

        start(lambda: near.recv(65536), take)
        start(backlog.get, pass_on)
        start(lambda: far.recv(65536), near.sendall)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        link = SimpleNamespace(address=f"tcp://127.0.0.1:{listener.getsockname()[1]}", sent_bytes=0)
        start(lambda: listener.accept()[0], join)
        try:
            yield link
        finally:
            for each in (listener, *opened):
                with suppress(OSError), each:
                    each.shutdown(socket.SHUT_RDWR)
