import json
import time

import cv2
import numpy as np
import pytest
import zmq

import vedette
from tests.runtime.service import Server, frames, ipc, message, read, verdicts

CHOSEN = [0, 1, -1, 2]
BOXES = [[32 * place, 0, 32, 32] for place in range(len(CHOSEN))]


def scene():
    return np.hstack(frames()[CHOSEN])


def boxed(boxes):
    return [{"box": box} for box in boxes]


@pytest.fixture(scope="module")
def server(demo_bundle, sockets_folder):
    with Server(demo_bundle, "--events", ipc(sockets_folder, "events")) as running:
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
