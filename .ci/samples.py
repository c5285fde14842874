"""Writes the named inputs for the checks into the working folder: python samples.py NAME..."""

import sys
from pathlib import Path

import numpy as np

from vedette.data import signs
from vedette.images import to_plain
from vedette.runtime.sources import sources

KNOWN_FRAMES, CLASSES = signs.render(signs.KNOWN, 2, seed=7)
FRAMES = np.concatenate([KNOWN_FRAMES, signs.render_backgrounds(6, seed=7)]).repeat(2, axis=1).repeat(2, axis=2)
LABELS = [signs.KNOWN[index] for index in CLASSES] + [None] * 6


def _write_video(name, codec, pixel_format, crf):
    import av

    with av.open(name, "w") as output:
        stream = output.add_stream(codec, 25, options={"crf": crf})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *FRAMES.shape[1:3], pixel_format
        for frame in FRAMES:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        output.mux(stream.encode())


def clip():
    """H.264 as cameras write it, and the pixels that this machine decodes from it."""
    _write_video("clip.mp4", "libx264", "yuv420p", crf="8")
    np.save("clip.npy", [to_plain(frame.image, frame.layout)[0] for frame in sources.read(["clip.mp4"])])


def lossless():
    """In RGB, because each processor rounds YUV in its own way."""
    _write_video("lossless.mp4", "libx264rgb", "rgb24", crf="0")


def photos():
    import pillow_heif
    from PIL import Image

    pillow_heif.register_heif_opener()
    Path("photos").mkdir()
    for number, frame in enumerate(FRAMES):
        suffix = ("heic", "jpg", "png", "tiff", "webp")[number % 5]
        Image.fromarray(frame).save(f"photos/{number:02}.{suffix}", **({} if suffix == "tiff" else {"quality": 98}))


def member():
    """An untrained classifier, and frames to calibrate it on."""
    import onnx

    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        member (float[1, 3, 32, 32] frames) => (float[1, 4] logits) {
            mapped = Conv(frames, kernels)
            active = Relu(mapped)
            pooled = GlobalAveragePool(active)
            features = Flatten(pooled)
            logits = Gemm<transB = 1>(features, weights)
        }"""
    )
    rng = np.random.default_rng(0)
    for name, shape in (("kernels", (8, 3, 3, 3)), ("weights", (4, 8))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    onnx.save(model, "member.onnx")
    np.savez("known.npz", images=signs.render(signs.KNOWN, 40, seed=8)[0])


def pairs():
    from skimage.metrics import structural_similarity

    rng = np.random.default_rng(0)
    wang = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255, "channel_axis": -1}
    for name, first in (("colour", FRAMES), ("grey", rng.integers(0, 256, (3, 45, 151, 1), np.uint8))):
        second = first // 2 + rng.integers(0, 64, first.shape, np.uint8)
        ssim = [structural_similarity(*pair, **wang) for pair in zip(first, second, strict=True)]
        np.savez(f"{name}.npz", first=first, second=second, ssim=ssim)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
