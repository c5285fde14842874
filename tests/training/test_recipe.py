import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vedette.data import signs
from vedette.data.datasets import Dataset
from vedette.errors import InputError
from vedette.training import material
from vedette.training import recipe as recipes
from vedette.training.recipe import Recipe


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[members]\nwidht = 8", "no setting `members.widht`; the nearest is `members.width`"),
        ("keep = 99", "keep"),
        ("size = [8, 8]", "size"),
        ("seed = = 1", "line 1"),
    ],
)
def test_a_wrong_recipe_is_named(tmp_path, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        recipes.read(tmp_path / "recipe.toml")


def test_a_recipe_saved_on_windows(tmp_path):
    (tmp_path / "recipe.toml").write_text('classes = ["Straße"]\n[members]\ncount = 2\n', "utf-8-sig", newline="\r\n")
    assert recipes.read(tmp_path / "recipe.toml") == (
        Recipe(classes=["Straße"], members=recipes.MemberSettings(count=2)),
        {"classes", "members", "members.count"},
    )


def test_the_benchmark_recipes_are_valid():
    counts = [recipes.read(path)[0].members.count for path in Path(__file__).parents[2].glob("bench/recipes/*.toml")]
    assert sorted(counts) == [3, 5, 5, 5, 5]


@pytest.mark.parametrize(
    ("shapes", "expected", "stem"),
    [
        ([(28, 28, 1)] * 3, (28, 28, 1), "half"),
        ([(1080, 1920, 3), (1080, 1920, 1)], (40, 64, 3), "quarter"),
        ([(30, 31, 3), (41, 40, 3), (90, 95, 3)], (40, 40, 3), "half"),
        ([(8, 8, 1)], (16, 16, 1), "fine"),
    ],
)
def test_defaults_follow_the_data(shapes, expected, stem):
    frame_format = Recipe().frame_format(shapes)
    assert (frame_format.shape, Recipe().for_data(frame_format, 1000).members.stem) == (expected, stem)


def test_measured_frames_are_sampled_evenly_by_class():
    labels = np.repeat([0, 1, 2], [500, 40, 3])
    data = Dataset(None, np.arange(543), labels, list("abc"), np.arange(543))
    sample = material.sample_by_class(data, 23, seed=0)
    assert np.bincount(sample.labels).tolist() == [10, 10, 3]
    assert len(set(sample.frames)) == 23


@pytest.fixture
def numbered(tmp_path):
    """Each frame's first pixel is its class, and its second is its group."""

    def save(name, count, offset=0):
        images = np.random.default_rng(count).integers(0, 256, (count, 12, 12, 1), np.uint8)
        labels, groups = np.arange(count) // 4 % 4, np.arange(count) // 4
        images[:, 0, 0, 0], images[:, 0, 1, 0] = labels + offset, groups
        np.savez(tmp_path / name, images=images, labels=labels, classes=list("abcd"), groups=groups)
        return tmp_path / name

    return save


def test_confusers_and_measured_frames_go_where_they_belong(numbered):
    recipe = Recipe(classes=["c", "a"], confuser_classes=["b"], keep=0.9)
    found = material.gather(recipe, numbered("a.npz", 800), numbered("b.npz", 8, 50), numbered("c.npz", 80, 100), 9)
    kinds, counts = np.unique(found.confusers[:, 0, 0, 0], return_counts=True)
    assert dict(zip(kinds.tolist(), counts.tolist(), strict=True)) == {1: 200, 50: 4, 51: 4, 101: 3}
    assert sorted(found.training.frames[found.is_measured, 0, 0, 0]) == [100] * 3 + [102] * 3
    assert np.array_equal(found.training.frames[:, 0, 0, 0] % 100, np.array([2, 0])[found.training.labels])
    assert not set(found.training.frames[~found.is_measured, 0, 1, 0]) & set(found.calibration.frames[:, 0, 1, 0])


@pytest.mark.parametrize("keep", [0, 1, 99])
def test_a_share_to_keep_must_be_a_share(numbered, keep):
    with pytest.raises(InputError, match="between 0 and 1"):
        material.gather(Recipe(keep=keep), numbered("a.npz", 400), None, None, None)


def test_weighted_fusion_sees_a_class_too_rare_to_hold_out(tmp_path):
    labels = np.repeat([0, 1, 2], [100, 100, 1])
    np.savez(
        tmp_path / "a.npz", images=np.random.default_rng(0).integers(0, 256, (201, 12, 12, 1), np.uint8), labels=labels
    )
    found = material.gather(Recipe(fusion="weighted"), tmp_path / "a.npz", None, None, None)
    assert set(found.fusion.labels) == {0, 1, 2}


def test_only_the_default_promise_gives_way_to_too_few_frames(numbered):
    assert len(material.gather(Recipe(), numbered("a.npz", 400), None, None, None).calibration) == 120
    with pytest.raises(InputError, match="at least 499"):
        material.gather(Recipe(keep=0.99), numbered("a.npz", 400), None, None, None)


def test_no_copy_of_a_training_image_is_calibrated_on(tmp_path):
    frames, labels = signs.render(signs.KNOWN[:3], 40, seed=0)
    np.savez(tmp_path / "a.npz", images=np.tile(frames, (10, 1, 1, 1)), labels=np.tile(labels, 10))
    found = material.gather(Recipe(), tmp_path / "a.npz", None, None, None)
    assert len(found.calibration) >= 200
    assert not {each.tobytes() for each in found.training.frames} & {
        each.tobytes() for each in found.calibration.frames
    }
    assert max(found.distinct_pictures()) < 40


def test_given_splits_are_used_as_such(tmp_path):
    for seed, split in ((0, "train"), (1, "valid"), (2, "test")):
        for index, (frame, label) in enumerate(zip(*signs.render(signs.KNOWN[:2], 30, seed), strict=True)):
            (tmp_path / split / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(frame).save(tmp_path / split / str(label) / f"{index}.png")
    shutil.copy(next(tmp_path.glob("train/0/*")), tmp_path / "valid" / "0" / "leaked.png")
    found = material.gather(Recipe(), tmp_path, None, None, None)
    assert sorted(found.training.files) == sorted(map(str, tmp_path.glob("train/*/*")))
    assert {Path(file).parts[-3] for file in found.calibration.files} == {"valid"}
    assert len(found.calibration) > 30 and not any("leaked" in file for file in found.calibration.files)
