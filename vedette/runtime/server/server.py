"""The life of a server: start, reload, supervision and shutdown. The frames themselves flow through `loop.py`.

Each cascade is loaded, used and closed on a thread of its own. A reload loads the next one on a new thread while the
old one keeps serving, and then the loop changes hands between two batches.
"""

import gc
import logging
import math
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from vedette.errors import EngineError, InputError
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.monitor import saver
from vedette.runtime.monitor.tally import Tally
from vedette.runtime.monitor.view import CameraView
from vedette.runtime.server import inputs, outputs, systemd
from vedette.runtime.server.broker import Broker
from vedette.runtime.server.doorkeeper import Doorkeeper
from vedette.runtime.server.lifecycle import AFTER_LOAD, AFTER_SIGHUP, State
from vedette.runtime.server.loop import FAREWELL_S, Loop, Result
from vedette.runtime.server.scorer import Scorer
from vedette.runtime.sources import site
from vedette.runtime.sources.site import Cameras
from vedette.runtime.tracks.table import DEFAULT_TIMEOUT_S, Tracks
from vedette.runtime.transport import endpoints
from vedette.runtime.transport.endpoints import Endpoint

if TYPE_CHECKING:
    from vedette.runtime.server.cameras import Site

log = logging.getLogger(__name__)

UNHEALTHY_AFTER_S = 10.0
HUNG_AFTER_S = 60.0
_TICK_S = 0.5
_GIL_TURN_S = 0.0002  # the scoring thread needs the GIL between engines, and must not wait long behind the sockets


@dataclass(frozen=True)
class Settings:
    inputs: Sequence[str] = (endpoints.DEFAULT_INPUT,)
    outputs: Sequence[str] = (endpoints.DEFAULT_OUTPUT,)
    events: Sequence[str] = ()  # the outputs for events; one may be among `outputs` too
    http: str | None = None
    site: Path | None = None
    deadline_ms: float | None = None
    max_age_ms: float | None = None
    keys: Path | None = None
    insecure: bool = False
    show_frames: bool = False
    save_rejected: Path | None = None
    quota_mb: float | None = None
    track_timeout_s: float = DEFAULT_TIMEOUT_S


