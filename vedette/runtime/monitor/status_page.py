"""`--http`: the live page, /healthz, /readyz, /cameras and Prometheus's /metrics."""

import itertools
import socket
import socketserver
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, get_args
from urllib.parse import urlsplit

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from vedette.errors import InputError, TransportError
from vedette.runtime.monitor import live_page
from vedette.runtime.monitor.tally import Histogram, Tally
from vedette.runtime.monitor.view import CameraState, CameraView, ServerView
from vedette.runtime.transport import endpoints

_MOST_REQUESTS = 32  # at once. Each holds a thread, and a file descriptor that frames may need
_WAIT_FOR_A_PLACE_S = 0.5


@contextmanager
def serving(address: str, insecure: bool, show_frames: bool, server: ServerView, tally: Tally) -> Iterator[None]:
    host, port = endpoints.split_host_and_port(address)
    if not (insecure or endpoints.is_loopback(host)):
        raise InputError(f"--http {address} would be open to other machines, and keys do not cover it; pass --insecure")
    page = live_page.LivePage(server, tally, show_frames)
    try:
        listener = _Listener({"localhost": "127.0.0.1", "*": ""}.get(host, host), port, server, tally, page, insecure)
    except OSError as error:
        raise TransportError(f"cannot open --http {address}: {error}") from error
    with listener:
        threading.Thread(target=listener.serve_forever, name="http", daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown()


class _Listener(socketserver.ThreadingTCPServer):
    """Not http.server's own, which looks its host's name up in DNS."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(
        self, host: str, port: int, vedette: ServerView, tally: Tally, page: live_page.LivePage, insecure: bool
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.vedette = vedette
        self.page = page
        self.insecure = insecure
        self._places = threading.Semaphore(_MOST_REQUESTS)
        self.registry = CollectorRegistry()
        self.registry.register(_Metrics(vedette, tally))
        ProcessCollector(registry=self.registry)
        super().__init__((host, port), _Handler)

    def service_actions(self) -> None:
        """Called at least twice a second, whether or not anyone is asking."""
        self.page.live.sample_if_due()

    def verify_request(self, *request: Any) -> bool:
        return self._places.acquire(timeout=_WAIT_FOR_A_PLACE_S)

    def process_request_thread(self, *request: Any) -> None:
        try:
            super().process_request_thread(*request)
        finally:
            self._places.release()

    def handle_error(self, *request: Any) -> None:
        """A scraper that hangs up is not worth a traceback."""


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    timeout = 5

    def do_GET(self) -> None:
        path, vedette = self.path.partition("?")[0], self.server.vedette
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._reply(HTTPStatus.OK, encode(self.server.registry), content_type)
        elif path in ("/healthz", "/readyz"):
            is_blind = vedette.cameras and not any(each.is_delivering for each in vedette.cameras.values())
            passing = vedette.is_healthy if path == "/healthz" else vedette.is_ready and not is_blind
            status = HTTPStatus.OK if passing else HTTPStatus.SERVICE_UNAVAILABLE
            self._reply(status, f"{status.phrase}\n".encode())
        elif path == "/cameras":
            cameras = vedette.cameras
            passing = vedette.is_ready and all(each.is_delivering for each in cameras.values())
            status = HTTPStatus.OK if passing else HTTPStatus.SERVICE_UNAVAILABLE
            self._reply(status, msgspec.json.encode(cameras), "application/json")
        elif path not in ("/", "/live.json"):
            self._reply(HTTPStatus.NOT_FOUND, b"expected /, /healthz, /readyz, /cameras or /metrics\n")
        elif not (self.server.insecure or self._is_addressed_locally()):
            self._reply(HTTPStatus.FORBIDDEN, b"open the page as localhost, or pass --insecure to allow other names\n")
        elif path == "/":
            self._reply(HTTPStatus.OK, live_page.HTML, "text/html; charset=utf-8")
        else:
            self._reply(HTTPStatus.OK, self.server.page.json(), "application/json")

    def _is_addressed_locally(self) -> bool:
        """Any web site can point its own name at 127.0.0.1, and would then be allowed to read the frames."""
        return endpoints.is_loopback(urlsplit(f"//{self.headers.get('Host', '')}").hostname or "")

    def _reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", live_page.CONTENT_SECURITY_POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *message: Any) -> None:
        """Probes come every few seconds, for ever."""


class _Metrics(Collector):
    def __init__(self, server: ServerView, tally: Tally) -> None:
        self._server = server
        self._tally = tally

    def collect(self) -> Iterator[Metric]:
        tally = self._tally
        decisions = dict(tally.decisions)
        received = self._server.received
        yield _counter("received", "Frames read", [], {(): received})
        yield _counter("decisions", "Frames decided", ["status", "reason"], decisions)
        yield _counter("tracks", "Tracks that have settled or ended", ["status", "cause"], dict(tally.tracks))
        yield _gauge("in_flight", "Frames read and not yet decided", [], {(): received - sum(decisions.values())})
        yield _gauge("connections", "Open ZeroMQ connections", [], {(): self._server.connections})
        yield _gauge("connections_full", "1 while new connections must wait", [], {(): self._server.is_full})
        lost = dict(self._server.undeliverable)
        yield _counter("undeliverable", "Decisions whose reader had gone or was too far behind", ["socket"], lost)
        yield _counter("tier_seconds", "Time spent in each tier", ["tier"], tally.seconds_by_tier)
        yield _counter("reloads", "Reloads", ["result"], tally.reloads)
        yield _histogram("queued_seconds", "Time from reading a frame to scoring it", tally.queued_s)
        yield _histogram("batch_frames", "Frames scored together", tally.batch_frames)
        yield _histogram("members", "Members run for a frame that reached the ensemble", tally.members)
        yield _counter("settled_by_scout", "Frames that the scout decided alone", [], {(): tally.settled_by_scout})
        if saved := tally.rejected_files:
            yield _counter("rejected_files", "Rejected frames offered to --save-rejected", ["result"], saved)
        if (cascade := tally.cascade) and (drift := tally.drift):
            labels = cascade.bundle.id, cascade.options.backend, cascade.options.precision
            yield _gauge("bundle_info", "What is serving", ["bundle", "backend", "precision"], {labels: 1})
            yield _gauge("drift_shift", "Share of frames that have shifted since calibration", ["signal"], drift.shifts)
            yield _gauge("drift", "1 while the traffic is unlike the calibration frames", [], {(): drift.firing})
        if cameras := self._server.cameras:
            yield from _camera_metrics(cameras)


def _camera_metrics(cameras: Mapping[str, CameraView]) -> Iterator[Metric]:
    named = cameras.items()
    states = {(name, state): each.state == state for name, each in named for state in get_args(CameraState)}
    yield _gauge("camera_state", "1 for the state that the camera is in", ["camera", "state"], states)
    frames = {(name, status): count for name, each in named for status, count in each.frames.items()}
    yield _counter("camera_frames", "A camera's frames", ["camera", "status"], frames)
    shares = {name: each.rejected_share for name, each in named if each.rejected_share is not None}
    yield _gauge("camera_rejected_share", "Share of a camera's latest frames that were rejected", ["camera"], shares)


def _counter(name: str, meaning: str, labels: list[str], values: dict[Any, Any]) -> Metric:
    return _filled(CounterMetricFamily(f"vedette_{name}", meaning, labels=labels), values)


def _gauge(name: str, meaning: str, labels: list[str], values: dict[Any, Any]) -> Metric:
    return _filled(GaugeMetricFamily(f"vedette_{name}", meaning, labels=labels), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: dict[Any, Any]) -> Metric:
    for labels, value in values.items():
        family.add_metric([labels] if isinstance(labels, str) else labels, float(value))
    return family


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, itertools.accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"vedette_{name}", meaning, buckets=buckets, sum_value=histogram.total)
