"""From a bundle to a cascade whose engines have been checked on this device."""

import itertools
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from vedette import memory
from vedette.bundle import Bundle, Ranges
from vedette.engines import cache, precisions, reference, scout_worth
from vedette.errors import BackendUnavailableError, EngineError, InputError
from vedette.runtime import backends
from vedette.runtime.backends.base import SMALL_FRAME_PIXELS, EngineOptions, Precision
from vedette.runtime.cascade.cascade import Cascade
from vedette.storage import read_cached, write_cached

log = logging.getLogger(__name__)

_BATCH_PIXELS = {False: 128 * 32 * 32, True: 256 * 64 * 64}  # a CPU wants a batch that fits its cache; a GPU, work
_BATCH_LIMITS = {False: (8, 128), True: (16, 1024)}
# So that the frames which a scout passes on still pay for fetching the members' weights. By whether frames are small.
_SCOUTED_BATCHES, _MOST_SCOUTED = {True: 16, False: 4}, 1024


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
    ranges = bundle.ranges() if int8_is_allowed else None
    cascade = first_that_passes(bundle, options, ranges, reference.check, remembers=True)
    scout_worth.leave_out_unless_it_pays(cascade)
    if cascade.options.precision != "int8":
        cascade.ensemble.offsets = bundle.calibration.float_offsets or {}
    memory.release_freed()  # loading frees tens of megabytes
    return cascade


def first_that_passes(
    bundle: Bundle,
    options: EngineOptions,
    ranges: dict[str, Ranges] | None = None,
    check: Callable[[Cascade], object] = lambda cascade: None,
    remembers: bool = False,
) -> Cascade:
    """Try each backend and precision in turn, and say why each one gave way. INT8 is tried only with `ranges`.

    `remembers` skips a precision that this device has refused for this bundle before.
    """
    if options.max_batch is not None and options.max_batch < 1:
        raise InputError(f"got a batch limit of {options.max_batch}; expected 1 or more")
    offered = backends.candidates(options.backend, options.precision)
    attempts = [(entry, each) for entry, each in offered if each != "int8" or ranges is not None]
    trial = _Trial(bundle, ranges or {}, check, remembers, options.early_exit, attempts_left=len(attempts))
    for entry, group in itertools.groupby(attempts, key=lambda attempt: attempt[0]):
        max_batch = options.max_batch or _default_batch(bundle, entry.on_gpu)
        if cascade := trial.on_backend(entry, max_batch, [each for _, each in group]):
            if attempts[0][0].on_gpu > entry.on_gpu:
                log.warning("using %s ON THE CPU, although there is a GPU; see `vedette doctor`", cascade.options)
            elif trial.has_warned:
                log.warning("using %s instead", cascade.options)
            return cascade
    raise EngineError("; and ".join(trial.failures))


@dataclass
class _Trial:
    bundle: Bundle
    ranges: dict[str, Ranges]
    check: Callable[[Cascade], object]
    remembers: bool
    early_exit: bool
    attempts_left: int
    failures: list[str] = field(default_factory=list)
    has_warned: bool = False

    def on_backend(self, entry: backends.Entry, max_batch: int, offered: Sequence[Precision]) -> Cascade | None:
        try:
            order = precisions.in_order(self.bundle, entry, max_batch, offered, self.ranges)
            return self._first_precision(entry, max_batch, order)
        except (BackendUnavailableError, EngineError) as error:
            self._fail(str(error), len(offered), worth_saying=entry.on_gpu or isinstance(error, EngineError))
            return None

    def _first_precision(self, entry: backends.Entry, max_batch: int, order: Sequence[Precision]) -> Cascade | None:
        refusals: dict[Path, str] = {}
        for precision in order:
            options, record = EngineOptions(entry.name, precision, max_batch, self.early_exit), None
            try:
                with ExitStack() as on_failure:
                    backend = entry.open(self.bundle.manifest.frame.shape, max_batch)
                    on_failure.callback(backend.close)
                    record = cache.entry_path(backend, "refusal", self.bundle.id, precision)
                    if self.remembers and precision != order[-1] and (earlier := read_cached(record)):
                        retry = f"`vedette build {self.bundle.folder} --precision {precision}` tries again"
                        self._fail(f"{options} was refused at an earlier start: {earlier.decode()}; {retry}")
                        continue
                    compiled = cache.compiled_engines(self.bundle, backend, precision, self.ranges)
                    engines = {name: backend.load(each) for name, each in compiled.items()}
                    cascade = Cascade(self.bundle, backend, options, engines)
                    self.check(cascade)
                    cascade.options = options._replace(max_batch=backend.max_batch)  # a bucket may have been retired
                    on_failure.pop_all()
            except EngineError as error:
                self._fail(f"{options} was refused: {error}")
                refusals |= {record: str(error)} if record and self.remembers else {}
                continue
            with suppress(OSError):
                record.unlink()
            for path, reason in refusals.items():  # only now is it clear that the device was not at fault
                write_cached(path, reason.encode())
            return cascade
        return None

    def _fail(self, message: str, attempts: int = 1, worth_saying: bool = True) -> None:
        """Said at once, since the next attempt may take minutes, or abort. The last failure is raised instead."""
        self.failures.append(message)
        self.attempts_left -= attempts
        if worth_saying and self.attempts_left > 0:
            self.has_warned = True
            log.warning("%s", message)


def _default_batch(bundle: Bundle, on_gpu: bool) -> int:
    pixels = bundle.manifest.frame.height * bundle.manifest.frame.width
    least, most = _BATCH_LIMITS[on_gpu]
    frames = min(most, max(least, _BATCH_PIXELS[on_gpu] // pixels))
    if on_gpu or not bundle.manifest.scout:
        return frames
    return min(_MOST_SCOUTED, frames * _SCOUTED_BATCHES[pixels <= SMALL_FRAME_PIXELS])
