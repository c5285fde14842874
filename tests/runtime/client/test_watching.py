"""`watch` as a process, reading outputs that the test itself writes to."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
import zmq

from tests.command import command, refusal_of
from tests.runtime.service import PATIENCE_S, ipc

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def send(output, seq, status="accepted", **fields):
    decision = {"status": status, "seq": seq, "meta": "x" * 200, **fields}
    output.send_multipart([f"{status}//".encode(), json.dumps(decision).encode()])


def numbers(lines):
    return [json.loads(line)["seq"] for line in lines.splitlines()]


@pytest.mark.parametrize("option", [("--count", "10"), ("--status", "rejected")])
def test_it_refuses_to_select_from_a_push_output(sockets_folder, option):
    assert "would discard decisions" in refusal_of("watch", f"pull+connect:{ipc(sockets_folder, 'none')}", *option)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_loses_nothing_that_it_had_read_ahead(sockets_folder, open_socket, number):
    address = ipc(sockets_folder, number.name)
    output = open_socket(zmq.PUSH, address, bind=True, sndhwm=0)
    with subprocess.Popen(command("watch", f"pull+connect:{address}"), bufsize=0, **PIPES) as watching:
        for seq in range(3000):
            send(output, seq)
        first = watching.stdout.readline()  # the pipe fills, and most are still on their way
        watching.send_signal(number)
        rest, _ = watching.communicate(timeout=PATIENCE_S)
    assert numbers(first + rest) == list(range(3000)) and watching.returncode != 0


def test_a_closed_pipe_loses_nothing_that_it_had_read_ahead(sockets_folder, open_socket, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    address = ipc(sockets_folder, "closed")
    output = open_socket(zmq.PUSH, address, bind=True, sndhwm=0)
    with subprocess.Popen(command("watch", f"pull+connect:{address}"), **PIPES) as watching:
        watching.stdout.close()
        for seq in range(3000):
            send(output, seq)
        count, path = re.fullmatch(r"could not print (\d+) .* in (\S+)\n", watching.stderr.read().decode()).groups()
    assert (count, numbers(Path(path).read_bytes()), watching.returncode) == ("3000", list(range(3000)), 1)


def test_it_counts_what_a_subscription_missed_and_not_what_it_left_out(sockets_folder, open_socket):
    address = ipc(sockets_folder, "feed")
    output = open_socket(zmq.XPUB, address, bind=True)
    with subprocess.Popen(command("watch", address, "--status", "rejected", "--count", 3), **PIPES) as watching:
        output.recv()
        for seq, status_seq in ((10, 4), (20, 5), (90, 13)):
            send(output, seq, "rejected", status_seq=status_seq)
        printed, said = watching.communicate(timeout=PATIENCE_S)
    assert (numbers(printed), said) == ([10, 20, 90], b"missed 7 decisions\n")
