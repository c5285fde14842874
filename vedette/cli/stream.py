"""The commands that read frames and print their decisions: send and classify."""

import math
import re
from contextlib import closing
from typing import Annotated

import typer

from vedette.cli.options import BackendName, BundlePath, EarlyExit, Insecure, Keys, MaxBatch, PrecisionName, RayAddress
from vedette.cli.tables import print_lines
from vedette.errors import InputError

_LIVE_WINDOW = 3  # behind a slow server, a camera should skip frames and not queue them
_FEED_QUEUE_FRAMES = 16
_SOURCE_HELP = "An image, a folder, an .npz, a video, a camera (0, csi://0), a URL or gst:PIPELINE."

Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help=_SOURCE_HELP)]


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
    fps: Annotated[float | None, typer.Option(help="Send at most this many frames a second, of each camera.")] = None,
    stream: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The stream's name; repeat it to name each source.", show_default="SOURCE"),
    ] = None,
    timeout_s: Annotated[
        float | None,
        typer.Option(help="Give up after this long without a server.", show_default="15; never for a camera"),
    ] = None,
    shrink: Annotated[
        bool, typer.Option(help="Bring large frames to the bundle's size here, and not on the server.")
    ] = True,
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
    _refuse_misplaced_sources(urls, "--to", "a server's address")
    targets = [Endpoint.parse(url, ("dealer", *one_way.FEED_KINDS), binds_by_default=False) for url in urls]
    frames = readers.read(sources, stream or (), fps)
    if timeout_s is None:
        timeout_s = math.inf if frames.is_live else DEFAULT_TIMEOUT_S
    elif not timeout_s > 0:
        raise InputError(f"got a timeout of {timeout_s:g} s; expected a number above 0")

    if len(targets) == 1 and targets[0].kind in one_way.FEED_KINDS:
        queue_frames = _LIVE_WINDOW * frames.live_sources or _FEED_QUEUE_FRAMES
        print_lines(map(decision.encode, one_way.feed(targets[0], frames, queue_frames, timeout_s, keys, insecure)))
        return
    window = _LIVE_WINDOW * frames.live_sources or DEFAULT_WINDOW
    with (
        Client(urls, timeout_s=timeout_s, window=window, keys=keys, insecure=insecure, shrink=shrink) as client,
        closing(client.stream(frames)) as decisions,
    ):
        print_lines(map(decision.encode, decisions))


def classify(
    bundle: BundlePath,
    sources: Sources,
    backend: BackendName = None,
    precision: PrecisionName = None,
    early_exit: EarlyExit = True,
    max_batch: MaxBatch = None,
    ray: RayAddress = None,
) -> None:
    """Classify frames without a server, and print one decision a line, as JSON, in input order."""
    from vedette.engines import build
    from vedette.runtime import decision, offline
    from vedette.runtime.backends.base import EngineOptions
    from vedette.runtime.sources import sources as readers

    _refuse_misplaced_sources([str(bundle)], "BUNDLE", "a bundle's folder, and then the sources")
    frames = readers.read(sources)
    options = EngineOptions(backend, precision, max_batch, early_exit)
    if ray is not None:
        from vedette.cluster.classify import decide_all

        with closing(decide_all(ray, bundle, options, frames)) as lines:
            print_lines(lines)  # which takes hold of stdout before Ray's notices are turned away from it
        return
    with (
        build.open_cascade(bundle, options) as cascade,
        closing(offline.decide_all(cascade, frames, frames.is_live)) as batches,
    ):
        print_lines(b"\n".join(map(decision.encode, batch)) for batch in batches)


def _refuse_misplaced_sources(values: list[str], parameter: str, expected: str) -> None:
    """Any later error would repeat the value, password and all."""
    if any(re.match(r"(rtsps?|rtmps?|https?):/|gst:", value, re.IGNORECASE) for value in values):
        raise InputError(f"got a camera's URL or a pipeline as {parameter}; expected {expected}")
