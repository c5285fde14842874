"""Small frames as a camera would have given them."""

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
