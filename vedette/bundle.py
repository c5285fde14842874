"""The bundle: one folder with a manifest, an FP32 ONNX graph for each network, and what calibration found.

Files are named after their content and the manifest is replaced last, so a kill leaves the old bundle or the new one.
"""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from filelock import FileLock, Timeout
from msgspec import UNSET, UnsetType
from msgspec.structs import replace
from numpy.typing import NDArray

from vedette.errors import BundleError
from vedette.images import FrameFormat
from vedette.quality import Quality
from vedette.storage import write_atomically

FORMAT_VERSION = 4
_READABLE_VERSIONS = 1, 2, 3, 4  # each only adds keys
MANIFEST_NAME = "manifest.json"
_EARLIER_FOLDER = "earlier"
_MOST_EARLIER = 10
SSIM_CONVENTION = "Wang 2004: 11x11 Gaussian, sigma 1.5, population variance, full windows, range 255"

_STORED_NAME = r"[a-z0-9-]+\.[0-9a-f]{8}\.(onnx|json|npz)"

FRAMES = "frames"
"""What a tier reads, unless it names an earlier tier."""

SCOUT = "scout"
"""The kind of the tier that estimates what the ensemble would say."""

Check = str
Triple = tuple[float, float, float]
"""For the magnitude, the margin and the familiarity."""
ENSEMBLE_CHECKS: tuple[Check, ...] = "magnitude", "confidence", "familiarity"


class Channels(msgspec.Struct, frozen=True, omit_defaults=True):
    """What each channel of a layer's input holds."""

    lows: list[float]
    highs: list[float]
    means: list[float]
    are_pixels: bool = False  # whether they only take the 256 evenly spaced values from low to high


Ranges = dict[str, tuple[float, float] | Channels]
"""The lowest and highest value of each quantised tensor in one graph. A layer whose input has none stays in FP32."""


class StoredFile(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=f"^{_STORED_NAME}$")]  # so a manifest cannot point outside its folder
    sha256: str


class TierSpec(msgspec.Struct, frozen=True):
    """One step of the cascade. vedette.runtime.cascade has a class for each kind."""

    kind: str
    graphs: Annotated[list[StoredFile], msgspec.Meta(min_length=1)]  # but for members, each reads the one before
    checks: list[Check] = []  # what it scores, in the order that they are checked
    reads: str = FRAMES  # or the kind of the earlier tier whose features it takes


class ExitRule(msgspec.Struct, frozen=True):
    """See early_exit.py. The lists have a row for each number of members run, from 1 to all but one."""

    budget: float  # the share of decisions that it was allowed to change
    accept_sigmas: float
    reject_sigmas: float
    spreads: list[Triple]
    unsettled: list[float]  # the share of known frames that could not leave
    scout_weights: list[Triple] | UnsetType = UNSET  # how far the statistics are moved towards the scout's


class ScoutRule(msgspec.Struct, frozen=True):
    """See scout.py."""

    budget: float  # which it shares with the members' early exit
    accept_sigmas: float
    reject_sigmas: float
    slopes: Triple  # with the offsets, from its statistics to the ensemble's
    offsets: Triple
    widenings: Triple  # its true errors, over those that it expects
    settled: float  # the share of known frames
    deciles: dict[Check, list[float]]  # of accepted frames' scores, when some are the scout's


class ObjectRule(msgspec.Struct, frozen=True):
    """See runtime/tracks/evidence.py."""

    keep: float  # the share of known objects
    tracks: int  # that it was set on
    threshold: float  # for a track's score
    spread: Annotated[float, msgspec.Meta(ge=0)]  # of the frames' scores within a track
    likeness: Annotated[float, msgspec.Meta(ge=0, lt=1)]  # the correlation of each frame's score with the next's


class Calibration(msgspec.Struct, frozen=True):
    keep: float
    keep_interval: tuple[float, float]  # 95%, for the share of new known frames that these thresholds keep
    thresholds: dict[Check, float]  # a frame is rejected by the first check that it scores below
    deciles: dict[Check, list[float]]  # of the scores of the frames that were accepted
    frames: int  # the known frames that the thresholds were set on
    backend: str
    precision: str
    exit_rule: ExitRule | None
    ranges: StoredFile  # JSON: the name of each graph's file, to its Ranges
    reference: StoredFile  # .npz: frames, with their FP32 scores and labels
    scores: StoredFile  # .npz: the known frames' scores, from which thresholds for any other share follow
    objects: ObjectRule | UnsetType = UNSET  # if the known frames came in enough tracks
    # What floating-point engines add to their scores, so that thresholds which were set in INT8 keep the same frames.
    float_offsets: dict[Check, float] | UnsetType = UNSET
    scout_rule: ScoutRule | UnsetType = UNSET

    @property
    def exit_budget(self) -> float:
        rule = self.exit_rule or self.scout_rule
        return rule.budget if rule else 0


