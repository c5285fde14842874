"""A client that streams without a pause while its server is killed and reloaded."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from bench.service.common import Row, Workload, memory_bytes
from vedette import Client
from vedette.images import Pixels
from vedette.runtime.server.process import ServerProcess

FRAMES_BETWEEN_UPSETS = 1000
TIMEOUT_S = 120


def run(work: Workload, cycles: int) -> list[Row]:
    memory = []
    with ServerProcess(work.bundle) as server:

        def kill_and_restart() -> None:
            server.process.kill()
            server.process.wait()
            server.start()

        def reload() -> None:
            server.reload()
            memory.append(memory_bytes(server.process.pid) / 1e6)

        kills = _under_load(work, server.address, cycles, kill_and_restart)
        reloads = _under_load(work, server.address, cycles, reload)
        refused = server.log.count("reload failed")
    return [
        Row(f"{cycles} kills and restarts under load", kills[0], "every frame decided", kills[1]),
        Row(
            f"{cycles} reloads under load",
            f"{reloads[0]}; {memory[0]:.0f} MB after the first reload, {memory[-1]:.0f} MB after the last",
            "every frame decided",
            reloads[1] and not refused,
        ),
    ]


def _under_load(work: Workload, address: str, cycles: int, upset: Callable[[], None]) -> tuple[str, bool]:
    enough = threading.Event()
    sent = decided = changed = 0

    def frames() -> Iterator[Pixels]:
        nonlocal sent
        for frame in itertools.takewhile(lambda _: not enough.is_set(), itertools.cycle(work.frames)):
            sent += 1
            yield frame

    def stream() -> None:
        nonlocal decided, changed
        with Client(address, timeout_s=TIMEOUT_S) as client:
            for decision in client.stream(frames()):
                changed += not work.is_as_usual(decided, decision)
                decided += 1

    with ThreadPoolExecutor(1) as pool:
        streaming = pool.submit(stream)
        try:
            for _ in range(cycles):
                goal = decided + FRAMES_BETWEEN_UPSETS
                while decided < goal and not streaming.done():
                    time.sleep(0.01)
                upset()
        finally:
            enough.set()
        streaming.result()
    return f"{decided:,} of {sent:,} frames decided, {changed} changed", decided == sent and not changed
