"""Sockets, order, bad input and metrics, on servers that the tests share."""

import json
import re
import subprocess
import sys
import urllib.error
from pathlib import Path

import cv2
import imagezmq
import pytest
import zmq

from bench.service import garbage
from bench.service.common import Workload
from tests.runtime.service import PATIENCE_S, Server, frames, free_port, ipc, marked, message, read, until, verdicts
from vedette import Client
from vedette.runtime.transport import wire
from vedette.runtime.transport.endpoints import NOW_AND_MORE, send_part


@pytest.fixture(scope="module")
def hub(demo_bundle, sockets_folder):
    """Every kind of socket at once."""
    names = "pull", "pull-out", "router-out", "sub", "push"
    at = {name: ipc(sockets_folder, name) for name in names}
    at |= {"router": f"tcp://127.0.0.1:{free_port()}", "camera": f"tcp://127.0.0.1:{free_port()}"}
    inputs = {
        "router": "router+bind",
        "router-out": "router+connect",
        "pull": "pull+bind",
        "pull-out": "pull+connect",
        "sub": "sub+bind",
        "camera": "sub+connect",
    }
    args = [f"--in={kind}:{at[name]}" for name, kind in inputs.items()]
    with Server(demo_bundle, *args, f"--out=push+connect:{at['push']}") as running:
        running.at = at
        yield running


def read_stream(socket, stream, count):
    """Skips what other tests left behind."""
    found = []
    while len(found) < count:
        found += [decision for decision in read(socket, 1) if decision["stream"] == stream]
    return found


def subscribe(open_socket, server, *topics):
    """Returns once the subscriptions have reached the server."""
    subscriber = open_socket(zmq.SUB, server.feed)
    for topic in (*topics, "error/hello/"):
        subscriber.subscribe(topic)
    with Client(server.address, timeout_s=PATIENCE_S) as client:
        until(lambda: client.classify([b""], stream="hello") and subscriber.poll(50))
    return subscriber


def test_a_dealer_gets_the_in_process_decisions_with_its_fields_echoed(server, open_socket, expected):
    dealer = open_socket(zmq.DEALER, server.address)
    for number, frame in enumerate(frames()):
        dealer.send_multipart(message(frame, stream="cam", id=f"#{number}", meta={"at": [1.5, None]}))
    decisions = read(dealer, len(expected))
    assert verdicts(decisions) == expected
    assert [(each["stream"], each["id"], each["meta"]) for each in decisions] == [
        ("cam", f"#{number}", {"at": [1.5, None]}) for number in range(len(expected))
    ]
    assert server.metric("vedette_bundle_info", bundle=decisions[0]["bundle"]) == 1


@pytest.mark.parametrize("options", [{}, {"req_correlate": 1}])
def test_a_req_socket_is_answered_even_for_a_bad_message(server, open_socket, expected, options):
    request = open_socket(zmq.REQ, server.address, **options)
    request.send(b"hello")
    assert "got 1 message parts" in request.recv_json()["reason"]
    request.send_multipart(message(frames()[0]))
    assert verdicts([request.recv_json()]) == expected[:1]


def test_a_large_file_is_not_overtaken_by_the_small_frames_behind_it(server, open_socket, expected):
    large = cv2.imencode(".png", frames()[1][..., ::-1].repeat(40, axis=0).repeat(40, axis=1))[1].tobytes()
    dealer = open_socket(zmq.DEALER, server.address)
    dealer.send_multipart([b'{"stream": "cam"}', large])
    dealer.send_multipart([b"not JSON", b""])
    dealer.send_multipart(message(frames()[0], stream="cam"))
    assert verdicts(read(dealer, 3)) == [expected[1], ("error", None), expected[0]]


def test_bad_messages_harm_no_other_frame_and_do_not_flood_the_log(server, demo_bundle):
    refused, wrongly_scored, as_usual, answered = garbage.mix(Workload.of(demo_bundle), server.address, 1500)
    assert (wrongly_scored, as_usual, answered) == (0, 1500, 3000) and refused > 1300
    assert len(server.log.splitlines()) < 30, server.log


def test_a_message_of_very_many_parts_is_refused_and_the_next_is_read_whole(server, open_socket, expected):
    dealer = open_socket(zmq.DEALER, server.address)
    counts = 999, 1000, 1001, 200_000
    for count in counts:
        for part in (b'{"id": "many"}', *[b"x"] * (count - 2)):
            send_part(dealer, part, NOW_AND_MORE)
        dealer.send(b"x")
    dealer.send_multipart(message(frames()[0]))
    *refusals, decision = read(dealer, len(counts) + 1)
    assert [(each["id"], each["reason"].split()[1]) for each in refusals] == [("many", str(count)) for count in counts]
    assert verdicts([decision]) == expected[:1]


