import tracemalloc

import numpy as np
import pytest
from PIL import Image

from vedette.data import datasets, large_arrays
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
    side_files, broken = caplog.messages
    assert "GT.csv" in side_files and "Thumbs.db" in side_files and "broken.jpg" in broken


def test_images_beside_the_class_folders_are_not_silently_left_out(tmp_path):
    for name in ("a/1.png", "b/1.png", "stray.png"):
        put(tmp_path / name)
    with pytest.raises(InputError, match=r"stray\.png"):
        datasets.load(tmp_path, FORMAT)


def test_sample_s_layout_gives_its_vehicles_not_its_scalings(tmp_path):
    for scaling in ("decibel", "qpm"):
        for vehicle in ("m1", "2s1"):
            put(tmp_path / "png_images" / scaling / "real" / vehicle / f"{vehicle}_real_A_elevDeg_017_serial_b01.png")
    data = datasets.load(tmp_path, FORMAT)
    assert (data.classes, data.labels.tolist(), data.groups.tolist()) == (["2s1", "m1"], [0, 0, 1, 1], [0, 0, 1, 1])


@pytest.mark.parametrize("other", ["Test", "valid", "val2017"])
def test_splits_are_not_taken_for_classes(tmp_path, other):
    for name in ("train/a/1.png", "train/b/1.png", f"{other}/a/1.png", "ground_truth/a/1.png"):
        put(tmp_path / "export" / name)
    with pytest.raises(InputError, match="holds splits, not classes"):
        datasets.load(tmp_path, FORMAT)
    assert datasets.load(tmp_path, FORMAT, ["train"]).classes == ["a", "b"]
    assert len(datasets.load(tmp_path, FORMAT, ["test", "val"])) == 1


def test_a_train_may_be_a_vehicle(tmp_path):
    for name in ("train/1.png", "tram/1.png"):
        put(tmp_path / name)
    assert datasets.load(tmp_path, FORMAT, ["train"]).classes == ["train", "tram"]


def test_group_numbers_that_repeat_across_classes_leave_each_class_frames_to_train_on(tmp_path):
    labels, groups = np.repeat([0, 1, 2], [40, 4, 40]), np.r_[np.arange(40) // 4, [0] * 4, np.arange(40) // 4]
    np.savez(tmp_path / "data.npz", images=np.zeros((84, 12, 12, 3), np.uint8), labels=labels, groups=groups)
    for seed in range(20):
        rest, held = datasets.load(tmp_path / "data.npz", FORMAT).split(0.5, seed)
        assert np.bincount(rest.labels).tolist() in ([20, 4, 20], [20, 4, 16])
        assert not set(rest.groups) & set(held.groups)


@pytest.mark.parametrize("order", "CF")
def test_a_large_set_is_read_and_split_without_being_held_in_memory(tmp_path, monkeypatch, order):
    images = np.random.default_rng(0).integers(0, 256, (4000, 48, 48, 3), np.uint8)
    np.savez(tmp_path / "data.npz", images=np.asarray(images, order=order), labels=np.arange(4000) % 2)
    monkeypatch.setattr(large_arrays, "MOST_IN_MEMORY_BYTES", 2**20)
    monkeypatch.setattr(large_arrays, "_STEP_BYTES", 2**20)
    tracemalloc.start()
    rest, held = datasets.load(tmp_path / "data.npz", FrameFormat(48, 48, "rgb", "area")).split(0.5, seed=0)
    both = rest.joined(held)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(both.frames, images[both.files.astype(int)])
    assert peak_bytes < (images.nbytes / 4 if order == "C" else images.nbytes)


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
