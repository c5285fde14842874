"""A tiny bundle whose autoencoder gives only its score, with a site's files to calibrate and explain it on."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from vedette.bundle import Bundle
from vedette.data import signs

COMMANDS = (
    "calibrate bundle --known known.npz --keep 0.8 --remeasure",
    "explain bundle sign.png",
    "eval bundle --known known.npz --unknown unknown.npz",
)


def make(folder):
    """`COMMANDS` run in that folder."""
    bundle = Bundle.open(shutil.copytree(Path(__file__).parents[2] / "released/format-1/rmse", folder / "bundle"))
    frames, labels = signs.render(bundle.manifest.classes, 25, seed=7)
    np.savez(folder / "known.npz", images=frames, labels=labels, classes=bundle.manifest.classes)
    np.savez(folder / "unknown.npz", images=signs.render_backgrounds(10, seed=7))
    Image.fromarray(frames[0]).save(folder / "sign.png")
    return frames
