"""`vedette calibrate`: measure, fit, save."""

import dataclasses
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from vedette.bundle import FORMAT_VERSION, Bundle, Calibration, Manifest, Ranges, store, store_arrays, writing
from vedette.calibration import checks, exit_rule, fitted_frames, verdict
from vedette.calibration.evidence import Evidence
from vedette.calibration.fit import Fit, Keep, check_enough_frames, exits_early, fit, least_cuts
from vedette.calibration.measure import Measurements, against_unknown, measure
from vedette.data.datasets import Dataset
from vedette.errors import InputError
from vedette.images import Pixels
from vedette.runtime.backends.base import EngineOptions

if TYPE_CHECKING:
    from vedette.calibration.held_out import HeldOut

_MOST_FRAMES = 100_000  # of each kind; more would fill memory with votes, and move no threshold


def calibrate(
    bundle: Bundle,
    known: Dataset,
    unknown: Pixels | None = None,
    keep: Keep = "auto",
    *,
    exit_budget: float | None = None,
    remeasure: bool = False,
    store_frames: bool = False,
    engines: EngineOptions = EngineOptions(),
    held_out: "HeldOut | None" = None,
    measured_ranges: dict[str, Ranges] | None = None,
) -> Bundle:
    """Save new thresholds, set on the engines that will serve.

    `known` must be frames that the networks never saw, or come with their `held_out` scores. A bundle that was
    calibrated before keeps its INT8 ranges and members' order, and so its engines, unless `remeasure` is set or
    labelled frames give an imported model a new distance. `measured_ranges` are of graphs from another bundle.
    """
    manifest = bundle.manifest
    exit_budget = exit_rule.default_budget(manifest) if exit_budget is None else exit_budget
    if len(known) > _MOST_FRAMES:
        known = known.take(np.sort(np.random.default_rng(0).permutation(len(known))[:_MOST_FRAMES]))
    unknown = None if unknown is None else _thinned(unknown)
    needed_cuts = least_cuts(len(checks.guards(manifest)), manifest.objectosphere, exits_early(manifest, exit_budget))
    check_enough_frames(len(known), keep, needed_cuts)  # before the slow step

    with writing(bundle.folder):
        refitted = None
        if not manifest.training_pictures:
            from vedette.calibration import imported  # ONNX's libraries are slow to import

            refitted = imported.with_distance(bundle, known, engines)
        if refitted:
            bundle, known, held_out = refitted
        elif not held_out:
            known = fitted_frames.left_out_of(known, bundle)
        anew = remeasure or bool(refitted) or not manifest.calibration
        measured = measure(bundle, known, unknown, engines, anew, store_frames, held_out, measured_ranges)
        return save(bundle, measured, fit(bundle.manifest, measured.evidence, keep, exit_budget))


def _thinned(frames: Pixels) -> Pixels:
    return frames[:: 1 + len(frames) // _MOST_FRAMES]


def save(bundle: Bundle, measured: Measurements, fitted: Fit) -> Bundle:
    folder, evidence = bundle.folder, measured.evidence
    calibration = Calibration(
        **_fitted_fields(fitted),
        frames=len(evidence.groups),
        backend=str(measured.engines.backend),
        precision=str(measured.engines.precision),
        ranges=store(folder, "ranges", "json", msgspec.json.encode(measured.ranges)),
        reference=store_arrays(folder, "reference", **measured.reference.arrays()),
        scores=store_arrays(folder, "scores", **evidence.arrays()),
        float_offsets=measured.float_offsets or msgspec.UNSET,
    )
    members = [bundle.manifest.members[index] for index in measured.member_order]
    manifest = replace(bundle.manifest, format_version=FORMAT_VERSION, members=members, calibration=calibration)
    return _saved_with_verdict(bundle, manifest, evidence, fitted)


def change_keep(
    bundle: Bundle, keep: Keep | None, exit_budget: float | None = None, unknown: Pixels | None = None
) -> Bundle:
    """Fit again, on the known frames' scores that the bundle stores. A `keep` or `exit_budget` of None is its own."""
    evidence, own_budget = Evidence.stored_in(bundle), bundle.calibration.exit_budget
    if unknown is not None:
        evidence = against_unknown(bundle, _thinned(unknown))
        scores = store_arrays(bundle.folder, "scores", **evidence.arrays())
        bundle = Bundle(bundle.folder, replace(bundle.manifest, calibration=replace(bundle.calibration, scores=scores)))
    budget = own_budget if exit_budget is None else exit_budget
    can_refit = evidence.known.prefixes or bundle.manifest.scout
    if budget != own_budget and exits_early(bundle.manifest, budget) and not can_refit:
        raise InputError(f"{bundle.folder} stores too little to fit early exit anew; give --known DATA")
    fitted = fit(bundle.manifest, evidence, bundle.calibration.keep if keep is None else keep, budget)
    if keep is None:  # objects may have a keep of their own
        fitted = dataclasses.replace(fitted, object_rule=bundle.calibration.objects or None)
    manifest = replace(bundle.manifest, calibration=replace(bundle.calibration, **_fitted_fields(fitted)))
    return _saved_with_verdict(bundle, manifest, evidence, fitted)


def restore(bundle: Bundle, earlier_id: str) -> Bundle:
    by_id = {each.id: each for each in bundle.earlier()}
    if earlier_id not in by_id:
        raise InputError(f"{bundle.folder} has no earlier calibration {earlier_id!r}; it has {list(by_id) or 'none'}")
    by_id[earlier_id].verify()
    by_id[earlier_id].save()
    return by_id[earlier_id]


def _fitted_fields(fitted: Fit) -> dict[str, Any]:
    return {
        "keep": fitted.chosen.keep,
        "keep_interval": fitted.keep_interval,
        "thresholds": fitted.chosen.thresholds,
        "deciles": fitted.deciles,
        "exit_rule": fitted.rules.members,
        "scout_rule": fitted.rules.scout or msgspec.UNSET,
        "objects": fitted.object_rule or msgspec.UNSET,
    }


def _saved_with_verdict(bundle: Bundle, manifest: Manifest, evidence: Evidence, fitted: Fit) -> Bundle:
    saved = Bundle(bundle.folder, replace(manifest, quality=verdict.judge(manifest, evidence, fitted)))
    saved.save()
    return saved