class Server:
    def __init__(self, load: Callable[[], Cascade], settings: Settings) -> None:
        self._load = load
        self._settings = settings
        self._inputs = [Endpoint.parse(url, inputs.KINDS, binds_by_default=True) for url in settings.inputs]
        self._for_decisions, self._for_events = (
            list(map(outputs.parse, urls)) for urls in (settings.outputs, settings.events)
        )
        self._for_events += [each for each in self._for_decisions if isinstance(each, Broker)]
        self._outputs = self._for_decisions + [each for each in self._for_events if each not in self._for_decisions]
        self._sockets = [each for each in (*self._inputs, *self._outputs) if isinstance(each, Endpoint)]
        if not (settings.keys or settings.insecure):
            for endpoint in self._sockets:
                endpoint.refuse_if_exposed()
        if settings.deadline_ms is not None and not 0 < settings.deadline_ms < float("inf"):
            raise InputError(f"got a deadline of {settings.deadline_ms:g} ms; expected a number above 0")
        if settings.max_age_ms is not None and not settings.max_age_ms > 0:
            raise InputError(f"got a maximum age of {settings.max_age_ms:g} ms; expected a number above 0")
        if settings.show_frames and not settings.http:
            raise InputError("--show-frames adds to the live page; add --http 127.0.0.1:9100")
        if settings.quota_mb is not None and not settings.save_rejected:
            raise InputError("--quota-mb limits the saved frames; add --save-rejected DIR")
        self._deadline_s = settings.deadline_ms and settings.deadline_ms / 1000

        self._tracks = Tracks(settings.track_timeout_s)
        self.tally = Tally()
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()  # for the main thread to make
        self._threads: list[threading.Thread] = []
        self._baton = threading.Lock()  # held by the thread that runs the loop
        self._newest: Scorer | None = None
        self._site: Site | None = None
        self._state = State.STARTING  # only the main thread changes it

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT, and reload on SIGHUP. Call it from the main thread."""
        sys.setswitchinterval(_GIL_TURN_S)
        with ExitStack() as stack:
            handlers = {signal.SIGTERM: self._stop, signal.SIGINT: self._stop, signal.SIGHUP: self._reload}
            for number in handlers:
                previous = signal.signal(number, lambda number, _: self._calls.put(handlers[signal.Signals(number)]))
                stack.callback(signal.signal, number, previous)
            self._open(stack)
            self._begin_loading()
            self._supervise(stack)

    @property
    def is_ready(self) -> bool:
        return not (self._state.is_starting or self._state.is_ending) and self.is_healthy

    @property
    def is_healthy(self) -> bool:
        return self._stalled_s < UNHEALTHY_AFTER_S

    @property
    def received(self) -> int:
        return self.loop.intake.received

    @property
    def undeliverable(self) -> dict[str, int]:
        return {str(outlet.endpoint): outlet.undeliverable for outlet in self.loop.outlets}

    @property
    def connections(self) -> int:
        return self._door.connections

    @property
    def is_full(self) -> bool:
        return self._door.is_full

    @property
    def cameras(self) -> dict[str, CameraView]:
        return self._site.views if self._site else {}

    def between_batches(self, errand: Callable[[Cascade], Result]) -> Future[Result]:
        return self.loop.between_batches(errand)

    @property
    def is_busy(self) -> bool:
        """Whether a thread is still inside a load or a hung engine, neither of which can be interrupted."""
        return any(thread.is_alive() for thread in self._threads)

    @property
    def _stalled_s(self) -> float:
        return 0.0 if self._state.is_starting else time.monotonic() - self.loop.last_turn_s

    def _open(self, stack: ExitStack) -> None:
        context, threads = endpoints.open_context(self._sockets)
        stack.callback(context.destroy, linger=0)
        self._door = door = Doorkeeper(context, self._settings.keys, threads)
        stack.callback(door.close, int(FAREWELL_S * 1000))
        max_age_s = (self._settings.max_age_ms or math.inf) / 1000
        sources = [inputs.Input(door, endpoint, self._deadline_s, max_age_s) for endpoint in self._inputs]
        sinks = [stack.enter_context(closing(outputs.open_output(door, each))) for each in self._outputs]
        for_events = [sink for sink in sinks if sink.endpoint in self._for_events]
        door.let_the_rush_pass()
        self.loop = Loop(sources, sinks[: len(self._for_decisions)], for_events, door.ports, self.tally, self._tracks)
        stack.callback(self.loop.close)
        settings = self._settings
        self.loop.drops_stale = bool(settings.site or settings.max_age_ms)
        if settings.site:
            from vedette.runtime.server import cameras  # FFmpeg is slow to import

            self._site = stack.enter_context(closing(cameras.Site(self.loop)))
        if settings.save_rejected:
            rejects = stack.enter_context(
                saver.saving(settings.save_rejected, settings.quota_mb, self._tracks.timeout_s)
            )
            self.loop.intake.saves_rejects = True
            self.tally.observers.append(rejects.observe)
            self.tally.rejected_files = rejects.counts
        if settings.http:
            from vedette.runtime.monitor import status_page  # slow to import

            page = status_page.serving(settings.http, settings.insecure, settings.show_frames, self, self.tally)
            stack.enter_context(page)

    def _supervise(self, opened: ExitStack) -> None:
        watchdog_s = systemd.watchdog_s()
        while self._state is not State.STOPPED:
            with suppress(queue.Empty):
                self._calls.get(timeout=min(_TICK_S, watchdog_s / 4) if watchdog_s else _TICK_S)()
            if self._stalled_s > HUNG_AFTER_S:
                opened.pop_all()  # the hung thread may be using them, and closing would wait for it
                raise EngineError(f"the engine has not answered for {HUNG_AFTER_S:.0f} s")
            if self._site and self.tally.cascade and not self._state.is_ending:
                self._site.supervise(self.tally.cascade.bundle.calibration.keep)
            if self._state.is_loading:
                systemd.notify("EXTEND_TIMEOUT_USEC=30000000")  # building a new bundle's engines can take minutes
            if watchdog_s and self._stalled_s < max(watchdog_s / 2, 2 * _TICK_S):
                systemd.notify("WATCHDOG=1")

    # The calls that the main thread makes.

    def _stop(self) -> None:
        if self._state.is_ending:
            return
        systemd.notify("STOPPING=1")
        cannot_begin = self._state.is_starting and self._baton.acquire(blocking=False)
        self._state = State.STOPPED if cannot_begin else State.STOPPING
        if self._site:
            self._site.close()
        self.loop.interrupt()

    def _reload(self) -> None:
        self._move(AFTER_SIGHUP)

    def _move(self, transitions: dict[State, State]) -> None:
        before, self._state = self._state, transitions.get(self._state, self._state)
        if self._state is State.RELOADING and before is not State.RELOADING:
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            self._begin_loading()

    def _begin_loading(self) -> None:
        thread = threading.Thread(target=self._load_and_serve, name="cascade", daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def _on_serving(self, cascade: Cascade, cameras: Cameras) -> None:
        if self._site and not self._state.is_ending:
            self._site.apply(cameras)
        described = f"bundle {cascade.bundle.id} with {cascade.options}"
        log.info("serving %s on %s", described, ", ".join(map(str, (*self._inputs, *self._outputs))))
        self.tally.reloads["ok"] += not self._state.is_starting
        self.tally.failed_reload = None
        self._end_loading(f"serving {described}")

    def _on_load_failed(self, error: Exception) -> None:
        if self._state.is_starting:
            raise error
        log.error("the reload failed, and nothing has changed: %s", error)
        self.tally.reloads["failed"] += 1
        self.tally.failed_reload = str(error), time.monotonic()
        self._end_loading("serving the old bundle, as the reload failed")

    def _end_loading(self, status: str) -> None:
        stale = self._state in (State.STARTING_STALE, State.RELOADING_STALE)
        if not stale:  # first, so that whoever hears READY finds the server ready
            self._move(AFTER_LOAD)
        systemd.notify("READY=1", f"STATUS={status}")
        if stale:
            self._move(AFTER_LOAD)

    def _on_finished(self, thread: threading.Thread, fault: Exception | None) -> None:
        thread.join(FAREWELL_S)
        self._state = State.STOPPED
        counts = ", ".join(f"{count} {status}" for status, count in self.tally.by_status().items())
        undeliverable = sum(self.undeliverable.values())
        log.info("stopped after %d frames: %s; %d undeliverable", self.received, counts, undeliverable)
        if fault:
            raise fault

    # A cascade's thread.

    def _load_and_serve(self) -> None:
        with ExitStack() as stack:
            try:
                cameras = site.read(self._settings.site) if self._settings.site else {}
                scorer = Scorer(stack.enter_context(self._load()), self.loop.deadline_s)
            except Exception as error:
                self._calls.put(partial(self._on_load_failed, error))
                return
            if self._newest is None:
                gc.freeze()  # or a full collection walks every library's objects, and stalls the stream for 80 ms
            self._newest = scorer
            self.loop.interrupt()
            self._baton.acquire()
            if self._serve(scorer, cameras):
                self._baton.release()

    def _serve(self, scorer: Scorer, cameras: Cameras) -> bool:
        """True if a newer cascade is to take over. Otherwise the baton is kept, so that none can."""
        fault: Exception | None = None
        try:
            self.tally.follow(scorer.cascade)
            self.loop.last_turn_s = time.monotonic()
            self._calls.put(partial(self._on_serving, scorer.cascade, cameras))
            self.loop.serve(scorer, until=lambda: self._state.is_ending or self._newest is not scorer)
            if not (self._state.is_ending or scorer.fatal_fault):
                if self._newest and self._newest.frame_format != scorer.frame_format:
                    self.loop.empty_queue()  # its frames are already resized for this bundle
                return True
            self._calls.put(self._stop)
            if scorer.fatal_fault:
                self.loop.empty_queue()  # what is unread is better resent to a server that works
            self.loop.finish()
        except Exception as error:
            fault = error
        self._calls.put(partial(self._on_finished, threading.current_thread(), fault or scorer.fatal_fault))
        return False
