import ctypes
import mmap
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies

import vedette
from tests.kernels.pairs import (
    EDGE_SHAPES,
    any_shape,
    assert_close,
    flat_case,
    full_hd_case,
    hard_pairs,
    line_case,
    reference_ssim,
)
from vedette.errors import InputError
from vedette.kernels.cpu import ssim


@pytest.mark.parametrize("shape", EDGE_SHAPES, ids=str)
def test_matches_scikit_image_at_edge_sizes(shape):
    first, second = hard_pairs(shape)
    assert_close(ssim(first, second), reference_ssim(first, second))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(any_shape, strategies.integers(0, 2**32))
def test_matches_scikit_image_at_any_size(shape, seed):
    first, second = hard_pairs(shape, seed)
    assert_close(ssim(first, second), reference_ssim(first, second))


def test_matches_scikit_image_at_1080p():
    first, second, expected = full_hd_case()
    assert_close(ssim(first, second), expected)


@pytest.mark.parametrize(("shape", "levels"), [((11, 11, 1), range(256)), ((1080, 1920, 1), [97, 253])])
def test_flat_frames_score_their_luminance_term(shape, levels):
    first, second, expected = flat_case(shape, levels)
    assert_close(ssim(first, second), expected)


@pytest.mark.parametrize("height", [11, 12, 16, 17])
def test_a_thin_line_costs_no_accuracy(height):
    first, second, expected = line_case(height)
    assert_close(ssim(first, second), expected)


def test_a_frame_scores_exactly_one_against_itself():
    frames, _ = hard_pairs((37, 53, 3))
    assert (ssim(frames, frames) == 1).all()


@pytest.mark.parametrize("shape", [(11, 11, 1), (32, 32, 3), (23, 53, 3)], ids=str)
def test_a_score_is_the_same_in_any_batch(shape):
    first, second = hard_pairs(shape)
    alone = [ssim(a[None], b[None])[0] for a, b in zip(first, second, strict=True)]
    assert ssim(first, second).tolist() == alone
    assert ssim(first[::-1], second[::-1]).tolist() == alone[::-1]


def test_threads_share_no_working_memory():
    batches = [hard_pairs((96, 96, 3), seed) for seed in range(4)] * 8
    with ThreadPoolExecutor(2) as pool:
        scores = list(pool.map(lambda pair: ssim(*pair), batches))
    np.testing.assert_array_equal(scores, [ssim(*pair) for pair in batches])


@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda batch: np.frombuffer(batch.tobytes(), np.uint8).reshape(batch.shape), id="read-only"),
        pytest.param(lambda batch: batch[..., ::-1], id="reversed channels"),
        pytest.param(lambda batch: batch[::2, 3:, ::2, :1], id="strided"),
        pytest.param(lambda batch: np.broadcast_to(batch[:1], batch.shape), id="broadcast"),
        pytest.param(np.asfortranarray, id="column-major"),
    ],
)
def test_takes_any_memory_layout(view):
    first, second = map(view, hard_pairs((20, 30, 3)))
    assert_close(ssim(first, second.copy()), reference_ssim(first, second))


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("shape", [(11, 11, 1), (12, 27, 1), (32, 32, 3)], ids=str)
def test_reads_nothing_past_the_end_of_a_batch(shape):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard_page = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    frames = pages[mmap.PAGESIZE - np.prod(shape) : mmap.PAGESIZE].reshape(1, *shape)
    assert ssim(frames, frames) == 1


def test_an_empty_batch_gives_no_scores():
    empty = np.empty((0, 32, 32, 3), np.uint8)
    assert_close(ssim(empty, empty), np.empty(0))


def black(*shape):
    return np.zeros(shape, np.uint8)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([[0]], black(1, 11, 11, 1), "got a list; expected a uint8 NumPy array"),
        (black(1, 11, 11, 1), np.zeros((1, 11, 11, 1)), "got float64 pixels; expected uint8"),
        (black(1, 11, 11, 1), black(2, 11, 11, 1), r"\(1, 11, 11, 1\) and \(2, 11, 11, 1\); expected .* same shape"),
        (black(32, 32, 3), black(32, 32, 3), r"\(32, 32, 3\); expected \(frames, height, width, channels\)"),
        (black(1, 3, 32, 32), black(1, 3, 32, 32), r"\(1, 3, 32, 32\); expected .* 1 or 3 channels"),
        (black(1, 10, 32, 3), black(1, 10, 32, 3), "10 high and 32 wide; expected at least 11"),
        (black(1, 32, 10, 3), black(1, 32, 10, 3), "32 high and 10 wide; expected at least 11"),
    ],
)
def test_wrong_input_is_named(first, second, message):
    with pytest.raises(InputError, match=message):
        ssim(first, second)


def run_python(code, folder, **environment):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | environment
    result = subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_works_with_nowhere_to_write_a_cache(tmp_path):
    # Files stand where the cache folders would go, because permissions do not stop root.
    package = tmp_path / "vedette"
    shutil.copytree(Path(vedette.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    blocker = package / "kernels" / "__pycache__"
    blocker.touch()
    code = "import numpy; from vedette.kernels import cpu; x = numpy.ones((1, 11, 11, 1), 'uint8')\n"
    code += "print(cpu.ssim(x, x)[0], cpu._compiled().stats.cache_path)"
    assert run_python(code, tmp_path, HOME=str(blocker), XDG_CACHE_HOME=str(blocker)) == ["1.0", "None"]


def test_matches_scikit_image_on_a_cpu_without_wide_vectors(tmp_path):
    code = "from tests.kernels.pairs import *; from vedette.kernels import cpu; pair = hard_pairs((23, 53, 3))\n"
    code += "assert_close(cpu.ssim(*pair), reference_ssim(*pair)); print(cpu.LANES)"
    baseline_cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, Path(__file__).parents[2], **baseline_cpu) == ["8"]


def test_only_the_cpu_kernel_imports_numba():
    code = "import sys, vedette.kernels.window, vedette.kernels.cuda; print('numba' in sys.modules)"
    assert run_python(code, Path(vedette.__file__).parents[1]) == ["False"]
