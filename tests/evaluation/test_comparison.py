import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import binom

import vedette
from tests.command import command
from vedette.bundle import Bundle
from vedette.calibration.calibrate import change_keep
from vedette.data import signs
from vedette.errors import InputError
from vedette.evaluation.comparison import compare
from vedette.evaluation.evaluate import Evaluation
from vedette.evaluation.frame_sets import FrameSets
from vedette.evaluation.paired_test import chance_of_gain

SMALL = Path(__file__).parents[1] / "released/format-2/trained"  # four of the demo's classes, at half its size


@pytest.mark.parametrize("seed", range(20))
def test_the_chance_is_the_share_of_all_flips_of_groups_that_gain_as_much(seed):
    rng = np.random.default_rng(seed)
    changes, groups = rng.integers(-1, 2, 1 + 2 * seed), rng.integers(0, 8, 1 + 2 * seed)
    totals = [changes[groups == group].sum() for group in range(8)]
    flipped = np.array(list(itertools.product((1, -1), repeat=8))) @ totals
    assert chance_of_gain(changes, 7 * groups) == pytest.approx((flipped >= changes.sum()).mean())


def test_with_a_group_for_each_frame_it_is_mcnemar_s_test():
    changes = np.repeat([1, -1, 0], [50_400, 49_600, 1000])
    assert chance_of_gain(changes, np.arange(len(changes))) == pytest.approx(binom.sf(50_399, 100_000, 0.5))
    assert chance_of_gain(np.zeros(3, int), np.arange(3)) == 1


@pytest.fixture
def compared(cpu_cascade, known_signs, tmp_path):
    np.savez(tmp_path / "known.npz", images=known_signs[0][:500], labels=known_signs[1][:500], classes=signs.KNOWN)
    frames, labels = signs.render(signs.UNKNOWN, 40, seed=3)
    np.savez(tmp_path / "unknown.npz", images=frames, labels=labels, classes=signs.UNKNOWN)

    def compared(old, new, known="known.npz", unknown=("unknown.npz",), tolerance=0):
        sides = []
        for folder in (old, new):
            with vedette.load(folder, cpu_cascade.options.backend) as cascade:
                sets = FrameSets(tmp_path / known, [tmp_path / each for each in unknown], cascade.bundle.manifest.frame)
                sides.append(Evaluation(cascade, sets.known, sets.unknown))
        return compare(*sides, sets, tolerance)

    return compared


def swapped(folder, first, second):
    names = [{first: second, second: first}.get(name, name) for name in signs.KNOWN]
    Bundle(folder, replace(Bundle.open(folder).manifest, classes=names)).save()
    return folder


def test_two_broken_classes_fail_the_command_and_their_frames_are_named(
    compared, demo_bundle, bundle_copy, cpu_cascade, known_signs, tmp_path
):
    arguments = demo_bundle, swapped(bundle_copy, "stop", "yield"), "--known", "known.npz", "--json"
    result = subprocess.run(command("compare", *arguments), cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    found = json.loads(result.stdout)
    assert {each["name"] for each in found["classes"] if each["verdict"] == "worse"} == {"stop", "yield"}
    labels = [each.label for each in cpu_cascade.classify(known_signs[0][:500])]
    expected = {f"known.npz, frame {row}" for row, label in enumerate(labels) if label in ("stop", "yield")}
    assert {each["file"] for each in found["changed"]} == expected
    assert "give --unknown" in result.stderr


def test_letting_more_unknowns_through_is_worse_unless_it_is_tolerated(compared, demo_bundle, bundle_copy):
    change_keep(Bundle.open(bundle_copy), 0.995)
    found = compared(demo_bundle, bundle_copy)
    assert found.is_worse
    assert [each.verdict for each in found.totals] == ["better", "worse"]
    assert any("--keep" in warning for warning in found.warnings)
    assert not compared(demo_bundle, bundle_copy, tolerance=1).is_worse


def test_many_frames_of_one_object_are_one_piece_of_evidence(compared, demo_bundle, bundle_copy, known_signs, tmp_path):
    frames, labels = (each[:500] for each in known_signs)
    np.savez(tmp_path / "tracks.npz", images=frames, labels=labels, classes=signs.KNOWN, groups=labels)
    found = compared(demo_bundle, swapped(bundle_copy, "stop", "yield"), "tracks.npz", [])
    assert found.totals[0].worse > 30
    assert not found.is_worse
    assert "too few objects were tried to be sure: 'stop', 'yield'" in found.warnings[0]
    np.savez(tmp_path / "few.npz", images=frames[:50], labels=[0] * 50, classes=["stop"], groups=np.arange(50) % 6)
    with pytest.raises(InputError, match="only 6 distinct pictures"):
        compared(demo_bundle, demo_bundle, "few.npz", [])


def test_a_class_that_is_added_is_a_gain_and_one_that_is_dropped_a_loss(compared, demo_bundle, tmp_path):
    few = Bundle.open(SMALL).manifest.classes
    for name, classes in {"few.npz": few, "once-unknown.npz": ["roundabout", "stop"]}.items():
        frames, labels = signs.render(classes, 30, seed=6)
        np.savez(tmp_path / name, images=frames, labels=labels, classes=classes)
    grown = compared(SMALL, demo_bundle, "few.npz", ["once-unknown.npz"])
    assert (grown.old.frame != grown.new.frame, grown.losses) == (True, [])
    assert {(each.name, each.verdict) for each in grown.classes if each.kind == "added"} == {
        ("roundabout", "better"),
        ("stop", "better"),
    }
    shrunk = compared(demo_bundle, SMALL, "few.npz", ["once-unknown.npz"])
    assert shrunk.is_worse
    assert "it lacks 'general caution'" in shrunk.losses[-1]
    assert "'roundabout'" not in shrunk.losses[-1]
