import tracemalloc

import pytest

from tests.runtime.tracks.scripted import CLEAR, STRANGE, Scripted, with_rule
from vedette.errors import InputError
from vedette.runtime.tracks import table
from vedette.runtime.tracks.evidence import MOST_FRAMES


@pytest.fixture
def camera(demo_bundle):
    return Scripted(demo_bundle)


@pytest.mark.parametrize(("score", "label"), [(CLEAR, "stop"), (STRANGE, None)])
def test_a_settled_track_is_scored_no_more_and_has_one_event(camera, score, label):
    frames = camera.settle(score)
    later = [camera.see(-score) for _ in range(40)]
    assert {(each.label, each.settled, each.members, each.track) for each in later} == {(label, True, 0, 1)}
    camera.tracks.end_all()
    assert 1 < frames == camera.scored <= 5 and camera.events() == [(label, "settled")]


def test_the_score_is_the_mean_and_a_frame_of_another_label_counts_as_the_floor(camera):
    assert [camera.see(score).scores["familiarity"] for score in (1.0, 0.0, -0.4)] == [1.0, 0.5, 0.2]
    assert camera.see(2.0, "yield").scores["familiarity"] == pytest.approx((1.0 + 0.0 - 0.4 - 2.0) / 4)


def test_an_object_that_comes_into_view_blurred_is_kept(camera):
    answers = [camera.see(score) for score in (STRANGE, -1, 1, 2, 3, 3, 3, 3)]
    assert answers[0].status == "rejected" and (answers[-1].label, answers[-1].settled) == ("stop", True)


def test_rejected_frames_can_add_up_to_a_known_object(demo_bundle):
    assert Scripted(demo_bundle, threshold=-5.0).see(-1.0).label == "stop"


def test_frames_that_are_alike_say_less(demo_bundle):
    unrelated, alike = (Scripted(demo_bundle, likeness=each).settle(0.9) for each in (0.0, 0.6))
    assert unrelated < alike < Scripted(demo_bundle, likeness=0.6).settle(0.9, moves=False)


def test_a_track_on_the_threshold_settles_in_the_end(camera):
    assert camera.settle(1e-4) == MOST_FRAMES


def test_a_track_that_ends_unsettled_names_its_best_frame(camera):
    for place, score in enumerate([0.1, 0.7, 0.2]):
        camera.see(score, x=place, stream={"gate": 2}, captured_at=100.0 + place)
    camera.tracks.expire(camera.tracks.timeout_s)
    assert camera.events() == []
    camera.tracks.expire(camera.tracks.timeout_s + 0.1)
    (event,) = camera.tracks.take_events()
    assert (event.stream, event.track, event.label, event.settled) == ({"gate": 2}, 1, "stop", False)
    assert (event.id, event.box, event.captured_at, event.frames) == (1, (1, 0, 32, 32), 101.0, 3)


def test_tracks_are_kept_by_stream_and_unnamed_streams_by_sender(camera):
    camera.settle(CLEAR, stream="a", sender=1)
    camera.settle(CLEAR, sender=1)
    assert camera.see(STRANGE, stream="a", sender=2).label == "stop"
    assert camera.see(STRANGE, stream="b", sender=1).label is camera.see(STRANGE, sender=2).label is None


@pytest.mark.parametrize(
    ("score", "label", "keys"),
    [
        (STRANGE, None, {"now_s": 6.0}),
        (STRANGE, None, {"captured_at": 60.0}),
        (STRANGE, None, {"captured_at": 52.0, "shade": 20}),
        (STRANGE, None, {"x": 500, "shade": 20}),
        (CLEAR, "yield", {"shade": 20}),
    ],
    ids=["timed out", "later by the camera", "after a pause", "far away", "clearly another class"],
)
def test_a_reused_id_starts_afresh(camera, score, label, keys):
    usual = {"x": 0} if "now_s" in keys else {"x": 0, "captured_at": 50.0}
    camera.settle(CLEAR, **usual)
    first = camera.see(score, label="yield", **usual | keys)
    assert (first.label, first.settled) == (label, False)
    camera.settle(score, label="yield", **usual | keys)
    assert camera.events() == [("stop", "settled"), (label, "settled")]


def test_something_may_pass_in_front_but_not_stay(camera):
    camera.settle(CLEAR)
    for _ in range(3):
        assert [camera.see(STRANGE, shade=20).label, camera.see(STRANGE, shade=20).label] == ["stop", "stop"]
        camera.see(CLEAR)
    assert [camera.see(STRANGE, shade=20).label for _ in range(3)] == ["stop", "stop", None]


@pytest.mark.parametrize(("before", "after"), [(CLEAR, -1.0), (-1.9, CLEAR)])
def test_a_score_that_wanders_across_the_threshold_leaves_a_settled_answer(camera, before, after):
    camera.settle(before)
    answers = {(each.label, each.settled) for each in (camera.see(after, shade=20) for _ in range(9))}
    assert answers == {("stop" if before > 0 else None, True)}


def test_a_change_of_light_costs_one_scoring(camera):
    frames = camera.settle(CLEAR)
    assert {camera.see(CLEAR, shade=200).settled for _ in range(9)} == {True} and camera.scored == frames + 1


def test_a_reload_keeps_settled_answers_and_restarts_the_evidence_of_others(camera):
    camera.settle(CLEAR)
    camera.see(CLEAR, track=2)
    old_id, camera.bundle = camera.bundle.id, with_rule(camera.bundle, threshold=0.1)
    settled, unsettled = camera.see(STRANGE), camera.see(-0.5, track=2)
    assert (settled.label, settled.bundle) == ("stop", old_id)
    assert (unsettled.scores["familiarity"], unsettled.bundle) == (-0.5, camera.bundle.id)


def test_an_engine_s_error_is_no_evidence(camera):
    assert camera.see(None).status == "error"
    assert camera.see(0.5).scores["familiarity"] == 0.5


def test_an_unconfirmed_box_is_on_no_track(camera):
    assert [camera.see(score, track=-1).label for score in (CLEAR, CLEAR, STRANGE)] == ["stop", "stop", None]


def test_long_names_are_refused(camera):
    with pytest.raises(InputError, match="1,024"):
        camera.see(CLEAR, stream="x" * 1024)


def test_memory_is_bounded_and_each_evicted_track_has_its_event(camera, monkeypatch):
    monkeypatch.setattr(table, "MOST_TRACKS", 50)
    monkeypatch.setattr(table.log, "disabled", True)
    tracemalloc.start()
    held_bytes, events = [], 0
    for track in range(600):
        camera.see(CLEAR, track=track, stream=f"camera {track}")
        events += camera.events().count(("stop", "evicted"))
        if track in (299, 599):
            held_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert events == 550 and held_bytes[1] - held_bytes[0] < 20_000
