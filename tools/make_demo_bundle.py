"""Train the bundle that `vedette demo` serves, on rendered signs alone: python tools/make_demo_bundle.py"""

import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np

import vedette
from vedette.bundle import MANIFEST_NAME
from vedette.data import signs
from vedette.training.recipe import Augmentation, MemberSettings, Recipe, ScoutSettings, WatchdogSettings
from vedette.training.train import train

RECIPE = Recipe(
    resize="linear",
    confuser_classes=list(signs.CONFUSERS),
    # Narrow enough for the package to stay under 3 MB.
    members=MemberSettings(count=3, width=7, steps=1200),
    watchdog=WatchdogSettings(width=8, steps=600),
    scout=ScoutSettings(enabled=False),
    augmentation=Augmentation(rotation_deg=3, zoom=0.05, stretch=0.03, shift=0.04, light=0.1, blur=0),
)


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("vedette").setLevel(logging.INFO)
    target = Path(vedette.__file__).parent / "demo_bundle"
    names = [*signs.KNOWN, *signs.CONFUSERS]
    images, labels = signs.render(names, per_class=1200, seed=0)
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(Path(scratch, "signs.npz"), images=images, labels=labels, classes=names)
        bundle = train(Path(scratch, "signs.npz"), Path(scratch, "bundle"), RECIPE)
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir()
        for name in (MANIFEST_NAME, *(stored.name for stored in bundle.manifest.files)):
            shutil.copyfile(bundle.folder / name, target / name)


if __name__ == "__main__":
    main()
