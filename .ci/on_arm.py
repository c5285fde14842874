"""The part of check-arm that shares one emulated process, as each is slow to start: python on_arm.py BUNDLE"""

import platform
import sys

import numpy as np

import vedette
from vedette.images import to_plain
from vedette.runtime.sources import sources

assert platform.machine() == "aarch64" and np.__version__.startswith("1.")

for name in ("colour", "grey"):
    pairs = np.load(f"{name}.npz")
    error = abs(vedette.ssim(pairs["first"], pairs["second"]) - pairs["ssim"]).max()
    print(f"SSIM of {name} frames is within {error:.0e} of scikit-image's")
    assert error < 1e-5

decoded = [to_plain(frame.image, frame.layout)[0] for frame in sources.read(["clip.mp4"])]
gaps = abs(np.array(decoded, int) - np.load("clip.npy"))
print(f"H.264 in YUV is within {gaps.max()} levels of x86's pixels, and {gaps.mean():.1f} on average")
assert gaps.max() <= 4

for backend, precision in (("onnxruntime", "int8"), ("openvino", "fp32")):
    vedette.load(sys.argv[1], backend=backend, precision=precision)  # raises unless the engines pass
    print(f"{backend} {precision} passes the bundle's check")
