"""Every command under strace, in a network namespace that has only loopback. Needs strace and unshare."""

import fcntl
import os
import re
import shlex
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from bench.service.common import Row, Workload
from vedette.data import signs

CONFIGURED_PORTS = {5555, 5556, 9100}
COMMANDS = {
    "keys": "keys",
    "train": "train known.npz --out trained --members 1 --recipe recipe.toml",
    "export": "export --member member.pt2 --out exported --size 32",
    "calibrate": "calibrate trained --known known.npz",
    "build": "build BUNDLE --backend onnxruntime",
    "inspect": "inspect BUNDLE",
    "classify": "classify BUNDLE known.npz",
    "explain": "explain BUNDLE sign.png",
    "eval": "eval trained --known known.npz --unknown unknown.npz --report report.html",
    "bench": "bench BUNDLE --seconds 0.1",
    "doctor": "doctor",
    "demo": "demo --frames 40",
}
SERVICE_COMMANDS = {
    "serve": "serve BUNDLE --http 127.0.0.1:9100 --show-frames --save-rejected rejected",
    "watch": "watch --count 1",
    "send": "send known.npz",
}

_ADDRESS = re.compile(r'AF_INET6?, sin6?_port=htons\((\d+)\)[^}]*?"([^"]+)"')
_LOOK_UP = re.compile(r'"(/etc/resolv\.conf|/etc/hosts|[^"]*/io\.systemd\.Resolve)"')
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def run(work: Workload) -> list[Row]:
    from vedette.cli.main import app

    untraced = {command.name for command in app.registered_commands} - {*COMMANDS, *SERVICE_COMMANDS}
    env = {name: value for name, value in os.environ.items() if name not in ("CI", "ORT_DISABLE_TELEMETRY")}
    with tempfile.TemporaryDirectory() as scratch:
        isolated = ["unshare", "--map-root-user", "--net", sys.executable, "-m", __name__]
        subprocess.run([*isolated, scratch, work.bundle.resolve()], env=env, check=True)
        traces = {path.stem: path.read_text() for path in Path(scratch).glob("*.trace")}
    contacts = {(name, contact) for name, trace in traces.items() for contact in _contacts(trace)}
    configured = {f"127.0.0.1:{port}" for port in CONFIGURED_PORTS}
    strays = sorted(f"`{name}`: {contact}" for name, contact in contacts if contact not in configured)
    strays += [f"`{name}` was not traced" for name in untraced]
    seen = sorted({contact for _, contact in contacts} & configured)
    return [
        Row(
            f"System calls of {len(traces)} commands, with `CI` unset",
            f"Addresses used: {', '.join(seen)}. Others, or name look-ups: {'; '.join(strays) or 'none'}",
            "only the configured endpoints",
            not strays and set(seen) == configured,
        )
    ]


def _contacts(trace: str) -> set[str]:
    return {f"{host}:{port}" for port, host in _ADDRESS.findall(trace)} | set(_LOOK_UP.findall(trace))


def _trace_all(folder: Path, bundle: str) -> None:
    """Runs inside the namespace."""
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    known, labels = signs.render(signs.KNOWN[:2], 210, seed=0)
    np.savez(folder / "known.npz", images=known, labels=labels)
    Image.fromarray(known[0]).save(folder / "sign.png")
    np.savez(folder / "unknown.npz", images=signs.render_backgrounds(50, seed=0))
    (folder / "recipe.toml").write_text("members = {width = 4, steps = 30}\nwatchdog = {width = 4, steps = 5}\n")
    _write_a_users_model(folder / "member.pt2")

    def start(name: str) -> subprocess.Popen[bytes]:
        args = [bundle if word == "BUNDLE" else word for word in shlex.split((COMMANDS | SERVICE_COMMANDS)[name])]
        strace = f"strace -f --seccomp-bpf -A -o {name}.trace -e trace=bind,connect,sendto,sendmsg,sendmmsg,openat"
        with (folder / f"{name}.log").open("wb") as log:
            command = [*strace.split(), sys.executable, "-m", "vedette", *args]
            return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)

    def finish(name: str, process: subprocess.Popen[bytes]) -> None:
        if process.wait() and name != "doctor":  # which may find fault with the machine
            sys.exit(f"`{name}` failed:\n{(folder / f'{name}.log').read_text()[-2000:]}")

    for name in COMMANDS:
        finish(name, start(name))

    server, watcher = start("serve"), start("watch")
    try:
        while watcher.poll() is None:
            finish("send", start("send"))
        for path in (b"/metrics", b"/", b"/live.json"):
            with socket.create_connection(("127.0.0.1", 9100)) as scraper:
                scraper.sendall(b"GET %b HTTP/1.0\r\nHost: localhost\r\n\r\n" % path)
                scraper.recv(1)
    finally:
        for process in (server, watcher):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
    finish("watch", watcher)
    finish("serve", server)


def _write_a_users_model(path: Path) -> None:
    import torch
    from torch import nn

    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2))
    example, batch = torch.zeros(2, 3, 32, 32), torch.export.Dim("batch")
    torch.export.save(torch.export.export(model.eval(), (example,), dynamic_shapes=[{0: batch}]), path)


if __name__ == "__main__":
    _trace_all(Path(sys.argv[1]), sys.argv[2])
