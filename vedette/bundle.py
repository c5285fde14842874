"""The bundle: one folder with a manifest, an FP32 ONNX graph for each network, and what calibration found.

Files are named after their content and the manifest is replaced last, so a kill leaves the old bundle or the new one.
"""

import hashlib
import io
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette.errors import BundleError
from vedette.images import FrameFormat
from vedette.storage import write_atomically

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
SSIM_CONVENTION = "Wang 2004: 11x11 Gaussian, sigma 1.5, population variance, full windows, range 255"

_STORED_NAME = r"[a-z0-9-]+\.[0-9a-f]{8}\.(onnx|json|npz)"

Check = Literal["ssim", "gate", "magnitude", "confidence"]
Ranges = dict[str, tuple[float, float]]
"""The lowest and highest value of each quantised tensor in one graph."""


class StoredFile(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=f"^{_STORED_NAME}$")]  # so a manifest cannot point outside its folder
    sha256: str


class Calibration(msgspec.Struct, frozen=True):
    keep: float
    thresholds: dict[Check, float]  # a frame is rejected by the first check that it scores below
    frames: int  # the known frames that the thresholds were set on
    backend: str
    precision: str
    ranges: StoredFile  # JSON: the name of each graph's file, to its Ranges
    reference: StoredFile  # .npz: frames, with their FP32 scores and labels


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    frame: FrameFormat
    classes: Annotated[list[str], msgspec.Meta(min_length=2)]
    ssim_convention: str = SSIM_CONVENTION
    autoencoder: StoredFile | None = None
    gate: StoredFile | None = None
    members: Annotated[list[StoredFile], msgspec.Meta(min_length=1)]
    calibration: Calibration | None = None

    @property
    def checks(self) -> list[Check]:
        """In the order that they are applied."""
        guards: dict[Check, StoredFile | None] = {"ssim": self.autoencoder, "gate": self.gate}
        return [*(check for check, graph in guards.items() if graph), "magnitude", "confidence"]

    @property
    def graphs(self) -> list[StoredFile]:
        return [graph for graph in (self.autoencoder, self.gate, *self.members) if graph]

    @property
    def files(self) -> list[StoredFile]:
        return self.graphs + ([self.calibration.ranges, self.calibration.reference] if self.calibration else [])


class _Versioned(msgspec.Struct):
    format_version: int


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        path = folder / MANIFEST_NAME
        if not path.is_file():
            raise BundleError(f"{folder} is not a bundle: it has no {MANIFEST_NAME}; `vedette train` makes one")
        try:
            text = path.read_text("utf-8-sig")
            version = msgspec.json.decode(text, type=_Versioned).format_version
            if version != FORMAT_VERSION:
                raise BundleError(
                    f"{folder} has format {version} and this release reads {FORMAT_VERSION}; upgrade Vedette"
                )
            manifest = msgspec.json.decode(text, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BundleError(f"{path} is damaged ({error}); copy the bundle again") from error
        if manifest.ssim_convention != SSIM_CONVENTION:
            raise BundleError(f"{path} asks for SSIM as {manifest.ssim_convention!r}; expected {SSIM_CONVENTION!r}")
        return cls(folder, manifest)

    @cached_property
    def id(self) -> str:
        """Changes whenever a network or a threshold does."""
        return hashlib.sha256(msgspec.json.encode(self.manifest)).hexdigest()[:8]

    @property
    def calibration(self) -> Calibration:
        if self.manifest.calibration is None:
            raise BundleError(
                f"{self.folder} has no thresholds yet; run `vedette calibrate {self.folder} --known DATA`"
            )
        return self.manifest.calibration

    def read(self, stored: StoredFile) -> bytes:
        path = self.folder / stored.name
        if not path.is_file():
            raise BundleError(f"{path} is missing; copy the bundle again")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != stored.sha256:
            raise BundleError(f"{path} is damaged: its checksum is not the manifest's; copy the bundle again")
        return content

    def verify(self) -> None:
        for stored in self.manifest.files:
            self.read(stored)

    def ranges(self) -> dict[str, Ranges]:
        return msgspec.json.decode(self.read(self.calibration.ranges), type=dict[str, Ranges])

    def reference(self) -> dict[str, NDArray[Any]]:
        with np.load(io.BytesIO(self.read(self.calibration.reference)), allow_pickle=False) as archive:
            return dict(archive)

    def save(self) -> None:
        """Make this the folder's manifest, and remove the stored files that it no longer names."""
        write_atomically(self.folder / MANIFEST_NAME, msgspec.json.format(msgspec.json.encode(self.manifest)) + b"\n")
        named = {stored.name for stored in self.manifest.files}
        for path in self.folder.iterdir():
            if re.fullmatch(_STORED_NAME, path.name) and path.name not in named:
                path.unlink()


def store(folder: Path, stem: str, suffix: str, content: bytes) -> StoredFile:
    checksum = hashlib.sha256(content).hexdigest()
    stored = StoredFile(f"{stem}.{checksum[:8]}.{suffix}", checksum)
    write_atomically(folder / stored.name, content)
    return stored
