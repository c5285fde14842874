"""The commands that move frames and decisions: serve, send, watch, classify and keys."""

import itertools
import logging
import math
import os
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from vedette.cli.options import BackendName, BundlePath, EarlyExit, MaxBatch, PrecisionName
from vedette.errors import InputError

log = logging.getLogger(__name__)

_STATUSES = ("accepted", "rejected", "dropped", "error")
_LIVE_WINDOW = 3  # behind a slow server, a camera should skip frames and not queue them
_SOURCE_HELP = "An image, a folder, an .npz, a video, a camera (0, /dev/video0) or an RTSP URL."

Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help=_SOURCE_HELP)]
Keys = Annotated[Path | None, typer.Option(metavar="DIR", help="This machine's folder from `vedette keys`.")]
Insecure = Annotated[bool, typer.Option("--insecure", help="Allow a bind beyond loopback without keys.")]


def serve(
    bundle: BundlePath,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--in", metavar="URL", help="A router, pull or sub socket.", show_default="router+bind:tcp://127.0.0.1:5555"
        ),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "--out", metavar="URL", help="A pub or push socket.", show_default="pub+bind:tcp://127.0.0.1:5556"
        ),
    ] = None,
    http: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve a live page, /healthz, /readyz and /metrics.")
    ] = None,
    show_frames: Annotated[
        bool, typer.Option("--show-frames", help="Show the latest frames to anyone who can open the live page.")
    ] = False,
    save_rejected: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep rejected frames, for --confusers and --unknown.")
    ] = None,
    quota_mb: Annotated[
        float | None, typer.Option(help="Past this, the oldest saved frames are deleted.", show_default="100")
    ] = None,
    deadline_ms: Annotated[
        float | None, typer.Option(help="Drop frames that cannot be answered this soon, instead of pushing back.")
    ] = None,
    keys: Keys = None,
    insecure: Insecure = False,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")] = False,
    backend: BackendName = None,
    precision: PrecisionName = None,
    early_exit: EarlyExit = True,
    max_batch: MaxBatch = None,
) -> None:
    """Classify frames from ZeroMQ until stopped. SIGHUP reloads the bundle."""
    from vedette.engines import build
    from vedette.runtime.server import logs
    from vedette.runtime.server.server import Server, Settings

    logs.configure(log_json)
    settings = Settings(
        inputs=inputs or Settings.inputs,
        outputs=outputs or Settings.outputs,
        http=http,
        deadline_ms=deadline_ms,
        keys=keys,
        insecure=insecure,
        show_frames=show_frames,
        save_rejected=save_rejected,
        quota_mb=quota_mb,
    )
    server = Server(
        lambda: build.load(bundle, backend=backend, precision=precision, max_batch=max_batch, early_exit=early_exit),
        settings,
    )
    try:
        server.run()
    except Exception as error:
        if not (server.is_busy or log_json):
            raise
        log.error("%s", error)
        os._exit(1)
    if server.is_busy:
        os._exit(0)  # an orderly exit would unload libraries under a thread that is still inside them


def send(
    sources: Sources,
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            help="A server; several share the load. One push or pub URL sends without replies.",
            show_default="tcp://127.0.0.1:5555",
        ),
    ] = None,
    fps: Annotated[float | None, typer.Option(help="Send at most this many frames a second.")] = None,
    stream: Annotated[str | None, typer.Option(help="The stream's name.", show_default="SOURCE")] = None,
    timeout_s: Annotated[
        float | None,
        typer.Option(help="Give up after this long without a server.", show_default="15; never for a camera"),
    ] = None,
    keys: Keys = None,
    insecure: Insecure = False,
) -> None:
    """Send frames to a server, and print one decision a line, as JSON, in input order."""
    from vedette.runtime import decision
    from vedette.runtime.client import one_way
    from vedette.runtime.client.client import DEFAULT_TIMEOUT_S, DEFAULT_WINDOW, Client
    from vedette.runtime.sources import sources as readers
    from vedette.runtime.transport.endpoints import DEFAULT_SERVER, Endpoint

    urls = to or [DEFAULT_SERVER]
    targets = [Endpoint.parse(url, ("dealer", *one_way.FEED_KINDS), binds_by_default=False) for url in urls]
    frames = readers.read(sources, stream)
    frames = frames if fps is None else readers.paced(frames, fps)
    is_live = readers.is_live(sources[-1])
    if timeout_s is None:
        timeout_s = math.inf if is_live else DEFAULT_TIMEOUT_S
    elif not timeout_s > 0:
        raise InputError(f"got a timeout of {timeout_s:g} s; expected a number above 0")

    if len(targets) == 1 and targets[0].kind in one_way.FEED_KINDS:
        _print_lines(map(decision.encode, one_way.feed(targets[0], frames, timeout_s, keys, insecure)))
        return
    with (
        Client(
            urls, timeout_s=timeout_s, window=_LIVE_WINDOW if is_live else DEFAULT_WINDOW, keys=keys, insecure=insecure
        ) as client,
        closing(client.stream(frames)) as decisions,
    ):
        _print_lines(map(decision.encode, decisions))


def watch(
    url: Annotated[str, typer.Argument(help="A server's output: a sub or pull socket.")] = "tcp://127.0.0.1:5556",
    status: Annotated[list[str] | None, typer.Option(help=f"Only these: {', '.join(_STATUSES)}.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    keys: Keys = None,
    insecure: Insecure = False,
) -> None:
    """Print a server's decisions as they are made, one a line, as JSON."""
    from vedette.runtime.client import one_way

    if unknown := [each for each in status or () if each not in _STATUSES]:
        raise InputError(f"got status {unknown[0]!r}; expected one of {', '.join(_STATUSES)}")
    _print_lines(itertools.islice(one_way.watch(url, status or (), keys, insecure), count))


def classify(
    bundle: BundlePath,
    sources: Sources,
    backend: BackendName = None,
    precision: PrecisionName = None,
    early_exit: EarlyExit = True,
    max_batch: MaxBatch = None,
) -> None:
    """Classify frames without a server, and print one decision a line, as JSON, in input order."""
    from vedette.engines import build
    from vedette.runtime import decision, offline
    from vedette.runtime.sources import sources as readers

    frames = readers.read(sources)
    with (
        build.load(bundle, backend=backend, precision=precision, max_batch=max_batch, early_exit=early_exit) as cascade,
        closing(offline.decide_all(cascade, frames, readers.is_live(sources[-1]))) as batches,
    ):
        _print_lines(b"\n".join(map(decision.encode, batch)) for batch in batches)


def keys(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the keys are kept.")] = Path("keys"),
    client: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A client to make keys for and allow.", show_default="client"),
    ] = None,
) -> None:
    """Make CURVE keys: one folder for the server and one for each client. Existing keys are kept."""
    from vedette.runtime.transport import keys as key_files

    created = key_files.create(folder, client or ["client"])
    for path in created:
        print(path)
    log.info(
        "copy each folder to its machine, and name it there with --keys" if created else "these keys exist already"
    )


def _print_lines(lines: Iterable[bytes]) -> None:
    """Flushed as they come, for whatever is reading the pipe."""
    output = sys.stdout.buffer
    for line in lines:
        output.write(line + b"\n")
        output.flush()
