"""Small videos in which each frame's brightness tells its number."""

import contextlib
import http.server
import threading
import time
from fractions import Fraction

import av
import cv2
import numpy as np

from vedette.errors import InputError
from vedette.images import to_plain
from vedette.runtime.sources import sources

STEP = 6
X265 = "crf=12:log-level=none:scenecut=0:open-gop=0"
TEXTURE = np.random.default_rng(0).integers(0, 16, (48, 64, 1), np.uint8).repeat(3, axis=2)


def numbered(count):
    """Moving texture gives every packet enough bytes to damage."""
    return [np.roll(TEXTURE, 3 * number, axis=1) + np.uint8(STEP * number) for number in range(count)]


def shown(frame):
    """In BGR."""
    return to_plain(frame.image, frame.layout)[0]


def number_of(frame):
    return None if isinstance(frame.image, InputError) else round((shown(frame).mean() - TEXTURE.mean()) / STEP)


def read(source):
    return list(sources.read([str(source)]))


def write(target, images, container="matroska", codec="libx264", times_ms=None, prepare=None, muxer=None, **options):
    """`images` are RGB arrays, or frames that are ready to encode."""
    with av.open(target, "w", format=container, container_options=muxer) as output:
        quality = {"libx264": {"crf": "12"}, "libx265": {"x265-params": X265}, "libvpx": {"crf": "4"}}
        stream = output.add_stream(codec, 25, options=quality.get(codec, {"qmax": "2"}) | options)
        frames = [each if isinstance(each, av.VideoFrame) else av.VideoFrame.from_ndarray(each) for each in images]
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.thread_count = frames[0].width, frames[0].height, 1
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if times_ms:
            encoder.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for number, frame in enumerate(frames):
            frame.pts = times_ms[number] if times_ms else number
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return target


def motion_jpeg(request, images, period_s=0.02):
    """Answers as an IP camera does."""
    request.start(Content_Type="multipart/x-mixed-replace; boundary=frame")
    for image in images:
        jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 98])[1].tobytes()
        request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg + b"\r\n")
        time.sleep(period_s)


@contextlib.contextmanager
def serving(respond):
    """An HTTP server on loopback that answers each GET with `respond(request)`. Gives its URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(ConnectionError):
                respond(self)

        def start(self, status=200, **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
