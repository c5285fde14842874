"""A client's connection to one server, which remembers what that server has yet to answer."""

import logging
import math
import time
from collections.abc import Iterable

import msgspec
import zmq

from vedette.errors import TransportError
from vedette.images import FrameFormat
from vedette.runtime import decision as decisions
from vedette.runtime.client import connections
from vedette.runtime.client.shrinker import LARGE_BYTES, Shrinker
from vedette.runtime.decision import Decision
from vedette.runtime.transport import fitting, redial
from vedette.runtime.transport.endpoints import NOW, NOW_AND_MORE, Endpoint, Options, receive_part, send_part
from vedette.runtime.transport.wire import Message

log = logging.getLogger(__name__)

# Nothing is queued for a server that is not connected, and the client's window is the only limit on what is.
_OPTIONS: Options = {zmq.IMMEDIATE: 1, zmq.SNDHWM: 0, zmq.RCVHWM: 0}
_SUSPECT_S = 30.0
_FIRST_SILENCE_S, _LONGEST_SILENCE_S = 5.0, 60.0
_PATIENCE_WHEN_ALONE = 12  # a slow or starting server would only score the frames twice
_UPLOAD_LOOK_S = 0.05

RECONNECT_PAUSE_S = 0.1
"""After a cut: time for the server's last answers to be read, and a rest for a server that refuses our key."""


