"""From a bundle to a cascade whose engines have been checked on this device."""

import ctypes
import logging
import os
import platform
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from vedette.bundle import Bundle, Ranges
from vedette.engines import cache, reference
from vedette.errors import BackendUnavailableError, EngineError, InputError
from vedette.runtime import backends
from vedette.runtime.backends.base import EngineOptions, Precision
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
    return open_cascade(Path(bundle), EngineOptions(backend, precision, max_batch, early_exit))


def open_cascade(folder: Path, options: EngineOptions) -> Cascade:
    bundle = Bundle.open(folder)
    bundle.verify()
    int8_is_allowed = bool(options.precision) or bundle.calibration.precision == "int8"  # or calibration refused it
    cascade = first_that_passes(bundle, options, bundle.ranges() if int8_is_allowed else None, reference.check)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # loading frees tens of megabytes, which glibc would keep
    return cascade


def first_that_passes(
    bundle: Bundle,
    options: EngineOptions,
    ranges: dict[str, Ranges] | None = None,
    check: Callable[[Cascade], object] = lambda cascade: None,
) -> Cascade:
    """Try each backend and precision in turn, and say why each one gave way. INT8 is tried only with `ranges`."""
    if options.max_batch is not None and options.max_batch < 1:
        raise InputError(f"got a batch limit of {options.max_batch}; expected 1 or more")
    offered = backends.candidates(options.backend, options.precision)
    attempts = [(entry, each) for entry, each in offered if each != "int8" or ranges is not None]
    failures: dict[str, bool] = {}  # each message, and whether it is worth saying if a later attempt passes
    for entry, attempt in attempts:
        max_batch = options.max_batch or _default_batch(bundle, entry.on_gpu)
        try:
            with ExitStack() as on_failure:
                opened = entry.open(bundle.manifest.frame.shape, max_batch)
                on_failure.callback(opened.close)
                compiled = cache.compiled_engines(bundle, opened, attempt, ranges or {})
                chosen = EngineOptions(entry.name, attempt, max_batch, options.early_exit)
                cascade = Cascade(bundle, opened, chosen, {name: opened.load(each) for name, each in compiled.items()})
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
