"""The CUDA source, unmodified and on its real launch geometry, run on the CPU."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from tests.kernels.cuda_on_cpu import CpuGpu, KernelFaultError, address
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
from vedette.kernels.geometry import SOURCE_FOLDER, gather_launches

MEMORY_SANITIZERS = "address,alignment,bounds"


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    return CpuGpu(tmp_path_factory.mktemp("fibers"))


@pytest.fixture(scope="module", params=[MEMORY_SANITIZERS, "thread"])
def sanitized_gpu(request, tmp_path_factory):
    return CpuGpu(tmp_path_factory.mktemp("sanitized"), request.param)


def random_bytes(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


@pytest.mark.parametrize("shape", EDGE_SHAPES, ids=str)
def test_ssim_matches_scikit_image_at_edge_sizes(gpu, shape):
    first, second = hard_pairs(shape)
    assert_close(gpu.ssim(first, second), reference_ssim(first, second))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(any_shape, strategies.integers(0, 2**32))
def test_ssim_matches_scikit_image_at_any_size(gpu, shape, seed):
    first, second = hard_pairs(shape, seed)
    assert_close(gpu.ssim(first, second), reference_ssim(first, second))


def test_ssim_matches_scikit_image_at_1080p(gpu):
    first, second, expected = full_hd_case()
    assert_close(gpu.ssim(first, second), expected)


@pytest.mark.parametrize(("shape", "levels"), [((11, 11, 1), range(0, 256, 5)), ((1080, 1920, 1), [97, 253])])
def test_flat_frames_score_their_luminance_term(gpu, shape, levels):
    first, second, expected = flat_case(shape, levels)
    assert_close(gpu.ssim(first, second), expected)


def test_a_thin_line_costs_no_accuracy(gpu):
    first, second, expected = line_case(11)
    assert_close(gpu.ssim(first, second), expected)


@pytest.mark.parametrize("shape", [(32, 32, 3), (64, 64, 3)], ids=str)
def test_a_score_is_the_same_in_any_batch(gpu, shape):
    first, second = hard_pairs(shape)
    alone = [gpu.ssim(a[None], b[None])[0] for a, b in zip(first, second, strict=True)]
    assert gpu.ssim(first, second).tolist() == alone


@pytest.mark.parametrize("row_bytes", [1, 4, 16, 363, 3072, 4100, 300_001])
@pytest.mark.parametrize("offsets", [(0, 0), (4, 0), (0, 1)], ids=str)
def test_gather_copies_rows(gpu, row_bytes, offsets):
    source, rows = random_bytes(5, row_bytes), [4, 0, 2, 2]
    np.testing.assert_array_equal(gpu.gather(source, rows, *offsets), source[rows])


@pytest.mark.parametrize("shape", [(11, 11, 1), (32, 32, 3), (35, 139, 1), (35, 53, 3)], ids=str)
def test_ssim_is_clean_under_sanitizers(sanitized_gpu, shape):
    first, second = random_bytes(2, 2, *shape)
    assert_close(sanitized_gpu.ssim(first, second), reference_ssim(first, second))


@pytest.mark.parametrize(("row_bytes", "offsets"), [(4112, (0, 0)), (48, (4, 0)), (48, (0, 2)), (363, (0, 0))])
def test_gather_is_clean_under_sanitizers(sanitized_gpu, row_bytes, offsets):
    source, rows = random_bytes(3, row_bytes), [2, 0]
    np.testing.assert_array_equal(sanitized_gpu.gather(source, rows, *offsets), source[rows])


@pytest.mark.parametrize(
    ("sanitizer", "sound", "broken", "report"),
    [
        ("thread", "__syncthreads();\n        if (int(", "if (int(", "data race"),
        ("thread", "__syncthreads();\n    }\n", "}\n", "data race"),
        (MEMORY_SANITIZERS, "min(start + line, rows - 1)", "(start + line)", "heap-buffer-overflow"),
        (None, "totals[threadIdx.x] = own;\n    }", "__syncthreads();\n    }", "parted at a barrier"),
    ],
    ids=["no barrier after staging", "no barrier before restaging", "read past the frame", "divergent barrier"],
)
def test_a_planted_fault_is_caught(tmp_path, sanitizer, sound, broken, report):
    source = (SOURCE_FOLDER / "ssim.cu").read_text()
    assert source.count(sound) == 1
    (tmp_path / "ssim.cu").write_text(source.replace(sound, broken))
    with pytest.raises(KernelFaultError, match=report):
        CpuGpu(tmp_path, sanitizer).ssim(*random_bytes(2, 2, 32, 32, 3))


@pytest.mark.parametrize("change", [{"grid": (0, 1, 1)}, {"grid": (1, 65536, 1)}, {"block": (1025, 1, 1)}], ids=str)
def test_a_geometry_that_cuda_refuses_is_refused(gpu, change):
    (launch,) = gather_launches(address(0), address(1), address(2), 1, 16)
    with pytest.raises(KernelFaultError, match="could not be launched"):
        gpu.run([random_bytes(16), np.zeros(1, np.int32), random_bytes(16)], [launch._replace(**change)])
