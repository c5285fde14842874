"""From a bundle to a cascade whose engines have been checked on this device."""

import ctypes
import logging
import os
import platform
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from vedette.bundle import Bundle, Ranges
from vedette.engines import cache as engine_cache
from vedette.engines import reference
from vedette.errors import BackendUnavailableError, EngineError, InputError
from vedette.runtime import backends
from vedette.runtime.backends.base import Precision
from vedette.runtime.cascade.cascade import Cascade

log = logging.getLogger(__name__)

_BATCH_PIXELS = {False: 128 * 32 * 32, True: 256 * 64 * 64}  # a CPU wants a batch that fits its cache; a GPU, work
_BATCH_LIMITS = {False: (4, 128), True: (16, 256)}


def load(
    bundle: str | os.PathLike[str],
    backend: str | None = None,
    precision: Precision | None = None,
    max_batch: int | None = None,
    early_exit: bool = True,
) -> Cascade:
    """Open a bundle on the fastest backend and precision that pass its reference check, building engines if needed."""
    opened = Bundle.open(Path(bundle))
    opened.verify()
    attempts = backends.candidates(backend, precision)
    if precision is None and opened.calibration.precision != "int8":  # INT8 was refused, or not wanted
        attempts = [(entry, attempt) for entry, attempt in attempts if attempt != "int8"]
    cascade = first_that_passes(opened, opened.ranges(), reference.check, attempts, max_batch)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # loading frees tens of megabytes, which glibc would keep
    if not early_exit:
        cascade.early_exit = None
    return cascade


def first_that_passes(
    bundle: Bundle,
    ranges: dict[str, Ranges],
    check: Callable[[Cascade], object],
    attempts: Sequence[tuple[backends.Entry, Precision]],
    max_batch: int | None = None,
) -> Cascade:
    """Try each backend and precision in turn, and say why each one gave way."""
    if max_batch is not None and max_batch < 1:
        raise InputError(f"got a batch limit of {max_batch}; expected 1 or more")
    failures: dict[str, bool] = {}  # each message, and whether it is worth saying if a later attempt passes
    for entry, attempt in attempts:
        try:
            with ExitStack() as on_failure:
                opened = entry.open(bundle.manifest.frame.shape, max_batch or _default_batch(bundle, entry.on_gpu))
                on_failure.callback(opened.close)
                compiled = engine_cache.compiled_engines(bundle, opened, attempt, ranges)
                cascade = Cascade(bundle, opened, entry.name, attempt, {k: opened.load(v) for k, v in compiled.items()})
                check(cascade)
                on_failure.pop_all()
        except BackendUnavailableError as error:
            failures[str(error)] = entry.on_gpu
        except EngineError as error:
            failures[f"{entry.name} {attempt} was refused: {error}"] = True
        else:
            if reasons := [message for message, worth_saying in failures.items() if worth_saying]:
                idle_gpu = " ON THE CPU, although there is a GPU" if attempts[0][0].on_gpu > entry.on_gpu else ""
                log.warning("using %s %s%s, because %s", entry.name, attempt, idle_gpu, "; and ".join(reasons))
            return cascade
    raise EngineError("; and ".join(failures))


def _default_batch(bundle: Bundle, on_gpu: bool) -> int:
    frame = bundle.manifest.frame
    least, most = _BATCH_LIMITS[on_gpu]
    return min(most, max(least, _BATCH_PIXELS[on_gpu] // (frame.height * frame.width)))
