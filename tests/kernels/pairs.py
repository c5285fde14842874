"""Pairs of frames that are hard for SSIM, and the scores that scikit-image gives them."""

import numpy as np
from skimage.metrics import structural_similarity

TOLERANCE = 1e-5


def reference_ssim(first, second):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255, "channel_axis": -1}
    return np.array([structural_similarity(a, b, **options) for a, b in zip(first, second, strict=True)])


def hard_pairs(frame_shape, seed=0):
    """Two batches. Most pairs are flat far from zero and from the frame's mean, where float32 variances cancel."""
    rng = np.random.default_rng(seed)
    rows, columns, _ = np.indices(frame_shape)

    def noise(low, high):
        return rng.integers(low, high, frame_shape, endpoint=True)

    def flat(level):
        return np.full(frame_shape, level)

    right, bottom = columns >= frame_shape[1] // 2, rows >= frame_shape[0] // 2
    texture, checks = noise(0, 255), (rows + columns) % 2
    pairs = [
        (texture, noise(0, 255)),
        (texture, texture + noise(-20, 20)),
        (texture, 255 - texture),
        (noise(253, 255), noise(253, 255)),
        (noise(0, 2), noise(0, 2)),
        (right * noise(253, 255), right * noise(253, 255)),
        (bottom * flat(255), bottom * (250 - 9 * checks)),
        (np.where(right, 255, 101), np.where(right, 120, 254)),
        (flat(255), flat(0)),
        (flat(253), flat(97)),
        (noise(254, 255), noise(120, 121)),
        (255 - 11 * checks, 244 + 11 * checks),
        (3 * rows + 2 * columns, 255 * (noise(0, 99) == 0)),
    ]
    first, second = (np.clip(batch, 0, 255).astype(np.uint8) for batch in zip(*pairs, strict=True))
    return first, second
