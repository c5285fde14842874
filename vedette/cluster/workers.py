"""A running Ray cluster, as workers that are sent all that they need. Ray runs a lost worker's task again."""

import hashlib
import logging
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from vedette.errors import InputError, TransportError, VedetteError

_CONNECT_TIMEOUT_S = 5
_MOST_RETRIES = 20  # so that a task which kills every worker ends the command


@dataclass(frozen=True)
class Workers:
    count: int
    start: Callable[..., ray.ObjectRef]  # takes a function and its arguments


def check_address(address: str) -> None:
    """Given some other words, Ray would start a cluster of its own; given a closed port, it would try for minutes."""
    parts = re.fullmatch(r"([\w-]{1,63}(?:\.[\w-]{1,63})*|\[[0-9a-f:]+\]):([0-9]{1,5})", address, re.A | re.I)
    if not parts or int(parts[2]) > 65535:
        raise InputError(f"got --ray {address!r}; expected the HOST:PORT that `ray start --head` printed")
    try:
        socket.create_connection((parts[1].strip("[]"), int(parts[2])), _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise TransportError(f"no Ray cluster answers at {address} ({error}); `ray start` starts one") from error


@contextmanager
def connect(address: str, on_gpu: bool, tasks: int | None = None) -> Iterator[Workers]:
    """A worker has a GPU or a core; and more cores, if there are only so many `tasks` to share them."""
    with redirect_stdout(sys.stderr), _joined(address):  # Ray prints that a node has died, whatever it is told
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, cores = share_out(nodes, on_gpu, tasks)
        environment = {"VEDETTE_THREADS": str(cores)} | ({} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""})
        # With no limit on calls, a GPU's worker too keeps its engines between tasks.
        task = ray.remote(num_cpus=cores, num_gpus=int(on_gpu), max_calls=0, max_retries=_MOST_RETRIES)(_run)
        yield Workers(count, lambda *call: task.remote(_source_checksum(), environment, *call))


@contextmanager
def _joined(address: str) -> Iterator[None]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
    except (ConnectionError, RuntimeError, RayError) as error:
        remedy = f"this machine must be one of its nodes: `ray start --address {address}`"
        raise TransportError(f"cannot use the Ray cluster at {address} ({error}); {remedy}") from error
    try:
        yield
    except RayError as error:
        raise VedetteError(f"Ray could not finish: {getattr(error, 'cause', error)}") from error
    finally:
        ray.shutdown()


def share_out(nodes: Sequence[dict[str, float]], on_gpu: bool, tasks: int | None) -> tuple[int, int]:
    """(workers, cores for each). A task fits on every usable node, so it can move to whichever is left."""
    usable = [(int(node["CPU"]), int(node.get("GPU", 0))) for node in nodes if node.get("CPU")]
    if on_gpu:
        usable = [(cpus, min(cpus, gpus)) for cpus, gpus in usable if gpus]
    if not usable:
        kind = "a GPU, as this machine has" if on_gpu else "a CPU"
        raise InputError(f"no node of the Ray cluster offers {kind}; see `ray status`")
    if on_gpu:
        return sum(gpus for _, gpus in usable), min(cpus // gpus for cpus, gpus in usable)

    def workers(cores: int) -> int:
        return sum(cpus // cores for cpus, _ in usable)

    sizes = range(1, min(cpus for cpus, _ in usable) + 1)
    cores = max((size for size in sizes if tasks and workers(size) >= tasks), default=1)
    return workers(cores), cores


def _run(source_checksum: str, environment: dict[str, str], function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        if source_checksum != _source_checksum():
            raise VedetteError("another version of Vedette is installed; install the same one on every node")
        os.environ.update(environment)
        return function(*arguments)
    except (VedetteError, OSError) as error:
        raise VedetteError(f"on {socket.gethostname()}, {error}") from error


@cache
def _source_checksum() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