class Backbone(msgspec.Struct, frozen=True):
    """The pretrained network that a trunk was made from."""

    name: str
    licence: str
    layers: str


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    frame: FrameFormat
    classes: Annotated[list[str], msgspec.Meta(min_length=2)]
    autoencoder: StoredFile | None = None
    reconstruction_error: Literal["ssim", "rmse"] = "ssim"
    ssim_convention: str = SSIM_CONVENTION
    gate: StoredFile | None = None
    members: Annotated[list[StoredFile], msgspec.Meta(min_length=1)]  # in the order that they run
    objectosphere: bool = False  # whether the members were trained to give unknowns a small magnitude
    fusion: StoredFile | None = None  # .npz: the Weighted Model Calibration network; without it, logits are averaged
    calibration: Calibration | None = None
    # Keys from after format 1 are UNSET when absent, so that an older bundle encodes as it did and keeps its id.
    further_tiers: list[TierSpec] | UnsetType = UNSET  # between the gate and the members
    members_read: str | UnsetType = UNSET
    training_pictures: list[int] | UnsetType = UNSET  # distinct ones, for each class
    # Percentiles of how familiar left-out classes were, each as the share of known frames that were less so.
    lookalike_ranks: list[float] | UnsetType = UNSET
    quality: Quality | UnsetType = UNSET
    backbone: Backbone | UnsetType = UNSET
    fitted_frames: StoredFile | UnsetType = UNSET  # .npz: digests of the frames that networks or a distance learned
    scout_frames: StoredFile | UnsetType = UNSET  # the same, for a scout that was added to a calibrated bundle
    highest_thresholds: dict[Check, float] | UnsetType = UNSET
    student: Backbone | UnsetType = UNSET  # the frozen network that the scout builds on
    # As `lookalike_ranks`, by the scout's familiarity. A look-alike that the ensemble accepts too counts as 0.
    scout_lookalike_ranks: list[float] | UnsetType = UNSET

    def __post_init__(self) -> None:
        readable = [FRAMES]
        for tier in self.tiers:
            if tier.reads not in readable or tier.kind in readable:
                raise ValueError(f"its {tier.kind} tier comes twice, or reads {tier.reads!r}, which is no earlier tier")
            readable.append(tier.kind)
        for stored, pattern in self._file_patterns():
            if not fnmatch(stored.name, pattern):
                raise ValueError(f"it names {stored.name} where {pattern} belongs")
        if len(set(self.checks)) < len(self.checks):
            raise ValueError(f"its checks are {self.checks}; expected each once")
        if self.training_pictures and len(self.training_pictures) != len(self.classes):
            raise ValueError(f"it names {len(self.classes)} classes, but was trained on {len(self.training_pictures)}")
        if not (found := self.calibration):
            return
        if not found.thresholds or not set(found.thresholds) <= set(self.checks):
            raise ValueError(f"it has thresholds for {list(found.thresholds)}; expected some of {self.checks}")
        rule = found.exit_rule
        lengths = {len(rule.spreads), len(rule.unsettled), len(rule.scout_weights or rule.spreads)} if rule else set()
        if lengths - {len(self.members) - 1}:
            raise ValueError(f"its early-exit rule was not fitted to {len(self.members)} members")
        if rule and rule.scout_weights and not self.is_symbiotic:
            raise ValueError("its early-exit rule needs a scout that it lacks")

    @property
    def scout(self) -> TierSpec | None:
        return next((tier for tier in self.further_tiers or () if tier.kind == SCOUT), None)

    @property
    def trunk(self) -> StoredFile | None:
        return next((tier.graphs[0] for tier in self.further_tiers or () if tier.kind == "trunk"), None)

    @property
    def is_symbiotic(self) -> bool:
        """Whether the guards are part of a scout, which therefore always runs."""
        return bool(self.scout and self.scout.checks)

    @property
    def tiers(self) -> list[TierSpec]:
        """In the order that they run."""
        tiers = [TierSpec("autoencoder", [self.autoencoder], [self.reconstruction_error])] if self.autoencoder else []
        tiers += [TierSpec("gate", [self.gate], ["gate"])] if self.gate else []
        ensemble = TierSpec("ensemble", self.members, list(ENSEMBLE_CHECKS), self.members_read or FRAMES)
        return [*tiers, *(self.further_tiers or ()), ensemble]

    @property
    def checks(self) -> list[Check]:
        """Every score, in the order that they are checked."""
        return [check for tier in self.tiers for check in tier.checks]

    @property
    def graphs(self) -> list[StoredFile]:
        return [graph for tier in self.tiers for graph in tier.graphs]

    @property
    def files(self) -> list[StoredFile]:
        return [stored for stored, _ in self._file_patterns()]

    def _file_patterns(self) -> list[tuple[StoredFile, str]]:
        others = {
            "fusion.*.npz": self.fusion,
            "fitted.*.npz": self.fitted_frames or None,
            "taught.*.npz": self.scout_frames or None,
        }
        if found := self.calibration:
            others |= {"ranges.*.json": found.ranges, "reference.*.npz": found.reference, "scores.*.npz": found.scores}
        return [(graph, "*.onnx") for graph in self.graphs] + [(file, name) for name, file in others.items() if file]


