import numpy as np
import pytest
from skimage.metrics import structural_similarity

from vedette.evaluation import reconstruction
from vedette.runtime.backends.onnxruntime import OnnxRuntimeBackend
from vedette.runtime.monitor import pictures


@pytest.mark.parametrize("shape", [(32, 32, 3), (11, 40, 1)])
def test_the_map_is_scikit_images(shape):
    first, noise = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    second = first // 2 + noise // 4
    _, expected = structural_similarity(
        first, second, gaussian_weights=True, use_sample_covariance=False, channel_axis=2, full=True
    )
    assert pictures.ssim_map(first, second) == pytest.approx(expected.mean(axis=2), abs=1e-9)


def test_the_engine_and_the_graph_rebuild_alike_past_one_batch(cpu_cascade, mixed_frames):
    frames = mixed_frames[: cpu_cascade.backend.max_batch + 3]
    by_engine = np.array(pictures.reconstruct(cpu_cascade, frames), float)
    by_graph = np.array(reconstruction.from_graph(cpu_cascade.bundle, OnnxRuntimeBackend, frames), float)
    assert np.abs(by_engine - by_graph).mean(axis=(1, 2, 3, 4)).max() < 5
