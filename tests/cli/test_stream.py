import json
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import zmq

from tests.command import command
from tests.runtime.service import PATIENCE_S, Server, frames, free_port, until, verdicts
from vedette import Client

COMMAND = [sys.executable, "-m", "vedette"]


def vedette(*args):
    return subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=PATIENCE_S)


def lines(finished):
    assert finished.returncode == 0, finished.stderr
    return [json.loads(line) for line in finished.stdout.splitlines()]


@pytest.fixture(scope="module")
def server(demo_bundle):
    pull, push = (f"tcp://127.0.0.1:{free_port()}" for _ in range(2))
    with Server(demo_bundle, "--in", f"pull+bind:{pull}", "--out", f"push+bind:{push}") as running:
        running.pull, running.push = pull, push
        yield running


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The frames as files, with a damaged one second; and as an .npz."""
    folder = tmp_path_factory.mktemp("data")
    for number, frame in enumerate(frames()):
        cv2.imwrite(str(folder / f"{number:03}.png"), frame[..., ::-1])
    (folder / "000x.png").write_bytes((folder / "000.png").read_bytes()[:200])
    np.savez(folder / "frames.npz", images=frames())
    return folder


def test_classify_and_send_print_the_same_decisions_in_input_order(server, demo_bundle, data):
    local = lines(vedette("classify", demo_bundle, data, data / "frames.npz"))
    remote = lines(vedette("send", data, data / "frames.npz", "--to", server.address))
    fields = "stream", "id", "status", "label", "reason", "bundle", "meta"
    assert [[each[name] for name in fields] for each in local] == [[each[name] for name in fields] for each in remote]

    damaged = local.pop(1)
    assert (damaged["status"], damaged["meta"]) == ("error", {"file": str(data / "000x.png")})
    with Client(server.address, timeout_s=PATIENCE_S) as client:
        assert verdicts(local) == 2 * verdicts(client.classify(frames()))


def test_send_feeds_a_pull_input_and_watch_reads_a_push_output(server, data):
    watching = subprocess.Popen([*COMMAND, "watch", f"pull+connect:{server.push}"], stdout=subprocess.PIPE)
    try:
        assert not lines(
            vedette("send", data / "frames.npz", "--to", f"push+connect:{server.pull}", "--stream", "gate")
        )
        ours = (each["id"] for each in map(json.loads, watching.stdout) if each["stream"] == "gate")
        assert [next(ours) for _ in frames()] == list(range(len(frames())))
    finally:
        watching.kill()
        watching.communicate()


def test_a_publishing_send_loses_nothing_to_a_slow_subscriber(tmp_path):
    np.savez(tmp_path / "frames.npz", images=np.zeros((1500, 32, 32, 3), np.uint8))
    address = f"ipc://{tmp_path}/feed"
    with zmq.Context() as context, context.socket(zmq.SUB) as reader:
        reader.rcvhwm, reader.rcvtimeo = 4, 60_000
        reader.subscribe(b"")
        reader.connect(address)
        with subprocess.Popen(command("send", tmp_path / "frames.npz", "--to", f"pub+bind:{address}")) as sender:
            reader.poll(60_000)
            numbers = []
            for number in range(1500):
                time.sleep(0.5 if number in (0, 1475) else 0)  # the second time, the rest lie in the system's buffer
                numbers.append(json.loads(reader.recv_multipart()[0])["id"])
    assert (numbers, sender.returncode) == (list(range(1500)), 0)


def test_watch_selects_by_status(server):
    command = [*COMMAND, "watch", server.feed, "--status", "rejected", "--count", "20"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watching, Client(server.address) as client:
        until(lambda: client.classify(frames()) and watching.poll() is not None)
        assert [json.loads(line)["status"] for line in watching.stdout] == ["rejected"] * 20


def test_keys_prints_the_folders_that_it_made(tmp_path):
    assert vedette("keys", tmp_path, "--client", "gate").stdout.split() == [f"{tmp_path}/server", f"{tmp_path}/gate"]


def test_mistakes_are_one_line_and_status_1(server, demo_bundle, data):
    for args, cause in (
        (["serve", demo_bundle, "--in", f"pull+bind:{server.pull}"], "already in use"),
        (["classify", demo_bundle, data / "typo.png"], "does not exist"),
        (["send", data / "frames.npz", "--to", f"ipc://{data}/no", "--timeout-s", "0.2"], "no answer from"),
        (["watch", "pub+connect:tcp://127.0.0.1:1"], "sub, pull"),
    ):
        finished = vedette(*args)
        assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (1, "", 1), finished.stderr
        assert cause in finished.stderr
