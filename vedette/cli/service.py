"""The commands that run a server and listen to it: serve, watch and keys."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from vedette.cli.options import BackendName, BundlePath, EarlyExit, Insecure, Keys, MaxBatch, PrecisionName
from vedette.cli.tables import print_lines
from vedette.errors import InputError

log = logging.getLogger(__name__)

_STATUSES = ("accepted", "rejected", "dropped", "error")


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
            "--out",
            metavar="URL",
            help="A pub or push socket, or mqtt://HOST/PREFIX.",
            show_default="pub+bind:tcp://127.0.0.1:5556",
        ),
    ] = None,
    events: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="The same, for events alone. A socket may be an --out too.")
    ] = None,
    site: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Cameras to read and supervise in this process.")
    ] = None,
    http: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve a live page, /healthz, /readyz and /metrics.")
    ] = None,
    show_frames: Annotated[
        bool, typer.Option("--show-frames", help="Show the latest frames to anyone who can open the live page.")
    ] = False,
    save_rejected: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep rejected frames, to sort and to train on.")
    ] = None,
    quota_mb: Annotated[
        float | None, typer.Option(help="Past this, the oldest saved frames are deleted.", show_default="100")
    ] = None,
    deadline_ms: Annotated[
        float | None, typer.Option(help="Drop frames that cannot be answered this soon, instead of pushing back.")
    ] = None,
    track_timeout_s: Annotated[
        float | None, typer.Option(help="A track ends after this long without a frame.", show_default="5")
    ] = None,
    max_age_ms: Annotated[
        float | None, typer.Option(help="Drop senders' frames whose captured_at is older than this, by this clock.")
    ] = None,
    keys: Keys = None,
    insecure: Insecure = False,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")] = False,
    backend: BackendName = None,
    precision: PrecisionName = None,
    early_exit: EarlyExit = True,
    max_batch: MaxBatch = None,
) -> None:
    """Classify frames from ZeroMQ and cameras until stopped. SIGHUP reloads the bundle and the site."""
    from vedette.engines import build
    from vedette.runtime.server import logs
    from vedette.runtime.server.server import Server, Settings

    logs.configure(log_json)
    settings = Settings(
        inputs=inputs or Settings.inputs,
        outputs=outputs or Settings.outputs,
        events=events or (),
        http=http,
        site=site,
        deadline_ms=deadline_ms,
        max_age_ms=max_age_ms,
        keys=keys,
        insecure=insecure,
        show_frames=show_frames,
        save_rejected=save_rejected,
        quota_mb=quota_mb,
        track_timeout_s=Settings.track_timeout_s if track_timeout_s is None else track_timeout_s,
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


def watch(
    url: Annotated[str, typer.Argument(help="A server's output: a sub or pull socket.")] = "tcp://127.0.0.1:5556",
    status: Annotated[list[str] | None, typer.Option(help=f"Of a PUB output, only: {', '.join(_STATUSES)}.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Of a PUB output, only this many.")] = None,
    keys: Keys = None,
    insecure: Insecure = False,
) -> None:
    """Print a server's decisions as they are made, one a line, as JSON."""
    from vedette.runtime.client import watching

    if unknown := [each for each in status or () if each not in _STATUSES]:
        raise InputError(f"got status {unknown[0]!r}; expected one of {', '.join(_STATUSES)}")
    watching.watch(url, status or (), count, keys, insecure, print_lines)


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
