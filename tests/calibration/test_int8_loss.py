"""What calibration holds against INT8, on made scores."""

import numpy as np
import pytest

from vedette.calibration import int8_loss
from vedette.calibration.evidence import NO_LABEL
from vedette.calibration.int8_loss import LossError, Pair
from vedette.runtime.cascade.outcome import Scorecard

FRAMES = 1000
ZEROS = np.zeros(FRAMES, np.intp)
KNOWN, UNKNOWN, NOISE = np.random.default_rng(0).standard_normal((3, FRAMES)) - [[0], [1.4], [0]]


def scored(narrow, exact, check="familiarity"):
    return Pair(Scorecard({check: narrow}, ZEROS), Scorecard({check: exact}, ZEROS), np.arange(FRAMES))


def labelled(lost, gained, confidence=0.9):
    """The truth is 0."""
    narrow, exact, scores = ZEROS.copy(), ZEROS.copy(), {"confidence": np.full(FRAMES, confidence)}
    narrow[:lost], exact[lost : lost + gained] = 1, 1
    return Pair(Scorecard(scores, narrow), Scorecard(scores, exact), np.arange(FRAMES))


def test_labels_may_change_if_no_accuracy_is_lost():
    int8_loss.check_accuracy(labelled(lost=40, gained=38), ZEROS)
    with pytest.raises(LossError, match="8 fewer of 1000"):
        int8_loss.check_accuracy(labelled(lost=9, gained=1), ZEROS)


def test_frames_with_no_label_take_fp32_s_where_it_is_sure():
    int8_loss.check_accuracy(labelled(lost=40, gained=0, confidence=0.6), ZEROS + NO_LABEL)
    with pytest.raises(LossError, match="40 fewer"):
        int8_loss.check_accuracy(labelled(lost=40, gained=0), ZEROS + NO_LABEL)


def test_a_shift_loses_nothing_and_becomes_an_offset():
    known = scored(KNOWN - 0.5 + 0.1 * NOISE, KNOWN)
    int8_loss.check_rejection(known, scored(UNKNOWN - 0.5, UNKNOWN), ["familiarity"])
    assert int8_loss.float_offsets(known, ["familiarity"]) == {"familiarity": pytest.approx(-0.5, abs=0.02)}
    assert not int8_loss.float_offsets(scored(KNOWN + 0.05 * NOISE, KNOWN), ["familiarity"])


@pytest.mark.parametrize(
    ("check", "known", "unknown", "complaint"),
    [
        ("familiarity", KNOWN + 0.3 * NOISE, UNKNOWN, "spreads off"),
        ("familiarity", KNOWN, UNKNOWN + 0.1, "of AUROC"),
        ("confidence", KNOWN - 0.5, UNKNOWN - 0.5, "spreads off"),  # no offset can be added to it
    ],
)
def test_lost_rejection_is_refused(check, known, unknown, complaint):
    with pytest.raises(LossError, match=complaint):
        int8_loss.check_rejection(scored(known, KNOWN, check), scored(unknown, UNKNOWN, check), [check])
