"""Signals, reloads, crashes and deadlines, on servers that the tests use up."""

import dataclasses
import itertools
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import numpy as np
import pytest
import zmq

import vedette
from tests.runtime.service import PATIENCE_S, Server, frames, marked, message, read, until, verdicts
from vedette import Client
from vedette.bundle import Bundle, store_arrays
from vedette.errors import TransportError
from vedette.runtime.server.process import serving


def test_sigterm_answers_what_was_sent_and_systemd_is_told(demo_bundle, open_socket):
    with Server(demo_bundle, "--log-json", env={"WATCHDOG_USEC": "1000000"}) as server:
        server.wait_for("WATCHDOG=1", PATIENCE_S)
        dealer = open_socket(zmq.DEALER, server.address)
        for number in range(500):
            dealer.send_multipart(message(marked("slow"), id=number))
        until(lambda: server.metric("vedette_received_total") == 500)
        server.process.terminate()
        server.wait_for("STOPPING=1", PATIENCE_S)
        decisions = read(dealer, 500)
        assert server.process.wait(PATIENCE_S) == 0
        assert "stopped after 500 frames" in [json.loads(line) for line in server.log.splitlines()][-1]["message"]
    assert [each["id"] for each in decisions] == list(range(500))
    assert {each["status"] for each in decisions} <= {"accepted", "rejected"}


def test_reloads_lose_no_frame_and_a_bad_bundle_leaves_the_old_one(demo_bundle, tmp_path, open_socket, expected):
    old = Bundle.open(shutil.copytree(demo_bundle, tmp_path / "bundle"))
    shouted = [name.upper() for name in old.manifest.classes]
    new = dataclasses.replace(old, manifest=msgspec.structs.replace(old.manifest, classes=shouted))
    with Server(old.folder) as server, ThreadPoolExecutor(1) as pool:
        dealer, decisions = open_socket(zmq.DEALER, server.address), []

        def stream_during(action):
            acting, finished = pool.submit(action), False
            while not finished:
                finished = acting.done()
                for frame in frames():
                    dealer.send_multipart(message(frame))
                decisions.extend(read(dealer, len(expected)))
            acting.result()

        (old.folder / "manifest.json").write_text("{")
        stream_during(server.reload)
        assert "is damaged" in server.log and decisions[-1]["bundle"] == old.id
        new.save()
        stream_during(server.reload)
        assert [server.metric("vedette_reloads_total", result=result) for result in ("ok", "failed")] == [1, 1]

    assert [bundle for bundle, _ in itertools.groupby(each["bundle"] for each in decisions)] == [old.id, new.id]
    assert [each["seq"] for each in decisions] == list(range(len(decisions)))
    for decision, (status, label) in zip(decisions, itertools.cycle(expected)):
        shouting = label and decision["bundle"] == new.id
        assert (decision["status"], decision["label"]) == (status, label.upper() if shouting else label)


def test_a_reload_to_another_frame_size_answers_queued_frames_at_the_size_they_were_read(bundle_copy, open_socket):
    old, replace = Bundle.open(bundle_copy), msgspec.structs.replace
    doubled = replace(old.manifest.frame, height=64, width=64)
    reference = old.arrays(old.calibration.reference)
    reference["frames"] = reference["frames"].repeat(2, axis=1).repeat(2, axis=2)
    calibration = replace(old.calibration, reference=store_arrays(bundle_copy, "reference", **reference))
    new = Bundle(bundle_copy, replace(old.manifest, frame=doubled, calibration=calibration))
    sent = np.concatenate([frames(), [marked("slow")] * 100])
    with Server(bundle_copy) as server, ThreadPoolExecutor(1) as pool:
        expected = {old.id: verdicts(vedette.load(bundle_copy).classify(sent))}
        new.save()
        expected[new.id] = verdicts(vedette.load(bundle_copy).classify(sent))
        dealer, decisions, reloading = open_socket(zmq.DEALER, server.address), [], None
        for turn in itertools.count():
            for number, frame in enumerate(sent):
                dealer.send_multipart(message(frame, id=number))
            decisions += read(dealer, len(sent) if turn > 2 else 0)  # three turns behind, so the queue is never empty
            if decisions and decisions[-1]["bundle"] == new.id:
                break
            reloading = reloading or pool.submit(server.reload)
        decisions += read(dealer, 3 * len(sent))
    assert [bundle for bundle, _ in itertools.groupby(each["bundle"] for each in decisions)] == [old.id, new.id]
    assert verdicts(decisions) == [expected[each["bundle"]][each["id"]] for each in decisions]
    assert [each["id"] for each in decisions] == list(range(len(sent))) * (turn + 1)


