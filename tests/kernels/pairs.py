"""Pairs of frames that are hard for SSIM, and the scores that scikit-image gives them."""

import functools

import numpy as np
from hypothesis import strategies
from skimage.metrics import structural_similarity

TOLERANCE = 1e-5

# The smallest frames, the usual ones, and those that just fill or just overflow a vector, a strip or a tile.
EDGE_SHAPES = [
    *((11, 11, 1), (11, 11, 3), (32, 32, 3), (64, 64, 1), (300, 11, 1), (11, 300, 3)),
    *((12, 26, 1), (12, 27, 1), (33, 138, 1), (34, 139, 1), (22, 52, 3), (23, 53, 3)),
]
any_shape = strategies.tuples(
    strategies.integers(11, 60), strategies.integers(11, 150), strategies.sampled_from([1, 3])
)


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


@functools.cache
def full_hd_case():
    """Two batches of one 1080p frame, half black and half nearly white, and the reference score."""
    first, second = np.random.default_rng(0).integers(253, 256, (2, 1, 1080, 1920, 3), dtype=np.uint8)
    first[:, :, :960] = second[:, :, :960] = 0
    return first, second, reference_ssim(first, second)


def flat_case(frame_shape, levels):
    """Every pair of flat frames with these levels, and their scores: with no variance, only luminance is left."""
    a, b = (grid.ravel().astype(float) for grid in np.meshgrid(levels, levels))
    first, second = (np.tile(level.astype(np.uint8)[:, None, None, None], frame_shape) for level in (a, b))
    return first, second, (2 * a * b + 2.55**2) / (a * a + b * b + 2.55**2)


def line_case(height):
    """One bright line on a flat frame, in each row and column: the worst tap from which to measure a variance."""
    rows, columns, _ = np.indices((height, 11, 1))
    lines = np.array([rows == row for row in range(height)] + [columns == column for column in range(11)])
    levels = [(0, 100), (3, 255), (60, 7), (130, 0)]
    first = np.concatenate([np.where(lines, 255, ground) for ground, _ in levels]).astype(np.uint8)
    second = np.concatenate([np.where(lines, 0, ground) for _, ground in levels]).astype(np.uint8)
    return first, second, reference_ssim(first, second)


def assert_close(scores, expected):
    assert scores.dtype == np.float32
    assert scores.shape == expected.shape
    np.testing.assert_allclose(scores, expected, rtol=0, atol=TOLERANCE, equal_nan=False)
