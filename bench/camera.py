"""Small frames as a camera would have given them."""

from collections.abc import Sequence
from pathlib import Path

import av
import cv2
import numpy as np

from vedette.images import Pixels

FULL_HD = 1920, 1080


def enlarged(frame: Pixels, size: tuple[int, int]) -> Pixels:
    """With grain, or it would compress unrealistically well."""
    smooth = cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC)
    return cv2.add(smooth, np.random.default_rng(0).integers(0, 6, smooth.shape, np.uint8))


def encoded(frame: Pixels, kind: str) -> bytes:
    return cv2.imencode(f".{kind}", frame[..., ::-1])[1].tobytes()


def filmed(scenes: Sequence[Pixels], frames_each: int, path: Path) -> Path:
    """A pan across each scene, in H.264 at an IP camera's 4 Mbit/s."""
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 25, options={"preset": "veryfast", "bf": "0", "g": "50"})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.bit_rate = *scenes[0].shape[:2], 4_000_000
        for scene in scenes:
            for step in range(frames_each):
                output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, 2 * step, axis=1), "rgb24")))
        output.mux(stream.encode())
    return path