def test_the_probes_fail_while_loading_and_while_the_engine_hangs(bundle_copy, open_socket):
    def probes():
        return server.status_of("/healthz"), server.status_of("/readyz")

    server = Server(bundle_copy, env={"UNHEALTHY_AFTER_S": "3", "HOLD_LOAD": str(bundle_copy / "hold")})
    (bundle_copy / "hold").touch()
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        starting = pool.submit(stack.enter_context, server)
        try:
            until(lambda: None not in probes())
            assert probes() == (200, 503)
        finally:
            (bundle_copy / "hold").unlink()
            starting.result()
        until(lambda: probes() == (200, 200))
        open_socket(zmq.DEALER, server.address).send_multipart(message(marked("hung")))
        until(lambda: probes() == (503, 503))
        server.process.kill()


def test_a_client_outlives_a_kill_and_a_fatal_fault_exits_non_zero(demo_bundle, expected):
    with Server(demo_bundle) as server, Client(server.address, timeout_s=PATIENCE_S) as client:
        stream = client.stream([*frames(), *[marked("slow")] * 400, *frames()])
        decisions = [next(stream)]
        server.process.kill()
        server.process.wait()
        server.start()
        decisions += stream
        assert [each.id for each in decisions] == list(range(400 + 2 * len(expected)))
        assert verdicts(decisions[-len(expected) :]) == expected

        assert verdicts(client.classify([marked("broken")])) == [("error", None)]
        assert server.process.wait(PATIENCE_S) == 1
        assert "illegal memory access" in server.log.splitlines()[-1]


def test_load_is_spread_and_fails_over_from_a_hung_server_which_then_exits(server, demo_bundle, expected):
    with (
        Server(demo_bundle, env={"HUNG_AFTER_S": "8"}) as second,
        Client([server.address, second.address], timeout_s=PATIENCE_S) as client,
    ):
        before = server.metric("vedette_received_total")
        until(lambda: client.classify(frames()) and second.metric("vedette_received_total") > len(expected))
        assert server.metric("vedette_received_total") > before

        with Client(second.address) as unlucky:
            unlucky.send(marked("hung"))
            until(lambda: unlucky.receive(0.02) or second.metric("vedette_in_flight"))
        assert verdicts(client.classify(frames())) == expected
        assert second.process.wait(PATIENCE_S) == 1
        assert "has not answered" in second.log


def test_a_deadline_sheds_the_flood_and_spares_a_quiet_stream_on_the_same_socket(demo_bundle, open_socket):
    with Server(demo_bundle, "--deadline-ms", "2000") as server:
        dealer = open_socket(zmq.DEALER, server.address, sndhwm=0)
        for number in range(10_000):
            quiet = number % 1000 == 999
            dealer.send_multipart(message(marked("slow"), stream="quiet" if quiet else "flood", id=number))
        decisions = read(dealer, 10_000)
        server.wait_until_settled()
        dropped = [each for each in decisions if each["status"] == "dropped"]
        assert server.metric("vedette_decisions_total", status="dropped") == len(dropped) > 5000
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE_S) == 0
    assert {each["stream"] for each in dropped} == {"flood"}
    assert [each["id"] for each in decisions if each["stream"] == "flood"] == [
        n for n in range(10_000) if n % 1000 != 999
    ]


def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(TransportError, match="is not a bundle"), serving(tmp_path):
        pass
