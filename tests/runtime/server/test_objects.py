import json
import time
from array import array

import cv2
import numpy as np
import pytest
import zmq

import vedette
from tests.runtime.service import PATIENCE_S, Server, frames, ipc, message, read, verdicts
from vedette.bundle import Bundle
from vedette.runtime.transport import fitting

CHOSEN = [0, 1, -1, 2]
BOXES = [[32 * place, 0, 32, 32] for place in range(len(CHOSEN))]


def scene():
    return np.hstack(frames()[CHOSEN])


def boxed(boxes):
    return [{"box": box} for box in boxes]


@pytest.fixture(scope="module")
def server(demo_bundle, sockets_folder):
    with Server(demo_bundle, "--events", "push+bind:" + ipc(sockets_folder, "events")) as running:
        yield running


@pytest.fixture
def ask(server, open_socket):
    socket = open_socket(zmq.DEALER, server.address)

    def send_and_read(parts):
        socket.send_multipart(parts)
        return read(socket, 1)[0]

    return send_and_read


def test_each_box_is_decided_as_its_crop_would_be(ask, expected):
    png = cv2.imencode(".png", scene()[..., ::-1])[1].tobytes()
    for parts in message(scene(), objects=boxed(BOXES)), [json.dumps({"objects": boxed(BOXES)}).encode(), png]:
        reply = ask(parts)
        assert verdicts(reply["objects"]) == [expected[each] for each in CHOSEN]
        assert [each["box"] for each in reply["objects"]] == BOXES
        assert (reply["status"], reply["label"]) == ("rejected", None)


def test_boxes_are_rounded_and_clamped_and_one_outside_costs_no_other(ask, server, expected):
    engine_errors = server.metric("vedette_decisions_total", reason="engine")
    reply = ask(message(scene(), objects=boxed([[500, 0, 9, 9], [-7.3, -0.2, 39.4, 90]])))
    assert verdicts(reply["objects"]) == [("error", None), expected[0]] and verdicts([reply]) == [expected[0]]
    assert "128×32" in ask(message(scene(), objects=boxed([[0, 0, -4, 9]])))["reason"]
    assert server.metric("vedette_decisions_total", reason="engine") == engine_errors


def test_a_frame_with_no_objects_gets_an_empty_list(ask):
    assert ask(message(frames()[0], objects=[]))["objects"] == []


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"objects": [{"box": [1, 2, 3]}]}, "objects[0].box"),
        ({"objects": [{"track": 1}]}, "box"),
        ({"objects": boxed([[0, 0, 9, 9]] * 513)}, "512"),
        ({"objects": [], "roi": [0, 0, 9, 9]}, "roi"),
        ({"track": [1]}, "track"),
        ({"captured_at": "noon"}, "captured_at"),
    ],
)
def test_a_bad_key_is_named(ask, keys, cause):
    reply = ask(message(scene(), id=7, **keys))
    assert (reply["id"], reply["status"]) == (7, "error") and cause in reply["reason"]


def test_a_decision_has_its_own_time_and_the_frame_s(server):
    before = time.time()
    with vedette.Client(server.address) as client:
        (decision,) = client.classify([vedette.Frame(frames()[0], captured_at=np.float64(before))])
    assert decision.captured_at == before and before - 1e-3 <= decision.decided_at <= time.time()


def tracked(frame_count, stream, scale=1):
    """With a known object, an unknown one, and one that has no track."""
    picture = scene().repeat(scale, 0).repeat(scale, 1)
    boxes = np.array(BOXES, np.float32) * scale
    listed = [{"box": boxes[0], "track": np.int64(4)}, {"box": boxes[2], "track": "b"}, {"box": array("f", boxes[1])}]
    return [vedette.Frame(picture, stream=stream, objects=listed)] * frame_count


def answers(decisions):
    return [[(each.label, each.track, each.settled, each.box) for each in frame.objects] for frame in decisions]


@pytest.mark.parametrize("shrink", [True, False])
def test_a_client_and_a_caller_in_process_get_the_same_however_frames_are_batched(server, demo_bundle, shrink):
    sent = tracked(12, f"same {shrink}", scale=3)
    with vedette.Client(server.address, shrink=shrink) as client, vedette.load(demo_bundle) as cascade:
        served = client.classify(sent)
        assert answers(served) == answers([cascade.classify([frames()[0], frame])[1] for frame in sent])
        assert {(each.track, each.label) for each in cascade.take_events()} == {
            (each.track, each.label) for each in served[-1].objects[:2]
        }
    assert [(each.status, each.settled, each.members) for each in served[-1].objects[:2]] == [
        ("accepted", True, 0),
        ("rejected", True, 0),
    ]


def test_a_client_sends_only_the_crops(demo_bundle):
    frame_format = Bundle.open(demo_bundle).manifest.frame
    assert len(fitting.fitted(tracked(1, None, scale=3)[0].pack(0), frame_format)[1]) == 3 * 32 * 32 * 3


def test_a_track_twice_in_one_frame_is_an_error(ask):
    reply = ask(message(scene(), objects=[{"box": box, "track": 1} for box in BOXES[:2]]))
    assert [each["status"] for each in reply["objects"]] == ["accepted", "error"]


def test_events_go_only_where_they_are_asked_for_and_tracks_outlast_a_reload(demo_bundle, sockets_folder, open_socket):
    for_events, for_decisions = ipc(sockets_folder, "only-events"), ipc(sockets_folder, "only-decisions")
    arguments = "--events", f"push+bind:{for_events}", "--out", f"push+bind:{for_decisions}", "--track-timeout-s", "900"
    with Server(demo_bundle, *arguments) as own, vedette.Client(own.address, timeout_s=PATIENCE_S) as client:
        events, decisions = open_socket(zmq.PULL, for_events), open_socket(zmq.PULL, for_decisions)
        client.classify(tracked(12, "gate/1"))
        own.reload()
        (later,) = client.classify(tracked(1, "gate/1"))
        client.classify([vedette.Frame(frames()[0], track=9)])
        assert [each["id"] for each in read(decisions, 14)] == list(range(14))
        assert events.recv_multipart()[0] == b"track/gate%2F1/"
        own.stop()
        heard = [(each["seq"], each["track"], each["cause"], each["id"]) for each in read(events, 2)]
    assert heard == [(1, "b", "settled", 0), (2, 9, "stopped", 13)] and later.objects[0].settled


def test_a_track_ends_when_nothing_more_comes(server, sockets_folder, open_socket):
    events = open_socket(zmq.PULL, ipc(sockets_folder, "events"))
    with vedette.Client(server.address) as client:
        client.classify([vedette.Frame(frames()[0], track="alone")])
    while (event := read(events, 1)[0])["track"] != "alone":
        pass
    assert (event["cause"], event["status"], event["settled"]) == ("timeout", "accepted", False)
    assert server.metric("vedette_tracks_total", status="accepted", cause="timeout") >= 1
