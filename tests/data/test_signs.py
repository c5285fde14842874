import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest

from vedette.data.signs import CONFUSERS, KNOWN, UNKNOWN, render, render_backgrounds
from vedette.data.signs.faces import face
from vedette.data.signs.pen import BLACK, BLUE, CANVAS_HALF_WIDTH, RED, WHITE, YELLOW

EVERY_SIGN = KNOWN + CONFUSERS + UNKNOWN


def standard_face(name, size_px=128):
    return face(name, 0, size_px).astype(int)


def test_no_sign_is_in_two_lists():
    assert len(set(EVERY_SIGN)) == len(EVERY_SIGN)


@pytest.mark.parametrize("size_px", [16, 32, 64])
def test_frames_have_the_requested_size_and_classes_take_turns(size_px):
    images, labels = render(["stop", "yield"], 3, seed=0, size_px=size_px)
    assert (images.shape, images.dtype) == ((6, size_px, size_px, 3), np.uint8)
    assert (labels.tolist(), labels.dtype) == ([0, 1] * 3, np.int64)
    backgrounds = render_backgrounds(2, seed=0, size_px=size_px)
    assert (backgrounds.shape, backgrounds.dtype) == ((2, size_px, size_px, 3), np.uint8)


@pytest.mark.parametrize(
    "frames", [lambda seed: render(["stop"], 8, seed)[0], lambda seed: render_backgrounds(8, seed)]
)
def test_the_seed_decides_the_frames(frames):
    assert np.array_equal(frames(1), frames(np.int64(1)))
    assert len({frame.tobytes() for seed in (1, 2) for frame in frames(seed)}) == 16


def test_a_signs_frames_do_not_depend_on_the_other_names():
    images, labels = render(["yield", "stop"], 5, seed=3)
    assert np.array_equal(images[labels == 1][:3], render(["stop"], 3, seed=3)[0])


def test_frames_are_rgb_and_match_their_labels():
    images, labels = render(["no entry", "ahead only"], 40, seed=0)
    red, _, blue = images[:, 10:22, 10:22].mean(axis=(1, 2)).T
    assert np.mean((blue > red) == (labels == 1)) > 0.9


def test_exposure_runs_from_very_dark_to_blown_out():
    brightness = render(["no vehicles"], 150, seed=0)[0][:, 14:18, 14:18].mean(axis=(1, 2, 3))
    assert brightness.min() < 30
    assert 70 < np.median(brightness) < 180
    assert brightness.max() > 250


@pytest.mark.parametrize(
    ("name", "x", "y", "colour"),
    [
        ("no vehicles", 0, 0, WHITE),
        ("no vehicles", 0.85, 0, RED),
        ("no entry", 0, 0, WHITE),
        ("no entry", 0, 0.5, RED),
        ("priority road", 0, 0, YELLOW),
        ("yield", 0.7, -0.85, RED),
        ("general caution", 0.7, 0.85, RED),
        ("keep right", 0.45, 0.45, WHITE),
        ("keep right", -0.45, 0.45, BLUE),
        ("turn right ahead", -0.38, 0.5, WHITE),
        ("turn left ahead", -0.38, 0.5, BLUE),
        ("no passing", -0.33, 0.03, RED),
        ("no passing", 0.33, 0.03, BLACK),
    ],
)
def test_faces_have_their_colours_in_the_right_places(name, x, y, colour):
    row, column = (int(64 * (1 + offset / CANVAS_HALF_WIDTH)) for offset in (y, x))
    assert standard_face(name)[row, column].tolist() == [*colour, 255]


@pytest.mark.parametrize(
    ("name", "share_of_square"),
    [("no entry", np.pi / 4), ("stop", 0.83), ("priority road", 0.53), ("yield", 0.56), ("parking", 1)],
)
def test_plates_have_the_area_of_their_shape(name, share_of_square):
    covered = standard_face(name)[..., 3].mean() / 255 * CANVAS_HALF_WIDTH**2
    assert covered == pytest.approx(share_of_square, abs=0.03)


def test_every_face_differs_from_every_other_at_frame_size():
    faces = {name: standard_face(name, 32) for name in EVERY_SIGN}
    for first, second in combinations(faces, 2):
        differing_px = (np.abs(faces[first] - faces[second]).max(axis=2) > 60).sum()
        assert differing_px >= 8, (first, second)


def test_nothing_requested_gives_empty_arrays():
    images, labels = render([], 4, seed=0)
    assert images.shape == render_backgrounds(0, seed=0).shape == (0, 32, 32, 3)
    assert labels.shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: render(["stopp"], 1, 0), ValueError, "stopp.*choose from"),
        (lambda: render("stop", 1, 0), TypeError, "single string"),
        (lambda: render(["stop"], -1, 0), ValueError, "per_class"),
        (lambda: render(["stop"], 1, 0, size_px=0), ValueError, "size_px"),
        (lambda: render_backgrounds(-1, 0), ValueError, "count"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_fresh_process_renders_the_same_frame_without_torch():
    script = (
        "import sys; from vedette.data.signs import render; "
        "sys.stdout.buffer.write(render(['stop'], 1, 7)[0].tobytes()); assert 'torch' not in sys.modules"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert output == render(["stop"], 1, 7)[0].tobytes()
