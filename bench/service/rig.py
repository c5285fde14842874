"""A site on loopback: MediaMTX, cameras that publish H.264 to it and can go wrong, Mosquitto, and a subscriber."""

import getpass
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from bench.service.common import PATIENCE_S, free_port, until
from vedette.images import Pixels

USER, PASSWORD = "site", "hunter2#@&!"
Fault = Literal["killed", "hung", "frozen", "garbage", "covered"]


def program(name: str) -> str | None:
    return shutil.which(
        name, path=os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent), "/usr/sbin"])
    )


class _Daemon:
    def __init__(self, folder: Path, port: int, name: str, *arguments: str | Path) -> None:
        if not (path := program(name)):
            raise FileNotFoundError(f"{name} is not installed; run .ci/install-servers")
        self.port = port
        self._command, self._folder, self._log_path = [path, *arguments], folder, folder / f"{name}.log"

    def start(self) -> None:
        with self._log_path.open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        until(self._is_listening, f"{self._command[0]}'s start")

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()

    def _is_listening(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(self._log_path.read_text())
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def __enter__(self) -> Any:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class RtspServer(_Daemon):
    """Anyone may publish, and reading takes the password."""

    def __init__(self, folder: Path) -> None:
        port = free_port()
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspAddress": f"127.0.0.1:{port}",
            "rtspTransports": ["tcp"],
            "readTimeout": "120s",  # a camera that hangs is for Vedette to notice
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
        }
        (folder / "mediamtx.yml").write_text(json.dumps(settings))
        super().__init__(folder, port, "mediamtx", folder / "mediamtx.yml")


class Mosquitto(_Daemon):
    """It takes the password, and keeps its subscribers' sessions across a restart."""

    def __init__(self, folder: Path, *listener_settings: str) -> None:
        port, users = free_port(), folder / "users"
        super().__init__(folder, port, "mosquitto", "-c", folder / "mosquitto.conf")
        subprocess.run([program("mosquitto_passwd") or "", "-b", "-c", users, USER, PASSWORD], check=True)
        settings = [f"user {getpass.getuser()}", f"password_file {users}", "persistence true", "max_queued_messages 0"]
        settings += [f"listener {port} 127.0.0.1", *listener_settings, ""]
        (folder / "mosquitto.conf").write_text("\n".join(settings))


class Subscriber:
    """To everything, with a session that outlasts its connection."""

    def __init__(self, port: int, **tls: str) -> None:
        self.messages: list[tuple[str, bytes]] = []
        subscribed = threading.Event()
        self._client = client = Client(CallbackAPIVersion.VERSION2, f"reader{id(self)}", clean_session=False)
        client.username_pw_set(USER, PASSWORD)
        if tls:
            client.tls_set(**tls)
        client.reconnect_delay_set(1, 1)
        client.on_message = lambda _, __, message: self.messages.append((message.topic, message.payload))
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect("127.0.0.1", port)
        client.subscribe("#", qos=1)
        client.loop_start()
        until(subscribed.is_set, "the subscription")

    def under(self, *starts: str) -> list[dict[str, Any]]:
        """In the order of their `seq`, and each once: MQTT may deliver a message twice."""
        found = [json.loads(payload) for topic, payload in list(self.messages) if topic.startswith(starts)]
        return [each for _, each in sorted({each["seq"]: each for each in found}.items())]

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()


class Camera:
    """Shows its pictures in turn, each enlarged and with a sensor's noise, until `fault` says otherwise."""

    def __init__(self, url: str, pictures: Sequence[Pixels], fps: int, fault: Fault | None = None) -> None:
        self.fault = fault
        self._url, self._fps = url, fps
        self._pictures = [each.repeat(3, axis=0).repeat(3, axis=1) for each in pictures]
        self._rng = np.random.default_rng(0)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closed.wait(0.1):
            if self.fault != "killed":
                with suppress(av.FFmpegError):
                    self._publish()

    def _publish(self) -> None:
        with av.open(self._url, "w", format="rtsp", options={"rtsp_transport": "tcp"}, timeout=PATIENCE_S) as output:
            options = {"tune": "zerolatency", "preset": "veryfast", "qp": "18", "g": str(2 * self._fps)}
            stream = output.add_stream("libx264", self._fps, options=options)
            shown = self._pictures[0]
            encoder = stream.codec_context
            encoder.height, encoder.width, encoder.thread_count = *shown.shape[:2], 1
            began_s = time.monotonic()
            for number in itertools.count():
                if self._closed.wait(began_s + number / self._fps - time.monotonic()) or self.fault == "killed":
                    return
                if self.fault == "hung":
                    continue
                if self.fault != "frozen":
                    scene = self._pictures[number % len(self._pictures)]
                    scene = np.full_like(scene, 20) if self.fault == "covered" and number % 2 else scene
                    shown = (scene + self._rng.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)
                frame = av.VideoFrame.from_ndarray(shown)
                frame.pts = number
                for packet in stream.encode(frame):
                    if self.fault == "garbage":  # a slice's first bytes, so that the server passes it on
                        start = b"\0\0\0\1" + (b"\x65" if packet.is_keyframe else b"\x41")
                        packet.update(start + self._rng.integers(1, 256, packet.size - len(start), np.uint8).tobytes())
                    output.mux(packet)
