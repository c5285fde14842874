import numpy as np
import pytest
from skimage import data as samples

from vedette.data import faults, lookalikes, signs
from vedette.data.datasets import Dataset


def as_set(frames, labels):
    return Dataset(None, frames, labels, [], np.arange(len(frames)))


def test_a_bundle_is_unsure_of_look_alikes_of_its_own_classes(known_signs, cpu_cascade):
    made, sources = lookalikes.make(
        as_set(*signs.render(["stop", "general caution", "yield"], 500, seed=0)), 300, seed=0
    )
    assert len(made) == len(sources) >= 150
    of_made, of_known = (cpu_cascade.score(frames)[0].scores["familiarity"] for frames in (made, known_signs[0]))
    assert np.median(of_made) < np.quantile(of_known, 0.1)


def test_a_class_whose_mirror_image_is_another_class_is_not_taught_as_unknown(monkeypatch):
    monkeypatch.setattr(lookalikes, "_CHANGES", [lambda frame, rng: frame[:, ::-1]])
    frames, labels = signs.render(["turn right ahead", "turn left ahead"], 200, seed=0)
    assert len(lookalikes.make(as_set(frames, labels), 100, seed=0)[0]) == 0


def test_textures_which_have_no_pose_get_no_look_alikes():
    corners = np.random.default_rng(0).integers(0, 480, (200, 2))
    frames = np.array(
        [(samples.gravel() if y % 2 else samples.grass())[y : y + 32, x : x + 32, None] for y, x in corners]
    )
    assert len(lookalikes.make(as_set(frames, corners[:, 0] % 2), 100, seed=0)[0]) == 0


@pytest.mark.parametrize("shape", [(32, 32, 3), (11, 40, 1)])
@pytest.mark.parametrize("fault", faults.FAULTS)
def test_every_fault_changes_every_frame(fault, shape):
    frame = np.random.default_rng(0).integers(0, 256, (1, *shape), np.uint8)
    assert (np.abs(faults.make(frame, 30, 0, [fault]).astype(int) - frame).mean(axis=(1, 2, 3)) > 10).all()
