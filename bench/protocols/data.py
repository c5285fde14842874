"""The protocols: what each one trains on, and what it is tested on."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vedette.bundle import Manifest
from vedette.data import datasets, layouts, signs
from vedette.data.datasets import Dataset
from vedette.images import Pixels
from vedette.training import recipe as recipes
from vedette.training.recipe import Recipe

RECIPES = Path(__file__).parent.parent / "recipes"
_SAR_CROP = slice(8, 72)  # the central 64 of 80 pixels
_RENDERS_PER_CLASS = 1200


@dataclass(frozen=True)
class Protocol:
    recipe_name: str | None  # without one, the defaults
    training_file: Callable[[Path, Path], Path]  # from the data folder and the work folder
    test_file: Callable[[Path, Path], Path]
    unknown_files: tuple[str, ...] = ()  # without any, the unknowns are the test classes that were not trained on
    measured_frames: int | None = None

    @property
    def recipe(self) -> Recipe:
        return recipes.read(RECIPES / f"{self.recipe_name}.toml")[0] if self.recipe_name else Recipe()

    def measured_file(self, data: Path) -> Path | None:
        return data / "gtsrb_train.npz" if self.measured_frames else None

    def test_frames(self, data: Path, work: Path, manifest: Manifest) -> tuple[Dataset, Pixels]:
        test = datasets.load(self.test_file(data, work), manifest.frame)
        trained_on = {*manifest.classes, *self.recipe.confuser_classes}
        unseen = test.only([name for name in test.classes if name not in trained_on]).frames
        others = [datasets.load(data / name, manifest.frame).frames for name in self.unknown_files]
        return test.only(manifest.classes), np.concatenate(others) if others else unseen


def _as_given(name: str) -> Callable[[Path, Path], Path]:
    return lambda data, work: data / name


def _cropped(name: str) -> Callable[[Path, Path], Path]:
    def prepare(data: Path, work: Path) -> Path:
        arrays = datasets.read_npz(data / name)
        np.savez(work / name, **arrays | {"images": arrays["images"][:, _SAR_CROP, _SAR_CROP]})
        return work / name

    return prepare


def _rendered(data: Path, work: Path) -> Path:
    path = work / "rendered_signs.npz"
    if not path.exists():
        names = [*signs.KNOWN, *signs.CONFUSERS]
        images, labels = signs.render(names, _RENDERS_PER_CLASS, seed=0)
        np.savez(work / "partial.npz", images=images, labels=labels, classes=names)
        (work / "partial.npz").replace(path)
    return path


def _thinned(name: str, per_class: int) -> Callable[[Path, Path], Path]:
    def prepare(data: Path, work: Path) -> Path:
        root, rng = work / f"{Path(name).parent.name}-{per_class}-images", np.random.default_rng(0)
        for label, paths in layouts.files_by_class(data / name).items():
            (root / label).mkdir(parents=True, exist_ok=True)
            for index in rng.permutation(len(paths))[:per_class]:
                shutil.copyfile(paths[index], root / label / paths[index].name)
        return root

    return prepare


def _photos(name: str, per_class: int | None = None) -> Protocol:
    training = _thinned(f"photos/{name}/train", per_class) if per_class else _as_given(f"photos/{name}/train")
    return Protocol(None, training, _as_given(f"photos/{name}/test"), (f"photos/{name}/unknown",))


_GTSRB = _as_given("gtsrb_train.npz"), _as_given("gtsrb_test.npz")
_CIFAR = "cifar10.npz", "cifar100.npz"

PROTOCOLS = {
    "signs": Protocol("signs", *_GTSRB, _CIFAR),
    "signs-open": Protocol("signs-open", *_GTSRB),
    "sar": Protocol("sar", _cropped("mstar_train.npz"), _cropped("mstar_test.npz")),
    **{f"sim-to-real-{count}": Protocol("sim-to-real", _rendered, _GTSRB[1], (), count) for count in (0, 50, 250)},
    **{name: _photos(name) for name in ("flowers", "steel", "waste")},
    "flowers-10": _photos("flowers", per_class=10),
    "signs-full-width": Protocol("signs-full-width", *_GTSRB, _CIFAR),
}