class _Versioned(msgspec.Struct):
    format_version: int


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path, manifest_name: str = MANIFEST_NAME) -> "Bundle":
        path = folder / manifest_name
        if not path.is_file():
            raise BundleError(f"{folder} is not a bundle: it has no {MANIFEST_NAME}; `vedette train` makes one")
        try:
            text = _inside(folder, path).read_text("utf-8-sig")
            version = msgspec.json.decode(text, type=_Versioned).format_version
            if version not in _READABLE_VERSIONS:
                raise BundleError(
                    f"{folder} has format {version} and this release reads up to {FORMAT_VERSION}; upgrade Vedette"
                )
            manifest = msgspec.json.decode(text, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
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
        content = _inside(self.folder, path).read_bytes()
        if hashlib.sha256(content).hexdigest() != stored.sha256:
            raise BundleError(f"{path} is damaged: its checksum is not the manifest's; copy the bundle again")
        return content

    def verify(self) -> None:
        for stored in self.manifest.files:
            self.read(stored)

    def ranges(self) -> dict[str, Ranges]:
        return msgspec.json.decode(self.read(self.calibration.ranges), type=dict[str, Ranges])

    def arrays(self, stored: StoredFile) -> dict[str, NDArray[Any]]:
        with np.load(io.BytesIO(self.read(stored)), allow_pickle=False) as archive:
            return dict(archive)

    def earlier(self) -> list["Bundle"]:
        """The calibrated bundles that this one replaced, newest first."""
        return [bundle for _, bundle in self._earlier_by_path()]

    def save(self) -> None:
        """Make this the folder's manifest. The one that it replaces is kept, and files that none names are removed."""
        with writing(self.folder):
            self._keep_replaced()
            write_atomically(self.folder / MANIFEST_NAME, _as_text(self.manifest))
            kept = {self.id: self}
            for path, bundle in self._earlier_by_path():
                if cleaned := bundle._without_pictures(self.manifest):
                    write_atomically(path, _as_text(cleaned.manifest))
                    bundle = cleaned
                if bundle.id in kept or len(kept) > _MOST_EARLIER:
                    path.unlink()
                else:
                    kept[bundle.id] = bundle
            named = {stored.name for bundle in kept.values() for stored in bundle.manifest.files}
            for path in self.folder.iterdir():
                if re.fullmatch(_STORED_NAME, path.name) and path.name not in named:
                    path.unlink()

    def _keep_replaced(self) -> None:
        try:
            old = Bundle.open(self.folder).manifest
        except BundleError:  # there is none, or none worth keeping
            return
        if not old.calibration:
            return
        serial = max((int(path.stem) for path, _ in self._earlier_by_path()), default=0) + 1
        write_atomically(self.folder / _EARLIER_FOLDER / f"{serial:06}.json", _as_text(old))

    def _without_pictures(self, newer: Manifest) -> "Bundle | None":
        """Format 1's reference holds the user's pictures. A newer one for the same networks serves as well."""
        own = self.manifest
        if not (own.format_version == 1 < newer.format_version and own.calibration and newer.calibration):
            return None
        if set(own.graphs) != set(newer.graphs):
            return None
        calibration = replace(own.calibration, reference=newer.calibration.reference)
        return Bundle(self.folder, replace(own, format_version=newer.format_version, calibration=calibration))

    def _earlier_by_path(self) -> Iterator[tuple[Path, "Bundle"]]:
        for path in sorted((self.folder / _EARLIER_FOLDER).glob("[0-9]" * 6 + ".json"), reverse=True):
            with suppress(BundleError):  # a damaged one must not stop the bundle from being calibrated
                yield path, Bundle.open(self.folder, f"{_EARLIER_FOLDER}/{path.name}")


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Held from reading a bundle to saving it, or one writer would remove the other's new files. It nests."""
    lock = FileLock(folder.resolve() / ".lock", timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise BundleError(f"another `train` or `calibrate` is writing to {folder}; wait for it to finish") from None
    try:
        yield
    finally:
        lock.release()


def _as_text(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def _inside(folder: Path, path: Path) -> Path:
    if not path.resolve().is_relative_to(folder.resolve()):
        raise BundleError(f"{path} is a link to a file outside the bundle; copy the bundle with `cp -rL`")
    return path


def store(folder: Path, stem: str, suffix: str, content: bytes) -> StoredFile:
    checksum = hashlib.sha256(content).hexdigest()
    stored = StoredFile(f"{stem}.{checksum[:8]}.{suffix}", checksum)
    write_atomically(folder / stored.name, content)
    return stored


def store_arrays(folder: Path, stem: str, **arrays: Any) -> StoredFile:
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return store(folder, stem, "npz", content.getvalue())
