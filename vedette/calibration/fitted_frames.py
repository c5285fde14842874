"""Which frames a bundle was fitted to. They score better than new ones, so they must not set thresholds."""

import hashlib
import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vedette.bundle import Bundle, StoredFile, store_arrays
from vedette.data.datasets import Dataset
from vedette.errors import InputError
from vedette.images import Pixels
from vedette.runtime.cascade.outcome import Scorecard

log = logging.getLogger(__name__)


def digests(frames: Pixels) -> NDArray[np.int64]:
    return np.frombuffer(b"".join(hashlib.sha256(frame.tobytes()).digest()[:8] for frame in frames), "<i8")


def record(folder: Path, frames: Pixels, stem: str = "fitted") -> StoredFile:
    return store_arrays(folder, stem, digests=np.unique(digests(frames)))


def are_among(frames: Pixels, bundle: Bundle, recorded: StoredFile) -> NDArray[np.bool_]:
    return np.isin(digests(frames), bundle.arrays(recorded)["digests"])


def left_out_of(known: Dataset, bundle: Bundle) -> Dataset:
    if not (stored := bundle.manifest.fitted_frames):
        return known
    is_fitted = are_among(known.frames, bundle, stored)
    if is_fitted.all():
        raise InputError(
            f"{bundle.folder} was fitted to these very frames, so they would make its thresholds too strict; give"
            " others, or leave out --known: --keep and --unknown work without it"
        )
    if is_fitted.any():
        log.warning("leaving out the %d frames that %s was fitted to", is_fitted.sum(), bundle.folder)
    return known.take(~is_fitted) if is_fitted.any() else known


def without_taught_estimates(card: Scorecard, frames: Pixels, bundle: Bundle) -> Scorecard:
    """A frame that taught the scout may still set the thresholds, but it cannot show how good the scout is."""
    if not (stored := bundle.manifest.scout_frames) or card.estimates is None:
        return card
    estimates = card.estimates.copy()
    estimates["statistics"][are_among(frames, bundle, stored)] = np.nan
    return Scorecard(card.scores, card.labels, estimates)
