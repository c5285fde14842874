import numpy as np
import pytest

from tests.training.test_pretrained import TINTS, cloth, save_classes, timm_folder
from vedette.errors import InputError
from vedette.training.pretrained import sorting


@pytest.mark.parametrize("most_clustered", [4000, 70])
def test_groups_are_pure_and_numbered_by_size_and_strays_are_in_none(most_clustered, monkeypatch):
    monkeypatch.setattr(sorting, "_MOST_CLUSTERED", most_clustered)
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.repeat([0, 1, 2, -1], [60, 40, 20, 15]))
    centres = np.where(truth[:, None] < 0, rng.normal(size=(135, 64)), rng.normal(size=(3, 64))[truth])
    assert (sorting.groups_of((centres + rng.normal(0, 0.5, centres.shape)).astype(np.float32)) == truth).all()


def test_every_picture_is_copied_once_and_nothing_is_overwritten(tmp_path):
    source = save_classes(tmp_path / "rejected", {name: cloth(TINTS[name], 8, seed=0) for name in ("red", "blue")})
    backbone = str(timm_folder(tmp_path / "backbone", "test_resnet"))
    sizes = sorting.sort(source, tmp_path / "sorted", backbone)
    copies = {path.relative_to(path.parents[1]): path.read_bytes() for path in (tmp_path / "sorted").rglob("*.png")}
    assert copies == {path.relative_to(source): path.read_bytes() for path in source.rglob("*.png")}
    assert sum(sizes.values()) == 16
    with pytest.raises(InputError, match="is not empty"):
        sorting.sort(source, tmp_path / "sorted", backbone)
