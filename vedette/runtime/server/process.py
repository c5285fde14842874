"""A real `vedette serve` in a child process, for the demo, the benchmarks and the tests.

with serving(bundle, "--no-early-exit") as address, Client(address) as client:
    decisions = client.classify(frames)
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from vedette.errors import TransportError

_START_TIMEOUT_S = 1800.0  # a first start builds the engines
_STOP_TIMEOUT_S = 30.0


@contextmanager
def serving(bundle: str | os.PathLike[str], *extra_args: str) -> Iterator[str]:
    """Start a server on a private ipc endpoint, wait until it is ready, give its address, and stop it afterwards."""
    with ServerProcess(bundle, *extra_args) as server:
        yield server.address


class ServerProcess:
    """As `serving`, for callers that also signal, restart or inspect the process.

    `address` is its ROUTER input and `feed` its PUB output; `--in` and `--out` among the arguments add to those.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        *extra_args: str,
        env: Mapping[str, str] | None = None,
        launcher: Sequence[str] = (sys.executable, "-m", "vedette"),
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="vedette-")
        folder = Path(self._scratch.name)
        self.address, self.feed = f"ipc://{folder}/in", f"ipc://{folder}/out"
        self._command = [*launcher, "serve", os.fspath(bundle), "--in", self.address, "--out", self.feed, *extra_args]
        self._log_path = folder / "log"
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)  # it reports to us as it would to systemd
        self._notices.bind(str(folder / "notify"))
        self._notices.settimeout(0.05)
        self._env = {**os.environ, "WATCHDOG_USEC": "", **(env or {}), "NOTIFY_SOCKET": str(folder / "notify")}

    @property
    def log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def start(self) -> None:
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )
        self.wait_for("READY=1")

    def reload(self) -> None:
        """Returns when the new bundle is serving, or has been refused."""
        self.process.send_signal(signal.SIGHUP)
        self.wait_for("READY=1")

    def wait_for(self, notice: str, timeout_s: float = _START_TIMEOUT_S) -> None:
        give_up_s = time.monotonic() + timeout_s
        while time.monotonic() < give_up_s:
            try:
                if notice in self._notices.recv(4096).decode().splitlines():
                    return
            except TimeoutError:
                if self.process.poll() is not None:
                    last_words = self.log.strip().rpartition("\n")[2]
                    raise TransportError(f"the server exited with {self.process.returncode}: {last_words}") from None
        raise TransportError(f"the server did not report {notice} in {timeout_s:g} s")

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def __enter__(self) -> "ServerProcess":
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if hasattr(self, "process"):
            self.stop()
        self._notices.close()
        self._scratch.cleanup()
