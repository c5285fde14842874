"""What the autoencoder made of a frame, as pictures for the live page, `explain` and the report."""

import base64
import io
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vedette.bundle import Bundle
from vedette.images import Pixels
from vedette.kernels.window import C1, C2, WINDOW
from vedette.runtime.backends.base import Backend, Engine
from vedette.runtime.cascade.cascade import Cascade

_THUMBNAIL_PIXELS = 128


class Reconstruction(NamedTuple):
    target: Pixels  # the frame as the autoencoder tries to rebuild it
    rebuilt: Pixels


def has_picture_engine(bundle: Bundle) -> bool:
    """An engine that is scored by RMSE gives only the score."""
    return "ssim" in bundle.manifest.checks


def reconstruct(cascade: Cascade, frames: Pixels) -> list[Reconstruction]:
    """With the engine that scored the frames, so on the cascade's thread. The bundle must have a picture engine."""
    engine = next(tier.engine for tier in cascade.front if "ssim" in tier.spec.checks)
    return run_autoencoder(cascade.backend, engine, frames)


def run_autoencoder(backend: Backend, engine: Engine, frames: Pixels) -> list[Reconstruction]:
    device, size = backend.device, backend.max_batch
    found: list[Reconstruction] = []
    for start in range(0, len(frames), size):
        outputs = engine(device.upload(frames[start : start + size]))
        found += map(Reconstruction, *(device.download(output).copy() for output in outputs[:2]))
    return found


def views(frame: Pixels, reconstruction: Reconstruction | None) -> dict[str, Pixels]:
    """By caption. In the map, yellow is alike and purple is not."""
    if reconstruction is None:
        return {"frame": frame}
    levels = np.rint(255 * ssim_map(*reconstruction).clip(0, 1)).astype(np.uint8)
    colored: NDArray[Any] = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return {"frame": frame, "target": reconstruction.target, "rebuilt": reconstruction.rebuilt, "SSIM map": colored}


def ssim_map(first: Pixels, second: Pixels) -> NDArray[np.float64]:
    """Each pixel's SSIM, averaged over channels. The score is the mean of those whose window fits in the frame."""
    x, y, window = first.astype(np.float64), second.astype(np.float64), np.array(WINDOW)
    mean_x, mean_y, mean_squares, mean_product = (
        cv2.sepFilter2D(each, cv2.CV_64F, window, window, borderType=cv2.BORDER_REFLECT).reshape(first.shape)
        for each in (x, y, x * x + y * y, x * y)
    )
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    local = (2 * product + C1) * (2 * (mean_product - product) + C2) / ((squares + C1) * (mean_squares - squares + C2))
    return local.mean(axis=2)


def to_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def to_png(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return content.getvalue()


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def view_urls(frame: Pixels, reconstruction: Reconstruction | None) -> dict[str, str]:
    """Thumbnails of the views, for a web page."""
    urls = {}
    for caption, pixels in views(frame, reconstruction).items():
        image = to_image(pixels)
        image.thumbnail((_THUMBNAIL_PIXELS, _THUMBNAIL_PIXELS))
        urls[caption] = data_url(to_png(image))
    return urls
