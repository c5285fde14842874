"""`vedette demo`: the packaged bundle, a real server, and rendered signs."""

import logging
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from vedette.cli.options import BackendName
from vedette.cli.tables import print_table

log = logging.getLogger(__name__)

BUNDLE = Path(__file__).parent.parent / "demo_bundle"
_STREAM_SEED = 1  # the bundle was trained with seed 0
_LATENCY_FRAMES = 300


def demo(
    frames: Annotated[int, typer.Option(min=40, max=1_000_000, help="About how many to stream.")] = 4000,
    backend: BackendName = None,
) -> None:
    """Serve a small packaged bundle, and stream known and unknown traffic signs to it."""
    import numpy as np

    from vedette.bundle import Bundle
    from vedette.data import signs
    from vedette.runtime.client.client import Client
    from vedette.runtime.server.process import ServerProcess

    known, labels = signs.render(signs.KNOWN, frames // 2 // len(signs.KNOWN), _STREAM_SEED)
    streams = {
        "known signs": known,
        "other signs": signs.render(signs.UNKNOWN, frames // 4 // len(signs.UNKNOWN), _STREAM_SEED)[0],
        "no sign": signs.render_backgrounds(frames // 4, _STREAM_SEED),
    }
    log.info("starting a server; the first run builds its engines")
    with (
        ServerProcess(BUNDLE, *(["--backend", backend] if backend else [])) as server,
        Client(server.address) as client,
    ):
        log.info("%s", server.log.strip())
        started_s = time.perf_counter()
        decided = {name: client.classify(batch, stream=name) for name, batch in streams.items()}
        frames_per_s = sum(map(len, decided.values())) / (time.perf_counter() - started_s)
        round_trips_ms = []
        for frame in known[:_LATENCY_FRAMES]:
            started_s = time.perf_counter()
            client.classify([frame])
            round_trips_ms.append(1000 * (time.perf_counter() - started_s))

    checks = list(Bundle.open(BUNDLE).calibration.thresholds)
    rows = []
    for name, decisions in decided.items():
        reasons = Counter(decision.reason for decision in decisions)
        accepted = f"{reasons[None]:,} ({reasons[None] / len(decisions):.1%})"
        rows.append([name, f"{len(decisions):,}", *(f"{reasons[check]:,}" for check in checks), accepted])
    print_table(rows, ["stream", "frames", *(f"rejected:\n{check}" for check in checks), "accepted"])

    answered = zip(decided["known signs"], labels, strict=True)
    accuracy = np.mean([each.label == signs.KNOWN[label] for each, label in answered if each.status == "accepted"])
    median_ms, slow_ms = np.percentile(round_trips_ms, [50, 99])
    print_table(
        [
            ("accuracy", f"{accuracy:.1%} of the accepted known signs have the right label"),
            ("latency", f"{median_ms:.2f} ms median, {slow_ms:.2f} ms p99, one frame at a time over ZeroMQ"),
            ("throughput", f"{frames_per_s:,.0f} frames/s over ZeroMQ"),
        ]
    )
