"""Timing of work that a GPU finishes after the call returns."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

_TURNS = 5


def microseconds_per_call(job: Callable[[], Any], finish: Callable[[], Any], turn_seconds: float) -> dict[str, Any]:
    """The median and range of a few turns. A turn queues calls without waiting, then waits once with `finish`."""

    def turn(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            job()
        finish()
        return (time.perf_counter() - start) / calls

    turn(2)  # compilation and tuning
    calls = max(1, int(turn_seconds / turn(2)))
    times_us = [1e6 * turn(calls) for _ in range(_TURNS)]
    return {"us_per_batch": statistics.median(times_us), "us_per_batch_range": [min(times_us), max(times_us)]}


def waiter(torch_device: str) -> Callable[[], None]:
    return torch.cuda.synchronize if torch_device == "cuda" else torch.cpu.synchronize
