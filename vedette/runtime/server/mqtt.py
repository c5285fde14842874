"""Decisions and events to an MQTT broker. Each is kept until the broker has acknowledged it, or the backlog is full."""

import logging
import secrets
import ssl
import sys
import threading
from collections import deque
from typing import Any, NamedTuple, get_args

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from vedette.errors import InputError
from vedette.runtime.decision import Status
from vedette.runtime.server.broker import Broker
from vedette.runtime.server.outputs import BACKLOG_BYTES, BOOKKEEPING_BYTES, Outlet, Prefix

log = logging.getLogger(__name__)

_MOST_UNACKNOWLEDGED = 100
_KEEPALIVE_S = 10  # the broker publishes the last will after one and a half times this
_LONGEST_RETRY_S = 4
_LEAVING_S = 1.0
_DECISION_TOPICS = tuple(f"{status}/".encode() for status in get_args(Status))
_ONLINE_TOPIC = b"status"


class _Message(NamedTuple):
    topic: bytes  # after the prefix
    payload: bytes

    @property
    def size_bytes(self) -> int:
        return 0 if self.topic == _ONLINE_TOPIC else len(self.topic) + len(self.payload) + BOOKKEEPING_BYTES


class MqttOutlet(Outlet):
    """The serving loop only queues. One thread feeds paho, which holds a lock of its own while it calls back."""

    endpoint: Broker

    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._events: deque[_Message] = deque()  # they go first, and are the last to be given up
        self._decisions: deque[_Message] = deque()
        self._unacknowledged: deque[_Message] = deque()  # paho sends these again after a new connection
        self._changed = threading.Condition()
        self._is_connected = self._owes_online = self._is_closed = False
        self._trouble: str | None = None

        self._client = client = Client(CallbackAPIVersion.VERSION2, f"vedette{secrets.token_hex(8)}")
        if broker.uses_tls:
            client.tls_set_context(_tls_context(broker))
        client.username_pw_set(broker.user, broker.password)
        client.will_set(self._topic(_ONLINE_TOPIC), b"offline", qos=1, retain=True)
        client.max_inflight_messages_set(_MOST_UNACKNOWLEDGED + 1)
        client.reconnect_delay_set(1, _LONGEST_RETRY_S)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_connect_fail, client.on_publish = self._on_connect_fail, self._on_acknowledged
        client.connect_async(broker.host, broker.port, _KEEPALIVE_S)
        client.loop_start()
        self._feeder = threading.Thread(target=self._feed, name="mqtt", daemon=True)
        self._feeder.start()

    def send(self, prefix: Prefix, decision: bytes) -> None:
        message = _Message(prefix[0].removesuffix(b"/"), decision)
        with self._changed:
            (self._decisions if message.topic.startswith(_DECISION_TOPICS) else self._events).append(message)
            self.held_bytes += message.size_bytes
            while self.held_bytes > BACKLOG_BYTES and (backlog := self._decisions or self._events):
                self.held_bytes -= backlog.popleft().size_bytes
                self._lose(1)
            if self._has_work():
                self._changed.notify()

    def abandon(self) -> None:
        with self._changed:
            queues = self._events, self._decisions, self._unacknowledged
            if lost := sum(message.topic != _ONLINE_TOPIC for queue in queues for message in queue):
                self._lose(lost)
            for queue in queues:
                queue.clear()
            self.held_bytes = 0

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._feeder.join()
        farewell = self._client.publish(self._topic(_ONLINE_TOPIC), b"offline", qos=1, retain=True)
        if not farewell.rc:
            farewell.wait_for_publish(_LEAVING_S)
            if farewell.is_published():  # or the last will says it
                self._client.disconnect()
                self._client.loop_stop()

    def _topic(self, rest: bytes) -> str:
        return f"{self.endpoint.prefix}/{rest.decode()}"

    def _has_work(self) -> bool:
        has_room = self._is_connected and len(self._unacknowledged) < _MOST_UNACKNOWLEDGED
        return has_room and bool(self._owes_online or self._events or self._decisions)

    def _feed(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or self._has_work())
                if self._is_closed:
                    return
                is_online, self._owes_online = self._owes_online, False
                message = (
                    _Message(_ONLINE_TOPIC, b"online") if is_online else (self._events or self._decisions).popleft()
                )
                self._unacknowledged.append(message)
            self._client.publish(self._topic(message.topic), message.payload, qos=1, retain=is_online)

    # paho's thread.

    def _on_acknowledged(self, *_: Any) -> None:
        with self._changed:
            if self._unacknowledged:  # a broker acknowledges in order
                self.held_bytes -= self._unacknowledged.popleft().size_bytes
                self._changed.notify()

    def _on_connect(self, client: Client, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            return self._report(f"it refused the connection: {reason}")
        log.info("connected to %s", self.endpoint)
        with self._changed:
            self._is_connected = self._owes_online = True
            self._trouble = None
            return self._changed.notify()

    def _on_disconnect(self, *_: Any) -> None:
        was_connected, self._is_connected = self._is_connected, False
        if not (self._trouble or self._is_closed):
            self._report("the connection was lost" if was_connected else "it hung up; check whether it expects TLS")

    def _on_connect_fail(self, *_: Any) -> None:
        self._report(str(sys.exc_info()[1]))  # paho calls this while it handles the error

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("cannot publish to %s (%s); keeping its messages, and trying again", self.endpoint, trouble)
        self._trouble = trouble


def _tls_context(broker: Broker) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=broker.ca)
        if broker.cert:
            context.load_cert_chain(broker.cert, broker.key, password="")  # or OpenSSL would ask at the terminal
    except OSError as error:
        raise InputError(f"cannot read the ca, cert or key of {broker}: {error}; expected unencrypted PEM") from None
    return context
