"""Compiled engines, kept on the device that built them.

They stay out of the bundle: an engine is machine code for one device, and a bundle is only data.
"""

import hashlib
import io
import logging
import os
import re
import zipfile
from functools import cache
from pathlib import Path

import msgspec
from filelock import FileLock

from vedette.bundle import Bundle, Ranges
from vedette.errors import InputError
from vedette.runtime.backends.base import Backend, Precision
from vedette.storage import cache_folder, write_atomically

log = logging.getLogger(__name__)

_BUILDER_FOLDERS = "engines", "export", "runtime/backends"


def compiled_engines(
    bundle: Bundle, backend: Backend, precision: Precision, ranges: dict[str, Ranges]
) -> dict[str, bytes]:
    """From the cache, or built now. The file's name covers all that an engine is tied to, so no stale one is read."""
    manifest = bundle.manifest
    pinned = _pinned_boundaries()
    staged = bool(manifest.calibration and manifest.calibration.exit_rule)
    recipe = [manifest.frame.shape, manifest.tiers, staged, _builder_checksum(), backend.identity(), backend.max_batch]
    recipe += [precision, backend.members_per_group, pinned]
    recipe += [ranges, backend.int8_style] if precision == "int8" else []
    path = cache_folder("engines") / f"{hashlib.sha256(msgspec.json.encode(recipe)).hexdigest()[:32]}.zip"
    if engines := _read(path):
        return engines
    with FileLock(path.with_suffix(".lock")):  # a second builder waits, then finds the first one's engines
        if engines := _read(path):
            return engines
        from vedette.engines import derive, stages  # a warm start does without onnx

        log.info("building %s engines with %s", precision, backend.identity())
        derivation = derive.Derivation(bundle, precision, backend.int8_style, ranges, backend.members_per_group)
        graphs = derivation.engine_graphs(stages.plan(derivation, backend, pinned))
        engines = {name: backend.compile(graph) for name, graph in graphs.items()}
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, engine in engines.items():
                archive.writestr(name, engine)
        write_atomically(path, content.getvalue())
    return engines


def _pinned_boundaries() -> list[int]:
    """$VEDETTE_STAGES: the numbers of members after which a frame may leave, for devices that must agree exactly."""
    text = os.environ.get("VEDETTE_STAGES", "")
    if text and not re.fullmatch(r"[1-9][0-9]{0,5}(,[1-9][0-9]{0,5})*", text):
        raise InputError(f"got VEDETTE_STAGES={text!r}; expected numbers of members with commas between, such as 1,3")
    return sorted({int(each) for each in text.split(",") if each})


def _read(path: Path) -> dict[str, bytes] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except FileNotFoundError:
        return None
    except zipfile.BadZipFile:  # which a wrong checksum raises too
        log.warning("%s is damaged and will be built again", path)
        path.unlink(missing_ok=True)
        return None


@cache
def _builder_checksum() -> str:
    """Of the code that derives and compiles graphs: deriving them again would take longer than loading the engines."""
    package = Path(__file__).parents[1]
    sources = sorted(path for folder in _BUILDER_FOLDERS for path in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
