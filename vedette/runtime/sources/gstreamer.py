"""GStreamer pipelines and CSI cameras. gst-launch-1.0 runs them, so neither Python nor OpenCV needs GStreamer."""

import os
import re
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import threading
import weakref
from collections.abc import Generator
from contextlib import suppress

from vedette.errors import InputError
from vedette.runtime.sources.containers import TIMEOUT_S, open_video
from vedette.runtime.sources.video import Picture

# Matroska carries each frame's size and time. Not to stdout, where NVIDIA's elements print.
_ENDING = "! videoconvert ! video/x-raw,format=BGR ! matroskamux streamable=true ! fdsink sync=false fd={}"
_APPSINK = re.compile(r"!\s*appsink\b[^!]*$")  # how pipelines for OpenCV end
# GStreamer quotes the pipeline in its messages, so only these fixed phrases, and elements' classes, are repeated.
_SAFE_TO_REPEAT = re.compile(
    r"(?<=/)Gst[A-Za-z0-9]+(?=:\w+: )|no element|no property|could not set property|could not link|syntax error"
    r"|Unauthorized|Not [Ff]ound|Resource not found|Could not open|Failed to connect|not-negotiated|missing a plug-in"
    r"|No cameras available|Failed to create CaptureSession"
)
_STOP_S = 3


def csi_pipeline(sensor: str) -> str:
    return f"nvarguscamerasrc sensor-id={int(sensor)} ! nvvidconv ! video/x-raw,format=BGRx"


class Pipeline:
    """Running from the start. Its pictures end with an InputError unless it reaches the end of its stream."""

    def __init__(self, description: str) -> None:
        if not (program := shutil.which("gst-launch-1.0")):
            raise InputError("gst-launch-1.0 is missing; install gstreamer1.0-tools and gstreamer1.0-plugins-good")
        try:
            self._words = shlex.split(_APPSINK.sub("", description))
        except ValueError:
            raise InputError("the pipeline has an unmatched quote") from None
        self.is_live = False
        self._complaints: dict[str, None] = {}
        self._has_started = threading.Event()
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [program, "--no-fault", "--", *self._words, *_ENDING.format(theirs.fileno()).split()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"LANGUAGE": "C"},
                errors="replace",
                restore_signals=False,  # with SIGPIPE ignored, it outlives this process only to shut down in order
            )
        self._stop = weakref.finalize(self, _stop, self._process, self._socket)  # at exit, if not before
        self._listener = threading.Thread(target=self._listen, name="gstreamer", daemon=True)
        self._listener.start()
        # Only a read that returns now and then lets FFmpeg notice a stall.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 1, 0))
        options = {"protocol_whitelist": "pipe", "rw_timeout": str(TIMEOUT_S * 1_000_000)}
        try:
            self._video = open_video(f"pipe:{self._socket.fileno()}", options, format="matroska")
        except InputError:
            raise self._failure() from None
        self.packets = self._video.packets
        self._has_started.wait(TIMEOUT_S)

    def pictures(self) -> Generator[Picture, None, None]:
        with suppress(InputError, subprocess.TimeoutExpired):
            yield from self._video.pictures()
            if self._process.wait(_STOP_S) == 0:
                return
        raise self._failure()

    def close(self) -> None:
        self._video.close()
        self._stop()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith("Pipeline is "):
                    self.is_live |= line.startswith("Pipeline is live")
                    self._has_started.set()
                self._complaints.update(dict.fromkeys(_SAFE_TO_REPEAT.findall(line)))
                if (missing := re.search(r'no element "(\w+)"', line)) and self._is_element(missing[1]):
                    self._complaints[missing[1]] = None
        self._has_started.set()

    def _is_element(self, word: str) -> bool:
        """By its place. GStreamer also takes the second word of an unquoted password for one."""
        return ("!", word) in zip(["!", *self._words], [*self._words, ""], strict=True)

    def _failure(self) -> InputError:
        self._stop()
        self._listener.join(_STOP_S)
        said = ", ".join(self._complaints) or "it gave no frame"
        return InputError(f"the pipeline failed ({said}); run it with gst-launch-1.0 for GStreamer's whole message")


def _stop(process: subprocess.Popen[str], ours: socket.socket) -> None:
    """In order if it will, since a CSI camera may otherwise stay busy."""
    with suppress(OSError):
        ours.shutdown(socket.SHUT_RDWR)
    process.send_signal(signal.SIGINT)
    try:
        process.wait(_STOP_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    ours.close()
