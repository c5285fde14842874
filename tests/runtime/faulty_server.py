"""The `vedette` command, with an engine that misbehaves on frames filled with certain values."""

import os
import time

MARKS = {"slow": 101, "hiccup": 102, "broken": 103, "hung": 104}
SLOW_FRAME_S = 0.002

if __name__ == "__main__":
    from vedette.cli.main import main
    from vedette.runtime.cascade.cascade import Cascade
    from vedette.runtime.server import server

    sound_decide, broken = Cascade.decide, False

    def decide(cascade, frames):
        global broken
        counts = {fault: int((frames == mark).all(axis=(1, 2, 3)).sum()) for fault, mark in MARKS.items()}
        broken = broken or counts["broken"]
        if broken or counts["hiccup"]:
            raise RuntimeError("illegal memory access")
        time.sleep(SLOW_FRAME_S * counts["slow"] + 600 * counts["hung"])
        return sound_decide(cascade, frames)

    Cascade.decide = decide
    server.HUNG_AFTER_S = float(os.environ.get("HUNG_AFTER_S", server.HUNG_AFTER_S))
    main()
