import io

import av
import numpy as np
import pytest

from tests.runtime.sources.clips import TEXTURE, write
from vedette.runtime.sources.freeze import Freeze

FPS = 10


def noisy(count):
    return list((100 + 4 * TEXTURE + np.random.default_rng(0).normal(0, 2, (count, *TEXTURE.shape))).astype(np.uint8))


def frozen_at_s(images):
    freeze, times_s = Freeze(), []
    for number, image in enumerate(images):
        freeze.observe(image, number / FPS, frozen_after_s=5)
        times_s += [number / FPS] * freeze.is_frozen
    return times_s


@pytest.mark.parametrize("options", [{"g": "20", "crf": "23"}, {"g": "50", "crf": "16"}, {"codec": "mjpeg"}], ids=str)
def test_a_stuck_picture_is_frozen_and_the_still_scene_around_it_is_not(options):
    still = noisy(350)
    clip = write(io.BytesIO(), still[:100] + [still[99]] * 250 + still[100:], **options)
    with av.open(io.BytesIO(clip.getvalue())) as container:
        times_s = frozen_at_s(frame.to_ndarray(format="bgr24") for frame in container.decode())
    assert 10 < times_s[0] < 30 and 34.8 < times_s[-1] < 56


def test_a_loop_or_a_ticking_clock_is_not_frozen():
    (scene,) = noisy(1)
    assert not frozen_at_s(np.roll(scene, 5 * (number % 20), axis=1) for number in range(200))
    clocks = [scene.copy() for _ in range(20)]
    for second, image in enumerate(clocks):
        image[4:12, 4 + 2 * second : 6 + 2 * second] = 255
    assert not frozen_at_s(image for image in clocks for _ in range(FPS))
