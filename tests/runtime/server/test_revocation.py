"""Deleting a key under traffic, with both clients calling at the same moment, and stopping while refusing one."""

import json
import time
from collections import defaultdict
from contextlib import suppress

import zmq

from tests.runtime.service import Server, frames, free_port, ipc, message, until
from vedette import Client
from vedette.runtime.transport import keys

PEERS = {"router": zmq.DEALER, "pull": zmq.PUSH, "sub": zmq.PUB, "pub": zmq.SUB, "push": zmq.PULL}
NAMES = "kept", "retired"


def test_a_deleted_key_ends_its_traffic_on_every_socket_and_costs_the_others_nothing(
    demo_bundle, tmp_path, sockets_folder, open_socket
):
    keys.create(tmp_path, NAMES)
    args, places = [], {}
    for kind in PEERS:
        option = "--out" if kind in ("pub", "push") else "--in"
        for way, address in {"tcp": f"tcp://127.0.0.1:{free_port()}", "ipc": ipc(sockets_folder, kind)}.items():
            args.append(f"{option}={kind}+bind:{address}")
            places |= {(name, kind, way): address for name in NAMES}
        for name in NAMES:
            places[name, kind, "dialled"] = ipc(sockets_folder, f"{kind}-{name}")
            args.append(f"{option}={kind}+connect:{places[name, kind, 'dialled']}")

    heard, sent = defaultdict(list), defaultdict(int)
    senders = [peer for peer in places if peer[1] not in ("pub", "push")]
    listeners = [peer for peer in places if peer[1] in ("router", "pub", "push")]

    def turn(sending=True):
        for peer in senders if sending else ():
            with suppress(zmq.Again):  # not connected yet, or cut off
                peers[peer].send_multipart(message(frames()[0], stream=" ".join(peer), id=sent[peer]), zmq.NOBLOCK)
                sent[peer] += 1
        time.sleep(0.03)
        for peer in listeners:
            while peers[peer].poll(0):
                heard[peer].append(json.loads(peers[peer].recv_multipart()[-1]))
        return True

    def ids_seen(sender):
        return [each["id"] for each in heard["kept", "pub", "tcp"] if each["stream"] == " ".join(sender)]

    def retired_traffic():
        answers = sum(len(heard[peer]) for peer in listeners if peer[0] == "retired")
        return answers, sum(len(ids_seen(peer)) for peer in senders if peer[0] == "retired")

    with Server(demo_bundle, "--keys", str(tmp_path / "server"), "--deadline-ms", "60000", *args) as server:
        peers = {}
        for (name, kind, way), address in places.items():
            options = {option.name: key for option, key in keys.client_options(tmp_path / name).items()}
            options |= {"subscribe": b""} if kind == "pub" else {}
            peers[name, kind, way] = open_socket(PEERS[kind], address, way == "dialled", **options)
        until(lambda: turn() and all(heard[peer] for peer in listeners) and all(map(ids_seen, senders)))

        (tmp_path / "server" / "allowed" / "retired.key").unlink()
        until(lambda: turn() and server.metric("vedette_connections") == len(places) // 2)
        for _ in range(10):
            turn()
        before = retired_traffic()
        for _ in range(20):
            turn()
        until(lambda: turn(False) and all(ids_seen(peer)[-1] == sent[peer] - 1 for peer in senders if "kept" in peer))
        assert retired_traffic() == before and "whose key was removed" in server.log

        def all_came(numbers):
            return numbers == list(range(numbers[0], int(server.metric("vedette_received_total"))))

        for way in ("tcp", "ipc", "dialled"):
            shared = heard["kept", "push", way], heard["retired", "push", way]
            pushed = shared[:1] if way == "dialled" else shared
            for readers in (pushed, [heard["kept", "pub", way]]):
                until(lambda: turn(False) and all_came(sorted(each["seq"] for one in readers for each in one)))  # noqa: B023
            replies = heard["kept", "router", way]
            assert [each["id"] for each in replies] == list(range(sent["kept", "router", way]))
        for peer in senders:
            ids = ids_seen(peer)
            assert "retired" in peer or ids == list(range(ids[0], sent[peer]))
        assert server.stop() == 0, server.log


def subscriber_options(folder):
    return {option.name: key for option, key in keys.client_options(folder).items()} | {"subscribe": b""}


def test_a_server_that_keeps_calling_a_refused_peer_stops_cleanly(demo_bundle, tmp_path, sockets_folder, open_socket):
    keys.create(tmp_path, NAMES)
    (tmp_path / "server" / "allowed" / "retired.key").unlink()
    address = ipc(sockets_folder, "refused")
    open_socket(zmq.SUB, address, True, **subscriber_options(tmp_path / "retired"))
    args = "--keys", str(tmp_path / "server"), f"--out=pub+connect:{address}"
    with Server(demo_bundle, *args, env={"SLOW_CLOSE_S": "0.5"}) as server:  # time for another call
        until(lambda: "refused a peer" in server.log)
        assert server.stop() == 0, server.log


def test_a_stopping_server_gives_its_last_decisions_to_no_stranger(demo_bundle, tmp_path, sockets_folder, open_socket):
    keys.create(tmp_path, NAMES)
    (tmp_path / "server" / "allowed" / "retired.key").unlink()
    address = ipc(sockets_folder, "taken-over")
    reader = open_socket(zmq.SUB, address, True, **subscriber_options(tmp_path / "kept"))
    with (
        Server(demo_bundle, "--keys", str(tmp_path / "server"), f"--out=pub+connect:{address}") as server,
        Client(server.address, keys=tmp_path / "kept") as client,
    ):
        until(lambda: client.classify(frames()[:1]) and reader.poll(50))
        reader.close(0)
        until(lambda: server.metric("vedette_connections") == 1)
        client.classify(frames())  # these wait for the reader to come back
        server.process.terminate()
        until(lambda: "stopped after" in server.log)
        time.sleep(1)  # until its door has closed, with its sockets still lingering
        stranger = open_socket(zmq.SUB, address, True, **subscriber_options(tmp_path / "retired"))
        while server.process.poll() is None:
            assert not stranger.poll(20)
        assert not stranger.poll(0) and server.process.returncode == 0, server.log


def test_a_key_file_that_is_being_rewritten_revokes_nothing(tmp_path, monkeypatch):
    keys.create(tmp_path, NAMES)
    monkeypatch.setattr(keys, "GRACE_S", 60)
    allowed = keys.AllowList(tmp_path / "server")
    both, path = set(allowed.keys), allowed.folder / "kept.key"
    text = path.read_text()
    path.write_text("")
    assert len(allowed.read()) == 1 and allowed.keys == both
    path.write_text(text)
    monkeypatch.setattr(keys, "GRACE_S", 0)
    assert allowed.read() == allowed.keys == both
