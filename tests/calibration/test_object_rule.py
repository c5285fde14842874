import dataclasses
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from vedette.bundle import Bundle, store_arrays
from vedette.calibration import object_rule
from vedette.calibration.calibrate import change_keep
from vedette.calibration.evidence import Evidence, Scored
from vedette.runtime.cascade.outcome import Scorecard
from vedette.runtime.tracks.evidence import TrackEvidence

THRESHOLDS = {"gate": 0.5, "familiarity": -1.0}


def tracks(count, seed, frames=40, likeness=0.6, spread=0.3):
    """Each object's own level, and noise that carries over from frame to frame."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(0, spread, (count, frames))
    for frame in range(1, frames):
        noise[:, frame] = likeness * noise[:, frame - 1] + np.sqrt(1 - likeness**2) * noise[:, frame]
    return rng.normal(0, 0.5, (count, 1)) + noise


def evidence_of(scores, left_out=0):
    """The tracks are interleaved, as one camera's are."""
    flat, labels = scores.T.ravel(), np.zeros(scores.size, np.int64)
    card = Scorecard({"gate": np.ones_like(flat), "familiarity": flat}, labels)
    groups = np.tile(np.arange(len(scores)), scores.shape[1])
    return Evidence(list(THRESHOLDS), Scored(card, None), labels, groups, None, None, left_out)


def is_kept(rule, scores):
    evidence = TrackEvidence(rule)
    for score in scores:
        evidence.add("stop", score)
        if evidence.is_settled:
            break
    return evidence.is_accepted


@pytest.mark.parametrize("keep", [0.8, 0.97])
def test_new_objects_are_kept_as_promised(keep):
    rule = object_rule.fit(evidence_of(tracks(1000, 0)), THRESHOLDS, keep)
    kept = np.mean([is_kept(rule, scores) for scores in tracks(3000, 1).tolist()])
    assert kept == pytest.approx(keep, abs=3 * np.sqrt(keep * (1 - keep) / 750))
    assert (rule.spread, rule.likeness) == pytest.approx((0.3, 0.6), rel=0.15)


def test_frames_that_were_left_out_count_as_lost_objects():
    whole, partial = (object_rule.fit(evidence_of(tracks(100, 0), out), THRESHOLDS, 0.9) for out in (0, 200))
    assert partial.threshold < whole.threshold


@pytest.mark.parametrize("scores", [tracks(500, 0, frames=1), tracks(500, 0, frames=2), tracks(30, 0)])
def test_single_pictures_or_too_few_tracks_give_no_rule(scores):
    assert object_rule.fit(evidence_of(scores), THRESHOLDS, 0.97) is None


def test_a_bundle_s_keep_for_objects_follows_only_a_stated_keep(demo_bundle, tmp_path):
    bundle = Bundle.open(shutil.copytree(demo_bundle, tmp_path / "bundle"))
    evidence = Evidence.stored_in(bundle)
    in_tracks = dataclasses.replace(evidence, groups=np.arange(len(evidence.groups)) // 5)
    calibration = replace(bundle.calibration, scores=store_arrays(bundle.folder, "scores", **in_tracks.arrays()))
    bundle = change_keep(Bundle(bundle.folder, replace(bundle.manifest, calibration=calibration)), "auto")
    lenient = Bundle.open(bundle.folder).calibration.objects
    assert lenient.keep >= 0.98 and change_keep(bundle, None).calibration.objects == lenient
    strict = change_keep(bundle, 0.8).calibration.objects
    assert strict.keep == 0.8 and strict.threshold > lenient.threshold
