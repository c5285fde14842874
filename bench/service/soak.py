"""Many frames from 16 streams: one decision each, in order, in flat memory."""

import time

import zmq

from bench.service.common import PATIENCE_MS, Dealer, Row, Workload, memory_bytes
from vedette.runtime.server.process import ServerProcess

STREAMS = 16
WINDOW_FRAMES = 32
WARM_UP_SHARE = 0.05
MEMORY_SAMPLES = 100


def run(work: Workload, frames: int) -> list[Row]:
    per_stream = -(-frames // STREAMS)
    total = per_stream * STREAMS
    with ServerProcess(work.bundle) as server, zmq.Context() as context:
        dealers = [Dealer(context, server.address, work, f"cam{number}") for number in range(STREAMS)]
        by_socket = {dealer.socket: dealer for dealer in dealers}
        watched = [(socket, zmq.POLLIN) for socket in by_socket]
        for dealer in dealers:
            dealer.send_frames(min(WINDOW_FRAMES, per_stream))
        answered = misplaced = changed = 0
        memory, private = [], []
        next_sample, started_s = WARM_UP_SHARE * total, time.monotonic()
        while ready := zmq.zmq_poll(watched, PATIENCE_MS if answered < total else 500):  # then, for any duplicate
            for socket, _ in ready:
                dealer = by_socket[socket]
                for decision in dealer.arrivals():
                    misplaced += decision.id != dealer.answered - 1
                    changed += not work.is_as_usual(decision.id, decision)
                    answered += 1
                dealer.send_frames(min(dealer.answered + WINDOW_FRAMES, per_stream) - dealer.sent)
            if answered >= next_sample:
                memory.append(memory_bytes(server.process.pid))
                private.append(memory_bytes(server.process.pid, "RssAnon"))  # libraries' pages come and go
                next_sample += total / MEMORY_SAMPLES
            seconds = time.monotonic() - started_s
        context.destroy()
    spread = max(memory) / min(memory) - 1
    return [
        Row(
            f"Soak: {total:,} frames from {STREAMS} streams",
            f"{answered:,} decisions, {misplaced} out of order, {changed} changed; {answered / seconds:,.0f} frames/s",
            "one each, in order",
            answered == total and not misplaced and not changed,
        ),
        Row(
            "Soak: resident memory after warm-up",
            f"{min(memory) / 1e6:.1f} to {max(memory) / 1e6:.1f} MB ({spread:.1%}); "
            f"of that, private: {private[0] / 1e6:.1f} MB at first and {private[-1] / 1e6:.1f} MB at last",
            "within 5%",
            spread <= 0.05,
        ),
    ]