class Link:
    def __init__(
        self, context: zmq.Context, endpoint: Endpoint, options: Options, shrinker: Shrinker, timeout_s: float
    ) -> None:
        self.endpoint = endpoint
        self.unanswered: set[int] = set()
        self._waiting_since_s = 0.0
        self._reopen_due_s = math.inf
        self._suspect_until_s = 0.0
        # Both leave another server time to answer within the timeout.
        self._silence_s = self._first_silence_s = min(_FIRST_SILENCE_S, timeout_s / 3)
        self._longest_silence_s = min(_LONGEST_SILENCE_S, timeout_s * 2 / 3)
        self._context = context
        self._options = {**_OPTIONS, **options}
        self._shrinker = shrinker
        self._start_afresh()
        self._open()

    def _start_afresh(self) -> None:
        """The next server at this address may have another bundle, or be of another release."""
        self._format: FrameFormat | None = None
        self._has_asked = self.is_paused = False
        self._returned: set[int] = set()
        self.lent: set[int] = set()  # unanswered frames that ZeroMQ reads from the caller's own memory
        self.streams: dict[bytes, None] = {}  # whose tracks it holds: see affinity.py

    @property
    def is_cut(self) -> bool:
        return self._reopen_due_s < math.inf

    @property
    def is_connected(self) -> bool:
        return bool(self._connections.descriptors)

    @property
    def shrinks(self) -> bool:
        return self._shrinker.is_on and self._format is not None

    @property
    def is_suspect(self) -> bool:
        """A hung server still takes connections, so one that lately fell silent is tried last."""
        return time.monotonic() < self._suspect_until_s

    def burden(self) -> tuple[bool, int]:
        """Lower is better."""
        return self.is_suspect, len(self.unanswered)

    def send(self, number: int, message: Message, upcoming: Iterable[int]) -> bool:
        """False if the server is not connected, or has first to say what format it takes."""
        if self.is_cut or self.is_paused:
            return False
        if len(message[1]) > LARGE_BYTES:
            if not self._has_asked:
                self._has_asked = self.is_paused = self._transmit(fitting.QUESTION_ID, fitting.QUESTION)
                return False
            message = self._shrinker.shrink(number, self._format, upcoming)
        return self._transmit(number, message)

    def _transmit(self, number: int, message: Message) -> bool:
        header, payload = message
        is_borrowed = not isinstance(payload, bytes)
        copies = len(payload) <= LARGE_BYTES or (is_borrowed and self.endpoint.binds)  # which `reopen` cannot recall
        try:
            send_part(self.socket, header, NOW_AND_MORE)
            send_part(self.socket, payload, NOW, copies)  # type: ignore[call-overload]
        except zmq.Again:
            return False
        if is_borrowed and not copies:
            self.lent.add(number)
        if not self.unanswered:
            self._waiting_since_s = time.monotonic()
        self.unanswered.add(number)
        return True

    def read(self) -> list[Decision]:
        arrived: list[Decision] = []
        has_read = False
        try:
            while self.unanswered or not has_read:  # asking once more only to be refused would cost an exception
                reply, has_read = receive_part(self.socket, NOW), True
                try:
                    decision = decisions.decode(reply)
                except msgspec.ValidationError:
                    self._heed(fitting.decode_notice(reply))
                    continue
                self.unanswered.discard(decision.id)
                self.lent.discard(decision.id)
                if decision.id != fitting.QUESTION_ID:
                    arrived.append(decision)
        except zmq.Again:
            pass
        except (msgspec.DecodeError, TypeError) as error:
            raise TransportError(f"{self.endpoint} sent something other than a decision: {error}") from error
        if has_read:
            now_s = time.monotonic()
            if self._silence_s > self._first_silence_s and arrived:
                self._silence_s = max(self._first_silence_s, min(self._silence_s, 2 * (now_s - self._waiting_since_s)))
            self._waiting_since_s = now_s
        return arrived

    def _heed(self, notice: fitting.Notice) -> None:
        """Nothing more is sent until all is answered or handed back, so that frames are decided in their order."""
        self._format, self.is_paused = notice.frame_format, True
        self._shrinker.note_return(notice.id)
        if notice.id in self.unanswered:
            self.unanswered.remove(notice.id)
            self._returned.add(notice.id)

    def note_events(self) -> None:
        for event, descriptor in redial.events_with_values(self.monitor):
            self._connections.note(event, descriptor)
            if event == zmq.EVENT_DISCONNECTED and not self.is_cut:
                self._reopen_due_s = time.monotonic() + RECONNECT_PAUSE_S

    def note_upload(self, now_s: float) -> float:
        """The seconds of waiting that turn out to have been our own upload, and so no silence."""
        waited_s = now_s - self._waiting_since_s
        if not (self.unanswered and waited_s > _UPLOAD_LOOK_S and self._connections.upload_has_advanced()):
            return 0.0
        self._waiting_since_s = now_s
        return waited_s

    def take_back(self, now_s: float, links: Iterable["Link"]) -> set[int]:
        """The frames to send again: those handed back, or all if the server has gone or fallen silent."""
        silent_s, limit_s = now_s - self._waiting_since_s if self.unanswered else 0, self._silence_s
        if silent_s > limit_s and not any(link.is_connected for link in links if link is not self):
            limit_s *= _PATIENCE_WHEN_ALONE
        if silent_s > limit_s:
            log.warning("no answer from %s in %.3g s; sending its frames again", self.endpoint.address, limit_s)
            self._suspect_until_s = now_s + _SUSPECT_S
            self._silence_s = min(2 * self._silence_s, self._longest_silence_s)  # a tunnel may hide a slow upload
        elif now_s < self._reopen_due_s:
            if self.unanswered or not self.is_paused:
                return set()
            returned, self._returned, self.is_paused = self._returned, set(), False
            return returned
        return self.reopen()

    def reopen(self) -> set[int]:
        """Discards whatever has yet to leave, and gives the frames to send again."""
        self._reopen_due_s = math.inf
        if not self.endpoint.binds:  # a bound address is not free again at once
            self._close()
            self._open()
        lost, self.unanswered = self.unanswered | self._returned, set()
        self._start_afresh()
        return lost

    def _close(self) -> None:
        self.socket.disable_monitor()
        self.monitor.close(0)
        self.socket.close()

    def _open(self) -> None:
        self.socket = self.endpoint.create(self._context, self._options)
        self.monitor = redial.watch(self.socket, connections.EVENTS)
        self._connections = connections.Connections()
        self.endpoint.attach(self.socket)
