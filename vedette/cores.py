"""How many threads any one job may use."""

import os
import sys


def thread_count() -> int:
    """$VEDETTE_THREADS, or the cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return int(os.environ.get("VEDETTE_THREADS") or allowed or 1)
