import numpy as np
import pytest

from vedette.runtime.sources.timing import CaptureClock, Pacer


def ages_s(arrivals_s, stream_s, decoding_s=0.005):
    """The reader waits for whatever part of each gap it does not spend decoding."""
    clock, waited_s = CaptureClock(), np.cumsum(np.maximum(0, np.diff(arrivals_s, prepend=0) - decoding_s))
    return [now - clock.captured_s(now, *rest) for now, *rest in zip(arrivals_s, stream_s, waited_s, strict=True)]


@pytest.mark.parametrize("clock_speed", [0.3, 0.999, 1, 2])
def test_a_camera_whose_clock_is_wrong_or_jumps_is_not_late(clock_speed):
    arrivals_s = np.arange(5000) / 10 + np.random.default_rng(0).uniform(0, 0.05, 5000)
    stream_s = clock_speed * np.arange(5000) / 10 + np.repeat([0, 3600, -500, 0], 1250)
    assert min(ages := ages_s(arrivals_s, stream_s)) >= 0 and max(ages) < 0.1


def test_frames_behind_a_stall_or_a_slow_decoder_have_their_true_age():
    taken_s = np.arange(200) / 10
    stalled_s = np.where(taken_s < 5, taken_s, np.maximum(taken_s, 12 + (taken_s - 5) / 20))
    assert ages_s(stalled_s, taken_s) == pytest.approx(stalled_s - taken_s)
    assert ages_s(1.25 * taken_s, taken_s, decoding_s=0.125) == pytest.approx(0.25 * taken_s)


@pytest.mark.parametrize(
    ("camera_fps", "fps", "kept"), [(25, 10, 1000), (10, 10, 1000), (5, 10, 500), (25, None, 2500)]
)
def test_a_rate_is_kept_to_in_spite_of_jitter(camera_fps, fps, kept):
    times_s = (np.arange(100 * camera_fps) + np.random.default_rng(0).uniform(0, 0.4, 100 * camera_fps)) / camera_fps
    assert sum(map(Pacer(fps).keeps, times_s)) == pytest.approx(kept, abs=1)
