"""The CUDA device and its kernels. This is also what compute-sanitizer runs."""

import threading
from contextlib import ExitStack

import numpy as np
import pytest

from tests.kernels import pairs
from tests.runtime.backends.hardware import skip_without_gpu
from vedette.errors import EngineError

skip_without_gpu()

from vedette.runtime.backends.cuda.context import CudaContext  # noqa: E402
from vedette.runtime.backends.cuda.device import CudaDevice  # noqa: E402


@pytest.fixture(params=["copied", "mapped"])
def open_device(request, monkeypatch):
    """Any GPU can read mapped memory, so both ways of uploading are tested on whichever kind this is."""
    start = CudaContext.__init__

    def start_as_asked(context):
        start(context)
        context.shares_host_memory = request.param == "mapped"

    monkeypatch.setattr(CudaContext, "__init__", start_as_asked)
    with ExitStack() as devices:

        def open_one(frame_shape, max_batch):
            device = CudaDevice(frame_shape, max_batch)
            devices.callback(device.close)
            return device

        yield open_one


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


@pytest.mark.parametrize("frame_shape", pairs.EDGE_SHAPES, ids=str)
def test_ssim_matches_scikit_image_in_any_batch(open_device, frame_shape):
    first, second = pairs.hard_pairs(frame_shape)
    device = open_device(frame_shape, len(first))
    scores = device.download(device.ssim(device.upload(first), device.upload(second)))
    pairs.assert_close(scores, pairs.reference_ssim(first, second))
    assert device.download(device.ssim(device.upload(first[3:4]), device.upload(second[3:4]))) == scores[3]


def test_ssim_of_a_full_hd_frame(open_device):
    first, second, expected = pairs.full_hd_case()
    device = open_device(first.shape[1:], 1)
    pairs.assert_close(device.download(device.ssim(device.upload(first), device.upload(second))), expected)


@pytest.mark.parametrize("frame_shape", [(32, 32, 3), (14, 14, 1), (11, 13, 3)], ids=str)
def test_gather_packs_rows(open_device, frame_shape):
    frames, device = noise(9, *frame_shape), open_device(frame_shape, 12)
    uploaded = device.upload(frames)
    for rows in map(np.array, ([8], [0, 3, 4, 8], [5, 5, 1], range(9))):
        np.testing.assert_array_equal(device.download(device.gather(uploaded, rows)), frames[rows])


def test_queued_work_keeps_its_input_while_later_batches_arrive(open_device):
    batches, device = noise(4, 3, 16, 16, 1), open_device((16, 16, 1), 3)
    gathered = device.gather(device.upload(batches[0]), np.array([2, 1]))
    later = [device.upload(batch) for batch in batches[1:]]
    np.testing.assert_array_equal(device.download(gathered), batches[0, [2, 1]])
    np.testing.assert_array_equal(device.download(device.gather(later[1], np.array([0]))), batches[2, :1])


def test_a_second_gather_does_not_change_the_rows_of_a_queued_one(open_device):
    frames, device = noise(2, 16, 16, 1), open_device((16, 16, 1), 2)
    uploaded = device.upload(frames)
    scores = device.ssim(device.gather(uploaded, np.array([0, 1])), uploaded)
    device.gather(uploaded, np.array([1, 0]))
    np.testing.assert_allclose(device.download(scores), 1, atol=1e-5)


def test_strided_frames_arrive_in_c_order(open_device):
    frames, device = np.asfortranarray(noise(2, 12, 12, 3))[::-1], open_device((12, 12, 3), 2)
    np.testing.assert_array_equal(device.download(device.gather(device.upload(frames), np.arange(2))), frames)


def test_what_would_overrun_a_buffer_is_refused(open_device):
    device = open_device((12, 12, 1), 2)
    for frames in (noise(3, 12, 12, 1), noise(0, 12, 12, 1), noise(2, 12, 12, 3), np.zeros((2, 12, 12, 1))):
        with pytest.raises(EngineError, match="expected"):
            device.upload(frames)
    for rows in ([1], [-1]):
        with pytest.raises(EngineError, match="of a batch of 1"):
            device.gather(device.upload(noise(1, 12, 12, 1)), np.array(rows))
    with pytest.raises(EngineError, match="twins"):
        device.ssim(device.upload(noise(2, 12, 12, 1)), device.upload(noise(1, 12, 12, 1)))


def test_results_outlive_the_device_and_the_device_refuses_more_work(open_device):
    frames, device = noise(1, 12, 12, 1), open_device((12, 12, 1), 1)
    uploaded = device.upload(frames)
    scores = device.download(device.ssim(uploaded, uploaded))
    device.close()
    assert scores.base is None
    with pytest.raises(EngineError, match="closed"):
        device.upload(frames)


def test_another_thread_may_close_the_device_but_not_use_it(open_device):
    device, messages = open_device((12, 12, 1), 1), []

    def intrude():
        with pytest.raises(EngineError) as refusal:
            device.upload(noise(1, 12, 12, 1))
        messages.append(str(refusal.value))
        device.close()

    thread = threading.Thread(target=intrude)
    thread.start()
    thread.join()
    assert "belongs to thread MainThread" in messages[0]
