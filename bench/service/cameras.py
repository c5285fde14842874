"""Eight RTSP cameras and an MQTT broker, which go wrong one at a time under a server with `--site`."""

import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

import vedette
from bench.service import rig
from bench.service.common import Row, Workload, until
from vedette.data import signs
from vedette.images import Pixels
from vedette.runtime.decision import Status
from vedette.runtime.server.process import ServerProcess

CAMERAS, FPS = 8, 5
STATES: dict[rig.Fault, str] = {
    "killed": "silent",
    "frozen": "frozen",
    "garbage": "failing",
    "hung": "silent",  # while the broker is down, so that its event has to wait
    "covered": "drifting",  # in every other frame
}
_SIGNS = 7


class Outcome(NamedTuple):
    labels: list[str]  # what every camera shows, in turn
    seconds: dict[rig.Fault, tuple[float, float]]  # until it was named, and until the mended camera was ok
    decisions: list[dict[str, Any]]  # as the subscriber got them
    events: list[dict[str, Any]]
    log: str

    def of_camera(self, number: int) -> list[dict[str, Any]]:
        return [each for each in self.decisions if each["stream"] == f"cam{number}"]

    def breaks(self, number: int) -> int:
        """How often a camera's answer was not that for the sign after the last one."""
        following = dict(itertools.pairwise([*self.labels, self.labels[0]]))
        pairs = itertools.pairwise(each["label"] for each in self.of_camera(number))
        return sum(following.get(before, "") != after for before, after in pairs)

    @property
    def lost(self) -> tuple[int, int]:
        """Decisions and events that the server sent, and the subscriber did not get."""
        sent = int(self.log.partition("stopped after ")[2].split()[0])
        announced = sum(line.startswith("camera ") for line in self.log.splitlines())
        return sent - len(self.decisions), announced - len(self.events)


def clearest_signs(bundle: Path) -> tuple[list[Pixels], list[str]]:
    """Of different classes, and well clear of the thresholds."""
    frames, classes = signs.render(signs.KNOWN, 8, seed=5)
    with vedette.load(bundle) as cascade:
        worst_ranks = cascade.score(frames)[0].table.argsort(axis=1).argsort(axis=1).min(axis=0)
    best = {signs.KNOWN[classes[row]]: row for row in np.argsort(worst_ranks)}
    labels = sorted(best, key=lambda label: -worst_ranks[best[label]])[:_SIGNS]
    return [frames[best[label]] for label in labels], labels


def drill(bundle: Path, faults: Sequence[rig.Fault], more_settings: str = "") -> Outcome:
    """Camera 0 has the first fault, camera 1 the next, and so on."""
    (pictures, labels), seconds = clearest_signs(bundle), {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rtsp, broker = stack.enter_context(rig.RtspServer(folder)), stack.enter_context(rig.Mosquitto(folder))
        reader = stack.enter_context(closing(rig.Subscriber(broker.port)))
        paths = [f"127.0.0.1:{rtsp.port}/{number}" for number in range(CAMERAS)]
        cameras = [stack.enter_context(closing(rig.Camera(f"rtsp://{path}", pictures, FPS))) for path in paths]
        table = '[cameras.cam{}]\nurl = "rtsp://{}:{{password}}@{}"\npassword_env = "SECRET"\n' + more_settings
        (folder / "site.toml").write_text("".join(table.format(n, rig.USER, path) for n, path in enumerate(paths)))
        out = f"mqtt://{rig.USER}@127.0.0.1:{broker.port}/site?password_env=SECRET"

        def seconds_until(number: int, state: str, since_s: float) -> float:
            def times_s() -> list[float]:
                events = reader.under(f"site/camera/cam{number}")
                return [each["at"] - since_s for each in events if each["status"] == state and each["at"] > since_s]

            try:
                until(times_s, f"cam{number} being {state}")
            except TimeoutError as error:
                raise TimeoutError(f"{error}:\n{server.log}") from None
            return times_s()[0]

        arguments = "--site", str(folder / "site.toml"), "--out", out
        with ServerProcess(bundle, *arguments, env={"SECRET": rig.PASSWORD}) as server:
            for number in range(CAMERAS):
                seconds_until(number, "ok", 0)
            for number, fault in enumerate(faults):
                cameras[number].fault, began_s = fault, time.time()
                if fault == "hung":
                    broker.stop()
                    until(lambda: f"cam{number} is silent" in server.log.rpartition(f"cam{number} is ok")[2])  # noqa: B023
                    broker.start()
                named_s = seconds_until(number, STATES[fault], began_s)
                cameras[number].fault = None
                seconds[fault] = named_s, seconds_until(number, "ok", time.time())
            server.stop()
            until(lambda: reader.messages[-1] == ("site/status", b"offline"), "the server's farewell")
            decisions = reader.under(*(f"site/{status}/" for status in get_args(Status)))
            return Outcome(labels, seconds, decisions, reader.under("site/camera/"), server.log)


def run(work: Workload) -> Iterator[Row]:
    outcome = drill(work.bundle, list(STATES))
    for fault, (named_s, healed_s) in outcome.seconds.items():
        limit_s = 20 if fault == "covered" else 10
        measured = f"`{STATES[fault]}` after {named_s:.1f} s; `ok` {healed_s:.1f} s after it was mended"
        yield Row(f"One of {CAMERAS} cameras {fault}", measured, f"named within {limit_s} s", named_s <= limit_s)
    others = range(len(STATES), CAMERAS)
    frames, breaks = sum(len(outcome.of_camera(each)) for each in others), sum(map(outcome.breaks, others))
    yield Row("The other cameras", f"{frames:,} frames, {breaks} missing or wrong", "none", not breaks)
    measured = f"{len(outcome.decisions):,} decisions and {len(outcome.events)} events; lost: {outcome.lost}"
    yield Row("Through a restart of the broker", measured, "no event lost", outcome.lost == (0, 0))
