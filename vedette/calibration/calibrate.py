"""`vedette calibrate`: measure, fit, save."""

import logging

import msgspec
import numpy as np
from msgspec.structs import replace

from vedette.bundle import Bundle, Calibration, store, store_arrays
from vedette.calibration import exit_rule
from vedette.calibration.fit import Fit, cuts_for, fit
from vedette.calibration.measure import Measurements, measure
from vedette.data.datasets import Dataset
from vedette.errors import InputError
from vedette.images import Pixels
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.cascade.outcome import passes

log = logging.getLogger(__name__)

DEFAULT_KEEP = 0.99
_MOST_FRAMES = 100_000  # of each kind; more would fill memory with votes, and move no threshold
_BLANK_LEVELS, _MOST_BLANK_SHARE = 2, 0.05


def calibrate(
    bundle: Bundle,
    known: Dataset,
    unknown: Pixels | None = None,
    keep: float | None = DEFAULT_KEEP,
    *,
    exit_budget: float = exit_rule.DEFAULT_BUDGET,
    remeasure: bool = False,
    store_frames: bool = False,
    engines: EngineOptions = EngineOptions(),
) -> Bundle:
    """Save new thresholds, set on the engines that will serve. `known` must be frames that the networks never saw.

    With `keep` None, the share with the largest TPR − FPR against `unknown` is taken. A bundle that was calibrated
    before keeps its INT8 ranges and members' order, and so its engines, unless `remeasure` is set.
    """
    manifest, known = bundle.manifest, _usable(known)
    unknown = None if unknown is None else unknown[:: 1 + len(unknown) // _MOST_FRAMES]
    if keep is None and unknown is None:
        raise InputError("the largest TPR − FPR can only be found against unknown frames; give --unknown DATA")
    cuts_for(manifest, len(known), 0.5 if keep is None else keep, exit_budget)  # refuses before the slow step

    anew = remeasure or manifest.calibration is None
    measured = measure(bundle, known, unknown, engines, anew, store_frames)
    fitted = fit(manifest, measured, keep, exit_budget, reorder=anew)
    calibrated = save(bundle, measured, fitted)

    if (
        manifest.calibration
        and (old := passes(measured.known.card.scores, manifest.calibration.thresholds).mean()) < 0.5
    ):
        log.warning("the old thresholds kept only %.0f%% of these frames; are they of the bundle's classes?", 100 * old)
    if unknown is not None:
        accepted = passes(measured.others.card.scores, fitted.thresholds).mean()
        log.info("these thresholds accept %.1f%% of the %d unknown frames", 100 * accepted, len(unknown))
    return calibrated


def save(bundle: Bundle, measured: Measurements, fitted: Fit) -> Bundle:
    folder, manifest = bundle.folder, bundle.manifest
    calibration = Calibration(
        keep=fitted.keep,
        keep_interval=fitted.keep_interval,
        thresholds=fitted.thresholds,
        deciles=fitted.deciles,
        frames=len(measured.groups),
        backend=str(measured.engines.backend),
        precision=str(measured.engines.precision),
        exit_rule=fitted.exit_rule,
        ranges=store(folder, "ranges", "json", msgspec.json.encode(measured.ranges)),
        reference=store_arrays(folder, "reference", **measured.reference.arrays()),
        scores=store_arrays(folder, "scores", scores=measured.known.card.table),
    )
    members = [manifest.members[index] for index in fitted.member_order]
    calibrated = Bundle(folder, replace(manifest, members=members, calibration=calibration))
    calibrated.save()
    return calibrated


def _usable(known: Dataset) -> Dataset:
    if len(known) > _MOST_FRAMES:
        known = known.take(np.sort(np.random.default_rng(0).permutation(len(known))[:_MOST_FRAMES]))
    # One dropped camera frame would set a threshold that lets every blank through. Many are the data's nature.
    blank = (known.frames.max(axis=(1, 2)) - known.frames.min(axis=(1, 2))).max(axis=1) <= _BLANK_LEVELS
    if 0 < blank.mean() < _MOST_BLANK_SHARE:
        log.warning("leaving out %d blank frames", blank.sum())
        return known.take(~blank)
    return known
