"""The bundle and frames that the GPU tests run."""

import functools
from pathlib import Path

import numpy as np

import vedette
from vedette.data import signs

BUNDLE = Path(vedette.__file__).parent / "demo_bundle"


@functools.cache
def mixed_frames(count):
    """Known signs, unknown signs and empty scenes in a shuffled order, so that each tier gets a different batch."""
    parts = [
        signs.render(signs.KNOWN, -(-count * 3 // 5 // len(signs.KNOWN)), seed=901)[0],
        signs.render(signs.UNKNOWN, -(-count // 5 // len(signs.UNKNOWN)), seed=902)[0],
        signs.render_backgrounds(-(-count // 5), seed=903),
    ]
    return np.random.default_rng(0).permutation(np.concatenate(parts))[:count]
