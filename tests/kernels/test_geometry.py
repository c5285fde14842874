import math

import pytest
from hypothesis import given, settings, strategies

from vedette.errors import InputError
from vedette.kernels.geometry import gather_launches, ssim_launches, ssim_scratch_bytes

ADDRESSES = (256, 512, 768, 1024)


@settings(deadline=None, derandomize=True, database=None)
@given(
    strategies.integers(1, 100_000), strategies.integers(11, 1920), strategies.integers(11, 1920), strategies.booleans()
)
def test_tiles_cover_the_windows_and_fit_the_scratch(frames, height, width, color):
    shape = (frames, height, width, 3 if color else 1)
    tiles = ssim_launches(*ADDRESSES, shape)[0]
    _, strips, bands = tiles.grid
    threads, band_rows = tiles.block[0], tiles.arguments[5]
    assert (strips - 1) * threads < (width - 10) * shape[3] <= strips * threads
    assert (bands - 1) * band_rows < height - 10 <= bands * band_rows
    assert 4 * math.prod(tiles.grid) <= ssim_scratch_bytes(shape) <= ssim_scratch_bytes((frames + 1, *shape[1:]))


def test_small_frames_take_one_launch():
    assert len(ssim_launches(*ADDRESSES, (256, 32, 32, 3))) == 1


def test_nothing_is_launched_for_no_work():
    assert ssim_launches(*ADDRESSES, (0, 32, 32, 3)) == []
    assert gather_launches(*ADDRESSES[:3], 0, 3072) == []


def test_frames_smaller_than_the_window_are_refused():
    with pytest.raises(InputError, match="at least 11"):
        ssim_launches(*ADDRESSES, (1, 8, 8, 3))


@pytest.mark.parametrize(
    ("source", "target", "row_bytes", "kernel"),
    [
        (256, 512, 3072, "gather_16"),
        (264, 512, 3072, "gather_4"),
        (256, 513, 3072, "gather_1"),
        (0, 0, 363, "gather_1"),
    ],
)
def test_gather_uses_the_widest_aligned_word(source, target, row_bytes, kernel):
    assert gather_launches(source, 1024, target, 1, row_bytes)[0].kernel == kernel