def test_topics_select_by_status_and_stream(server, open_socket, expected):
    subscriber = subscribe(open_socket, server, "rejected/", "accepted/cam1/")
    with Client(server.address, timeout_s=PATIENCE_S) as client:
        for stream in ("cam10", "cam1/", "cam1"):
            client.classify(frames(), stream=stream)
    statuses = [status for status, _ in expected]
    wanted = [f"rejected/{name}/" for name in ("cam10", "cam1%2F") for status in statuses if status == "rejected"]
    wanted += [f"{status}/cam1/" for status in statuses]
    topics = []
    while len(topics) < len(wanted):
        topic = subscriber.recv_multipart()[0].decode()
        topics += [topic] if topic != "error/hello/" else []
    assert topics == wanted


def test_every_kind_of_subscription_has_a_count_without_gaps_although_streams_overtake(server, open_socket):
    topics = {"seq": "", "status_seq": "rejected/", "topic_seq": "accepted/cam1/"}
    subscribers = {count: subscribe(open_socket, server, topic) for count, topic in topics.items()}
    dealer = open_socket(zmq.DEALER, server.address)
    for stream in ("cam0", "cam1", "cam2"):
        for frame in [*frames()] * 5:
            dealer.send_multipart(message(frame, stream=stream))
    replies = read(dealer, 15 * len(frames()))
    for count, subscriber in subscribers.items():
        sent = [each for each in replies if f"{each['status']}/{each['stream']}/".startswith(topics[count])]
        numbers = []
        while len(numbers) < len(sent):
            numbers += [each[count] for each in read(subscriber, 1) if each["stream"] != "hello"]
        assert numbers == list(range(numbers[0], numbers[0] + len(sent)))


def test_a_client_that_never_reads_stalls_nobody_and_is_counted_when_it_leaves(server, open_socket, expected):
    received, undeliverable = server.metric("vedette_received_total"), server.metric("vedette_undeliverable_total")
    deaf = open_socket(zmq.DEALER, server.address, rcvhwm=1)
    for _ in range(3000):
        deaf.send_multipart(message(frames()[0], meta="x" * 1000))
    until(lambda: server.metric("vedette_received_total") == received + 3000)
    with Client(server.address, timeout_s=PATIENCE_S) as client:
        assert verdicts(client.classify(frames())) == expected
    deaf.close(linger=0)
    until(lambda: server.metric("vedette_undeliverable_total") > undeliverable)


def test_a_flood_is_pushed_back_and_starves_nobody(server, open_socket):
    server.wait_until_settled()
    before = server.metric("vedette_received_total")
    flood, quiet = open_socket(zmq.DEALER, server.address, sndhwm=0), open_socket(zmq.DEALER, server.address)
    heavy = message(marked("slow"), meta="x" * 30_000)  # charged about 1 MB each, so that 70 fill the queue
    for _ in range(600):
        flood.send_multipart(heavy)
    until(lambda: server.metric("vedette_received_total") > before)
    quiet.send_multipart(message(frames()[0]))
    assert server.metric("vedette_in_flight") < 300
    quiet_seq = read(quiet, 1)[0]["seq"]
    decisions = read(flood, 600)
    assert quiet_seq < decisions[-1]["seq"] and "dropped" not in {each["status"] for each in decisions}


def test_metrics_add_up_and_do_not_grow_with_stream_names(server):
    with Client(server.address, timeout_s=PATIENCE_S) as client:
        client.classify([*frames(), b"no image"])
        series = len(server.get("/metrics").splitlines())
        for number in range(300):
            client.send(frames()[0], stream=f'cam"\n{number}')
        while client.receive():
            pass
    server.wait_until_settled()
    assert len(server.get("/metrics").splitlines()) == series
    statuses = "accepted", "rejected", "dropped", "error"
    decided = {status: server.metric("vedette_decisions_total", status=status) for status in statuses}
    assert server.metric("vedette_received_total") == sum(decided.values())
    scored = decided["accepted"] + decided["rejected"] + server.metric("vedette_decisions_total", reason="engine")
    assert server.metric("vedette_batch_frames_sum") == server.metric("vedette_queued_seconds_count") == scored
    assert server.metric("vedette_tier_seconds_total", tier="ensemble") > 0
    assert server.metric("vedette_members_sum") >= decided["accepted"]


def test_health_and_readiness(server):
    assert server.get("/healthz") == server.get("/readyz") == "OK\n"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        server.get("/nothing")


def test_a_passing_engine_fault_gives_errors_and_the_server_goes_on(server, expected):
    with Client(server.address, timeout_s=PATIENCE_S) as client:
        (decision,) = client.classify([marked("hiccup")])
        assert (decision.status, decision.label) == ("error", None) and "illegal memory access" in decision.reason
        assert verdicts(client.classify(frames())) == expected


