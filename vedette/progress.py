"""Progress with time left, on stderr: a bar on a terminal, and a line now and then in a log."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import Progress

log = logging.getLogger(__name__)

_LOG_INTERVAL_S = 20


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yields a function that any thread calls with the amount of work it has just done."""
    console = Console(stderr=True)
    lock = threading.Lock()
    with Progress(console=console, disable=not console.is_terminal or not total, speed_estimate_period=120) as bar:
        bar.add_task(description, total=total)
        (task,) = bar.tasks
        next_line_s = time.monotonic() + _LOG_INTERVAL_S / 4

        def advance(amount: float) -> None:
            nonlocal next_line_s
            with lock:
                bar.advance(task.id, amount)
                if bar.disable and time.monotonic() > next_line_s and task.time_remaining:
                    next_line_s = time.monotonic() + _LOG_INTERVAL_S
                    log.info(
                        "%s: %.0f%%, %s left", description, task.percentage, timedelta(seconds=task.time_remaining)
                    )

        yield advance
