import numpy as np
import pytest
from PIL import Image

from vedette import datasets
from vedette.errors import InputError
from vedette.images import FrameFormat

FORMAT = FrameFormat(12, 12, "rgb", "area")


def put(path, level=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (20 + level, 30), (level,) * 3).save(path)


def test_a_folder_as_users_keep_it(tmp_path, caplog):
    root = tmp_path / "GTSRB" / "Images"
    put(root / "Straße 1" / "00000_00000.PPM", 1)
    put(root / "Straße 1" / "00000_00001.ppm", 2)
    put(root / "猫" / "day two" / "00000_00000.png", 3)
    put(root / "__MACOSX" / "猫" / "._a.png")
    for name in (".DS_Store", "Thumbs.db", "GT.csv", "broken.jpg"):
        (root / "猫" / name).write_text("not an image")

    data = datasets.load(tmp_path, FORMAT)
    assert data.classes == ["Straße 1", "猫"]
    assert data.labels.tolist() == [0, 0, 1]
    assert data.frames[:, 0, 0, 0].tolist() == [1, 2, 3]
    assert data.groups[0] == data.groups[1] != data.groups[2]
    assert ["broken.jpg" in message for message in caplog.messages] == [True]


def test_images_beside_the_class_folders_are_not_silently_left_out(tmp_path):
    for name in ("a/1.png", "b/1.png", "stray.png"):
        put(tmp_path / name)
    with pytest.raises(InputError, match=r"stray\.png"):
        datasets.load(tmp_path, FORMAT)


def test_a_split_keeps_groups_whole_and_classes_even():
    groups = np.repeat(np.arange(200), 5)
    data = datasets.Dataset(FORMAT, np.zeros((1000, 1)), groups % 4, list("abcd"), groups)
    rest, held = data.split(0.2, seed=3)
    assert not set(rest.groups) & set(held.groups)
    assert (len(rest), np.bincount(held.labels).tolist()) == (800, [50] * 4)
    assert np.array_equal(held.groups, data.split(0.2, seed=3)[1].groups)
    assert not np.array_equal(held.groups, data.split(0.2, seed=4)[1].groups)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.zeros(3)}, "`images`"),
        ({"images": np.zeros((3, 12, 12, 3), np.uint8), "labels": [0, 1]}, "one for each of 3"),
        ({"images": np.zeros((2, 12, 12, 3), np.uint8), "labels": [0, 2], "classes": ["a", "b"]}, "from 0 to 1"),
        ({"images": np.zeros((2, 12, 12, 5), np.uint8)}, "channels"),
        ({"images": np.array([None, None])}, "cannot be read"),
    ],
)
def test_a_bad_npz_is_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        datasets.load(tmp_path / "data.npz", FORMAT)
