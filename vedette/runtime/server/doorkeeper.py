"""A thread that decides who may connect and who may stay: by their keys, and by the room that there is.

ZeroMQ asks about a key once, at the handshake, and does not say on which connection. So each handshake is given a
ticket, which ZeroMQ shows with the connection's descriptor on every frame and subscription. A reader of a PUSH socket
sends neither. It is known by being the only one that is shaking hands from its host.
"""

import itertools
import logging
import threading
import time
from collections.abc import Mapping
from pathlib import Path

import zmq
from zmq.utils import z85

from vedette.runtime.server.port import Connection, Port
from vedette.runtime.server.room import Room
from vedette.runtime.transport import descriptors, keys, redial
from vedette.runtime.transport.endpoints import READABLE, Endpoint, Options
from vedette.runtime.wakeup import Wakeup

log = logging.getLogger(__name__)

_TICK_S = 0.25
_IPC_BACKLOG = 32  # callers beyond it try again later, which slows a rush
_RUSH_GAP_S, _MOST_RUSH_GAPS = 0.05, 20
_NAMELESS_S = 5.0  # longer than a handshake and the first subscription take
_REDIAL_S = 0.4  # ZeroMQ calls again within 0.2 s, and then shakes hands
_CURVE_BYTES = 33  # that encryption adds to each part, and ZeroMQ counts against its limit
_ADMIT, _REFUSE = b"200", b"400"
_HANG_UP = b""  # a malformed answer makes ZeroMQ close the connection, which its "temporary failure" does not


