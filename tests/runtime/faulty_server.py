"""The `vedette` command, with an engine that misbehaves on frames filled with certain values."""

import os
import time
from pathlib import Path

MARKS = {"slow": 101, "hiccup": 102, "broken": 103, "hung": 104, "stalled": 105}
SLOW_FRAME_S = 0.002
SLOW_FILE_S = 0.05  # to decode a frame, times the "slow_file" in its meta

if __name__ == "__main__":
    from vedette.cli.main import main
    from vedette.engines import build
    from vedette.runtime.cascade.cascade import Cascade
    from vedette.runtime.server import decoders, doorkeeper, server

    sound_decide, broken = Cascade.decide, False

    def decide(cascade, frames):
        global broken
        counts = {fault: int((frames == mark).all(axis=(1, 2, 3)).sum()) for fault, mark in MARKS.items()}
        broken = broken or counts["broken"]
        if broken or counts["hiccup"]:
            raise RuntimeError("illegal memory access")
        time.sleep(SLOW_FRAME_S * counts["slow"] + 0.5 * counts["stalled"] + 600 * counts["hung"])
        return sound_decide(cascade, frames)

    def load_when_allowed(*arguments, sound_load=build.open_cascade):
        while os.environ.get("HOLD_LOAD") and Path(os.environ["HOLD_LOAD"]).exists():
            time.sleep(0.02)
        return sound_load(*arguments)

    def decode(job, *arguments, sound_decode=decoders.decode):
        if isinstance(job.header.meta, dict):
            time.sleep(SLOW_FILE_S * job.header.meta.get("slow_file", 0))
        sound_decode(job, *arguments)

    def close_and_dawdle(port, linger_ms, sound_close=doorkeeper.Port.close):
        sound_close(port, linger_ms)
        time.sleep(float(os.environ.get("SLOW_CLOSE_S", 0)) * (not port.endpoint.binds))

    doorkeeper.Port.close = close_and_dawdle
    Cascade.decide, build.open_cascade, decoders.decode = decide, load_when_allowed, decode
    server.HUNG_AFTER_S = float(os.environ.get("HUNG_AFTER_S", server.HUNG_AFTER_S))
    server.UNHEALTHY_AFTER_S = float(os.environ.get("UNHEALTHY_AFTER_S", server.UNHEALTHY_AFTER_S))
    main()
