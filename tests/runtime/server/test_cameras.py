import itertools
import json
import time
import urllib.error
from collections import Counter

import numpy as np
import pytest
import zmq

from bench.service import cameras, rig
from tests.runtime.service import Server, frames, message, read, until
from tests.runtime.sources.clips import motion_jpeg, serving
from tests.toolkit import require


def cameras_of(server):
    try:
        return json.loads(server.get("/cameras"))
    except urllib.error.HTTPError as error:
        return json.load(error)


def test_a_site_is_read_supervised_and_changed_by_sighup(demo_bundle, expected, tmp_path, open_socket):
    scene, calls, is_down = (
        np.hstack([np.zeros_like(frames()[0]), frames()[0]]).repeat(2, 0).repeat(2, 1),
        Counter(),
        True,
    )

    def respond(request):
        path, _, query = request.path.partition("?")
        if is_down or query != "pwd=hunter2%26":
            return request.start(401)
        calls[path] += 1
        return motion_jpeg(request, itertools.repeat(scene), period_s=0.05)

    def table(name, *settings):
        address = f'url = "{url}/{name}?pwd={{password}}"'
        return "\n".join([f"[cameras.{name}]", address, 'password_env = "SECRET"', "max_age_ms = inf", *settings, ""])

    def decisions_of(name):
        return (each for (each,) in iter(lambda: read(feed, 1), None) if each["stream"] == name)

    site, events_address = tmp_path / "site.toml", f"ipc://{tmp_path}/e"
    with serving(respond) as url:
        site.write_text(table("gate", "frozen_after_s = inf") + table("gone"))
        arguments = "--site", site, "--events", f"push+bind:{events_address}", "--max-age-ms", "3600000"
        with Server(demo_bundle, *arguments, env={"SECRET": "hunter2&"}) as server:
            feed, events = open_socket(zmq.SUB, server.feed, subscribe=b""), open_socket(zmq.PULL, events_address)
            assert (server.status_of("/readyz"), server.status_of("/healthz")) == (503, 200)
            is_down = False
            whole = next(decisions_of("gate"))
            assert whole["objects"] is None and whole["captured_at"] <= whole["decided_at"] <= time.time()
            until(lambda: calls["/gone"] and server.status_of("/readyz") == 200)

            site.write_text(table("gate", "fps = 'hunter2'"))
            server.reload()
            assert "nothing has changed" in server.log and "camera 'gate'" in server.log and "fps" in server.log
            assert list(cameras_of(server)) == ["gate", "gone"]

            boxes = "boxes = [[0, 0, 64, 64], [64, 0, 64, 64]]"
            site.write_text(table("gate", "frozen_after_s = inf", boxes) + table("stuck", "frozen_after_s = 0.2"))
            server.reload()
            boxed = next(each for each in decisions_of("gate") if each["objects"])
            assert [each["label"] for each in boxed["objects"]] == [None, expected[0][1]] and calls["/gate"] == 1
            assert next(each for each in decisions_of("stuck") if each["status"] == "dropped")["reason"] == "stale"
            event = next(each for (each,) in iter(lambda: read(events, 1), None) if each["status"] == "frozen")
            assert event["event"] == "camera" and "camera stuck is frozen" in server.log
            until(lambda: server.metric("vedette_camera_state", camera="stuck", state="frozen") == 1)
            assert server.metric("vedette_camera_state") == 2 and server.status_of("/cameras") == 503

            sender = open_socket(zmq.DEALER, server.address)
            for times in ({"captured_at": time.time() - 3601}, {"captured_at": time.time()}, {}):
                sender.send_multipart(message(frames()[0], **times))
            assert [each["reason"] for each in read(sender, 3)] == ["stale", None, None]

            shown = server.get("/metrics"), server.get("/live.json"), cameras_of(server), event, boxed
            assert server.stop() == 0 and "hunter2" not in f"{shown}{server.log}"


@pytest.mark.slow
def test_each_fault_is_named_and_heals_and_nothing_else_is_lost(demo_bundle):
    require(bool(rig.program("mediamtx") and rig.program("mosquitto")), "run .ci/install-servers")
    faults = ["killed", "frozen", "garbage", "hung"]
    outcome = cameras.drill(demo_bundle, faults, "max_age_ms = 4000\n")  # a busy machine may stall

    for number in range(cameras.CAMERAS):
        states = [each["status"] for each in outcome.events if each["stream"] == f"cam{number}"]
        fault = [cameras.STATES[faults[number]], "ok"] if number < len(faults) else []
        assert states[states.index("ok") :] == ["ok", *fault], outcome.log
    for number in range(len(faults), cameras.CAMERAS):
        assert len(outcome.of_camera(number)) > 20 * cameras.FPS and outcome.breaks(number) == 0
    assert outcome.lost == (0, 0) and "hunter2" not in f"{outcome}"
    # FFmpeg held the hung camera's last frame back, and gave it up when the next one came.
    held = max(outcome.of_camera(faults.index("hung")), key=lambda each: each["decided_at"] - each["captured_at"])
    assert held["reason"] == "stale" and held["decided_at"] - held["captured_at"] > 4