class Doorkeeper:
    def __init__(self, context: zmq.Context, key_folder: Path | None, io_threads: Mapping[Endpoint, int]) -> None:
        self._context = context
        self._io_threads = io_threads
        self._security = keys.server_options(key_folder)
        self._allowed = keys.AllowList(key_folder) if key_folder else None
        self._questions = context.socket(zmq.REP)
        self._questions.bind("inproc://zeromq.zap.01")
        self.room = Room()
        self.is_full = False
        self.ports: list[Port] = []
        self._serials = itertools.count()
        self._asker_may_have_left = False
        self._last_arrival_s = 0.0
        self._closed = False
        self._wakeup = Wakeup()
        self._thread = threading.Thread(target=self._keep, name="door", daemon=True)
        self._thread.start()

    @property
    def connections(self) -> int:
        return sum(len(port.connections) for port in self.ports)

    def open(self, endpoint: Endpoint, options: Options) -> Port:
        options = {**options, **self._security, zmq.AFFINITY: self._io_threads.get(endpoint, 0)}
        if self._allowed:
            options[zmq.ZAP_DOMAIN] = b"%d" % len(self.ports)
            options[zmq.ZAP_ENFORCE_DOMAIN] = 1  # or a socket that lingers after the door has closed admits any key
            options[zmq.MAXMSGSIZE] = int(options[zmq.MAXMSGSIZE]) + _CURVE_BYTES
        if endpoint.address.startswith("ipc://"):
            options[zmq.BACKLOG] = _IPC_BACKLOG
        port = Port(self._context, endpoint, options, self._allowed)
        self.ports.append(port)
        self._wakeup.ring()
        endpoint.attach(port.socket)
        return port

    def let_the_rush_pass(self) -> None:
        """After a restart, all peers call at once. Loading libraries meanwhile would keep the thread from running."""
        for _ in range(_MOST_RUSH_GAPS):
            time.sleep(_RUSH_GAP_S)
            if time.monotonic() - self._last_arrival_s > _RUSH_GAP_S:
                return

    def close(self, linger_ms: int) -> None:
        self._closed = True
        self._wakeup.ring()
        self._thread.join()
        self._wakeup.close()
        if self._allowed and not all(port.endpoint.binds for port in self.ports):
            # ZeroMQ aborts if a socket that has connected before asks about a key while it is closing. So let each
            # ask now: with nobody to answer, it asks no more.
            time.sleep(_REDIAL_S)
        for port in self.ports:
            port.close(linger_ms)
        self._questions.close(0)

    def _keep(self) -> None:
        tick_due_s = 0.0
        while not self._closed:
            watched = [self._questions, self._wakeup.fileno(), *(port.monitor for port in self.ports)]
            zmq.zmq_poll([(each, READABLE) for each in watched], int(1000 * _TICK_S))
            try:
                self._catch_up()
                self._wakeup.clear()
                if self._questions.poll(0):
                    self._answer_question()
                else:
                    self._asker_may_have_left = False
                if time.monotonic() > tick_due_s:
                    tick_due_s = time.monotonic() + _TICK_S
                    self._check_room()
                    self._cut_revoked()
            except Exception:  # without this thread, no key could be admitted or revoked
                log.exception("could not check the connections")
                time.sleep(_TICK_S)

    def _catch_up(self) -> None:
        """ZeroMQ reports a connection's end before closing it, so afterwards every listed descriptor is its own."""
        for port in self.ports:
            for event, descriptor in redial.events_with_values(port.monitor):
                port.redialler.note(event)
                if event == zmq.EVENT_LISTENING:
                    port.listener = descriptor
                    port.pause(self.is_full)
                elif event == zmq.EVENT_DISCONNECTED:
                    self._on_departure(port, port.connections.pop(descriptor, None))
                elif event != zmq.EVENT_CONNECT_RETRIED:
                    self._on_arrival(port, Connection(descriptor, next(self._serials)))

    def _on_arrival(self, port: Port, connection: Connection) -> None:
        if not port.endpoint.binds:
            port.connections.clear()
        port.connections[connection.descriptor] = connection
        self._last_arrival_s = connection.opened_s
        self._check_room()
        cannot_pause = self.is_full and not port.is_paused
        if port.endpoint.binds and (cannot_pause or self.room.is_among_the_last(connection.descriptor)):
            connection.cut()

    def _on_departure(self, port: Port, connection: Connection | None) -> None:
        if port.endpoint.kind == "push" and connection and connection.key is None:
            self._asker_may_have_left = True

    def _check_room(self) -> None:
        was_full, self.is_full = self.is_full, self.room.is_full(self.connections, self._wakeup.fileno())
        for port in self.ports:
            port.pause(self.is_full)
        if self.is_full and not was_full:
            log.warning(
                "too many connections for the limit of %d open files, so new ones must wait; "
                "raise it with `ulimit -n`, or LimitNOFILE in systemd",
                self.room.most_files,
            )

    # With keys.

    def _answer_question(self) -> None:
        version, request, domain, host, _, _, credential = self._questions.recv_multipart()
        key, status = z85.encode(credential).decode(), _REFUSE
        try:
            status = self._judge(self.ports[int(domain)], host.decode(), key)
        finally:
            ticket = f"{key}{next(self._serials)}".encode()
            self._questions.send_multipart([version, request, status, b"", ticket, b""])

    def _judge(self, port: Port, host: str, key: str) -> bytes:
        assert self._allowed
        if key not in self._allowed.read():
            log.warning("refused a peer whose key is not in %s: %s", self._allowed.folder, key)
            return _REFUSE
        self._catch_up()
        if port.endpoint.kind != "push":
            return _ADMIT
        nameless = [each for each in port.connections.values() if each.key is None]
        candidates = [each for each in nameless if descriptors.peer_host(each.descriptor) in (host, None)]
        if len(candidates) == 1 and not self._asker_may_have_left:
            candidates[0].key = key
            return _ADMIT
        for connection in filter(_has_long_been_nameless, candidates):
            connection.cut()
        return _HANG_UP  # it has been sent nothing, and calls again after a random pause

    def _cut_revoked(self) -> None:
        if not self._allowed:
            return
        self._allowed.read()
        for port in self.ports:
            sightings = port.take_sightings()
            self._catch_up()
            for ticket, descriptor in sightings:
                connection = port.connections.get(descriptor)
                if connection and connection.serial < int(ticket[keys.KEY_CHARACTERS :]):  # else it is a later one
                    connection.key = ticket[: keys.KEY_CHARACTERS]
            revoked = [each for each in port.connections.values() if not each.is_cut and self._is_revoked(port, each)]
            if port.endpoint.kind == "push":  # what is on its way to a reader when it is cut would reach nobody
                was_withholding, port.is_withholding = port.is_withholding, bool(revoked)
                revoked = revoked if was_withholding else []
            for connection in revoked:
                connection.cut()
                if connection.key:
                    log.warning("cut a peer of %s whose key was removed: %s", port.endpoint, connection.key)

    def _is_revoked(self, port: Port, connection: Connection) -> bool:
        assert self._allowed
        if connection.key:
            return connection.key not in self._allowed.keys
        # An input checks each frame's key. An output cannot, so there a peer that is still unknown must call again.
        is_older = connection.opened_s < self._allowed.last_removal_s
        return port.endpoint.kind == "pub" and is_older and _has_long_been_nameless(connection)


def _has_long_been_nameless(connection: Connection) -> bool:
    return time.monotonic() - connection.opened_s > _NAMELESS_S