def test_drift_fires_on_a_stream_of_unknowns(server):
    with Client(server.address, timeout_s=PATIENCE_S) as client:
        client.classify(frames()[-8:].repeat(600, axis=0))
    server.wait_until_settled()
    assert server.metric("vedette_drift") == 1 and server.metric("vedette_drift_shift", signal="rejected") > 0.5


def test_the_documented_client_works(server, tmp_path, expected):
    page = (Path(__file__).parents[3] / "docs" / "wire.md").read_text()
    (tmp_path / "client.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    cv2.imwrite(str(tmp_path / "sign.png"), frames()[0][..., ::-1])
    printed = subprocess.check_output(
        [sys.executable, "client.py", server.address, "sign.png"], cwd=tmp_path, text=True
    )
    assert printed.split() == f"{expected[0][0]} {expected[0][1]} sign.png".split()


def test_imagezmq_in_request_mode(hub, expected):
    bgr = frames()[0][..., ::-1].copy()
    jpeg = cv2.imencode(".jpg", cv2.resize(bgr, (128, 128), interpolation=cv2.INTER_NEAREST))[1]
    with imagezmq.ImageSender(connect_to=hub.at["router"]) as sender:
        decisions = [json.loads(sender.send_image("pi", bgr)), json.loads(sender.send_jpg("pi", jpeg))]
    assert verdicts(decisions) == expected[:1] * 2 and {each["stream"] for each in decisions} == {"pi"}


def test_imagezmq_in_publish_mode(hub, open_socket, expected):
    bgr = frames()[0][..., ::-1].copy()
    jpeg = cv2.imencode(".jpg", cv2.resize(bgr, (128, 128), interpolation=cv2.INTER_NEAREST))[1]
    subscriber = subscribe(open_socket, hub, "accepted/raw/", "accepted/jpeg/")
    labels = {}
    with imagezmq.ImageSender(connect_to=hub.at["camera"], REQ_REP=False) as sender:

        def both_came():
            sender.send_image("raw", bgr)
            sender.send_jpg("jpeg", jpeg)
            while subscriber.poll(50):
                labels.update((each["stream"], each["label"]) for each in read(subscriber, 1))
            return {"raw", "jpeg"} <= labels.keys()

        until(both_came)
    assert labels["raw"] == labels["jpeg"] == expected[0][1]


@pytest.mark.parametrize(("name", "bind"), [("pull", False), ("pull-out", True)])
def test_pull_to_push_loses_nothing_although_the_reader_comes_late(hub, open_socket, expected, name, bind):
    received = hub.metric("vedette_received_total")
    pusher = open_socket(zmq.PUSH, hub.at[name], bind)
    for frame in [*frames()] * 30:
        pusher.send_multipart(message(frame, stream=name))
    until(lambda: hub.metric("vedette_received_total") >= received + 30 * len(expected))
    puller = open_socket(zmq.PULL, hub.at["push"], bind=True)
    assert verdicts(read_stream(puller, name, 30 * len(expected))) == expected * 30


def test_a_router_that_connects_serves_a_client_that_binds(hub, expected):
    with Client(f"dealer+bind:{hub.at['router-out']}", timeout_s=PATIENCE_S) as client:
        assert verdicts(client.classify(frames())) == expected


def test_a_router_that_connects_gives_a_client_none_of_the_last_one_s_decisions(hub, open_socket):
    received = hub.metric("vedette_received_total")
    first = open_socket(zmq.DEALER, hub.at["router-out"], bind=True)
    first.send_multipart(message(marked("stalled"), id="first"))
    until(lambda: hub.metric("vedette_received_total") > received)
    first.close(0)
    hub.wait_until_settled()
    second = open_socket(zmq.DEALER, hub.at["router-out"], bind=True)
    second.send_multipart(message(frames()[0], id="second"))
    assert read(second, 1)[0]["id"] == "second"


def test_sub_drops_old_frames_by_default_and_answers_them_all_in_order(hub, open_socket):
    puller = open_socket(zmq.PULL, hub.at["push"], bind=True)
    publisher = open_socket(zmq.XPUB, hub.at["sub"], sndhwm=0)
    publisher.recv()
    for number in range(2000):
        publisher.send_multipart(message(marked("slow"), stream="burst", id=number))
    decisions = read_stream(puller, "burst", 2000)
    assert [each["id"] for each in decisions] == list(range(2000))
    assert {each["reason"] for each in decisions if each["status"] == "dropped"} == {"deadline"}


def test_an_oversized_payload_cuts_the_connection_which_is_then_made_again(hub, open_socket):
    received = hub.metric("vedette_received_total")
    pusher = open_socket(zmq.PUSH, hub.at["pull-out"], bind=True)
    pusher.send_multipart([b"{}", bytes(wire.MAX_PAYLOAD_BYTES + 1)], copy=False)
    until(lambda: "connecting again" in hub.log)
    assert hub.metric("vedette_received_total") == received
    pusher.send_multipart(message(frames()[0]))
    until(lambda: hub.metric("vedette_received_total") == received + 1)
