"""Compiled engines, and what was learnt about them, kept on the device that built them.

They stay out of the bundle: an engine is machine code for one device, and a bundle is only data.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec
from filelock import FileLock

from vedette.bundle import Bundle, Ranges
from vedette.errors import InputError
from vedette.runtime.backends.base import Backend, Precision
from vedette.storage import cache_path, prune, read_cached, write_cached

log = logging.getLogger(__name__)

MOST_BYTES = 2 * 2**30
_BUILDER_FOLDERS = "engines", "export", "runtime/backends"


def entry_path(backend: Backend, suffix: str, *recipe: object) -> Path:
    """The name covers all that the content is tied to, so no stale file is ever read."""
    tied_to = [_builder_checksum(), backend.identity(), backend.frame_shape, backend.max_batch, backend.int8_style]
    name = hashlib.sha256(msgspec.json.encode([*tied_to, *recipe])).hexdigest()[:32]
    return cache_path("engines") / f"{name}.{suffix}"


def engines_path(bundle: Bundle, backend: Backend, precision: Precision, ranges: dict[str, Ranges]) -> Path:
    manifest = bundle.manifest
    staged = bool(manifest.calibration and manifest.calibration.exit_rule)
    recipe = [manifest.tiers, staged, _pinned_boundaries(), backend.members_per_group, precision]
    return entry_path(backend, "engines", *recipe, ranges if precision == "int8" else None)


def compiled_engines(
    bundle: Bundle, backend: Backend, precision: Precision, ranges: dict[str, Ranges]
) -> dict[str, bytes]:
    """From the cache, or built now. Each is stored by its graph, so a bundle that shares a backbone shares that."""
    listing = engines_path(bundle, backend, precision, ranges)
    if engines := _listed_in(listing):
        return engines
    with one_builder(listing):
        if engines := _listed_in(listing):
            return engines
        from vedette.engines import derive, stages  # a warm start does without onnx

        log.info("building %s engines with %s", precision, backend.identity())
        derivation = derive.Derivation(bundle, precision, backend.int8_style, ranges, backend.members_per_group)
        graphs = derivation.engine_graphs(stages.plan(derivation, backend, _pinned_boundaries()))
        paths = {name: entry_path(backend, "engine", hashlib.sha256(each).hexdigest()) for name, each in graphs.items()}
        for name, path in paths.items():
            engines[name] = read_cached(path) or _stored(path, backend.compile(graphs[name]))
        _stored(listing, msgspec.json.encode({name: path.name for name, path in paths.items()}))
    return engines


def _listed_in(listing: Path) -> dict[str, bytes]:
    """None of them, if one is gone."""
    files = msgspec.json.decode(read_cached(listing) or b"{}")
    engines = {name: engine for name, file in files.items() if (engine := read_cached(listing.with_name(file)))}
    return engines if len(engines) == len(files) else {}


def _stored(path: Path, content: bytes) -> bytes:
    prune(path.parent, MOST_BYTES - len(content))
    write_cached(path, content)
    return content


@contextmanager
def one_builder(path: Path) -> Iterator[None]:
    """A second builder waits, and then finds the first one's work. Where nothing can be written, each builds."""
    with ExitStack() as held:
        with suppress(OSError):
            held.enter_context(FileLock(path.with_suffix(".lock")))
        yield


def _pinned_boundaries() -> list[int]:
    """$VEDETTE_STAGES: the numbers of members after which a frame may leave, for devices that must agree exactly."""
    text = os.environ.get("VEDETTE_STAGES", "")
    if text and not re.fullmatch(r"[1-9][0-9]{0,5}(,[1-9][0-9]{0,5})*", text):
        raise InputError(f"got VEDETTE_STAGES={text!r}; expected numbers of members with commas between, such as 1,3")
    return sorted({int(each) for each in text.split(",") if each})


@cache
def _builder_checksum() -> str:
    """Of the code that derives and compiles graphs: deriving them again would take longer than loading the engines."""
    package = Path(__file__).parents[1]
    sources = sorted(path for folder in _BUILDER_FOLDERS for path in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
