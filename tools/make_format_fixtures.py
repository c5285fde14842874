"""Store small bundles as a release made them, with their decisions: python make_format_fixtures.py FOLDER

Run it with that release installed. tests/released holds the results, which are never made again.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from msgspec.structs import replace
from timm.models._hub import save_for_hf
from torch import nn

import vedette
from vedette.cli.main import app
from vedette.data import signs
from vedette.training.recipe import MemberSettings, Recipe, ScoutSettings, WatchdogSettings
from vedette.training.scout.add import add_scout
from vedette.training.train import train

CLASSES = ["no entry", "priority road", "yield", "ahead only"]
SIDE_PX = 16
RECIPE = Recipe(
    keep=0.95,
    members=MemberSettings(count=2, width=2, stem="half", steps=200, batch_size=48),
    watchdog=WatchdogSettings(width=4, latents=8, steps=100),
    scout=ScoutSettings(enabled=False),
)
SCOUT = ScoutSettings(width=8, steps=600)
RECIPES = {
    "trained": RECIPE,
    "weighted-fusion": replace(RECIPE, fusion="weighted", watchdog=WatchdogSettings(autoencoder=False, gate=False)),
    "rmse": replace(
        RECIPE,
        color="gray",
        members=replace(RECIPE.members, count=1),
        watchdog=replace(RECIPE.watchdog, error="rmse", gate=False),
    ),
    "symbiotic": replace(RECIPE, members=replace(RECIPE.members, count=3), scout=SCOUT),
}
WITH_SCOUT = "symbiotic", "exported-scout"


def on_backbone(folder: Path) -> Recipe:
    """Its weights are random, and it is as narrow as can be."""
    torch.manual_seed(0)
    narrow = {"stem_width": 8, "channels": (8, 8, 8, 16), "num_classes": 2}
    save_for_hf(timm.create_model("test_resnet", **narrow), folder, model_args=narrow, safe_serialization=True)
    guards = replace(RECIPE.watchdog, autoencoder=False)
    return Recipe(backbone=str(folder), size=(32, 32), keep=0.9, members=MemberSettings(2), watchdog=guards)


def plain_network(frames: np.ndarray, labels: np.ndarray) -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(128, len(CLASSES)))
    optimiser, pixels = torch.optim.Adam(network.parameters(), 0.01), torch.tensor(frames).permute(0, 3, 1, 2) / 255
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(pixels), torch.tensor(labels)).backward()
        optimiser.step()
    return network


def record(bundle: Path, probes: np.ndarray, path: Path, early_exit: bool) -> None:
    decisions = vedette.load(bundle, "onnxruntime", "fp32", early_exit=early_exit).classify(probes)
    keys = "bundle", "label", "reason", "scores", "members"
    path.write_text("".join(json.dumps({key: getattr(each, key) for key in keys}) + "\n" for each in decisions))


def main(folder: Path) -> None:
    os.environ["VEDETTE_STAGES"] = "1"  # as in the tests
    torch.backends.mkldnn.enabled = False  # its AVX2 kernels crash on networks as narrow as these
    frames, labels = signs.render(CLASSES, 200, seed=0, size_px=SIDE_PX)
    with tempfile.TemporaryDirectory() as scratch:
        data, site = Path(scratch, "data.npz"), Path(scratch, "site.npz")
        np.savez(data, images=frames, labels=labels, classes=CLASSES)
        np.savez(site, images=signs.render(CLASSES, 25, seed=1, size_px=SIDE_PX)[0])
        for name, recipe in (RECIPES | {"backbone": on_backbone(Path(scratch, "tiny-resnet"))}).items():
            train(data, folder / name, recipe)
            shutil.rmtree(folder / name / "weights")
        vedette.export_models([plain_network(frames, labels)], folder / "exported", size=(16, 16), classes=CLASSES)
        app(["calibrate", str(folder / "exported"), "--known", str(site), "--keep", "0.9"], standalone_mode=False)

        np.savez(site, images=signs.render(CLASSES, 150, seed=3, size_px=SIDE_PX)[0])
        scouted = shutil.copytree(folder / "exported", folder / "exported-scout")
        add_scout(scouted, data, site, None, replace(SCOUT, student="none"))

    others = signs.render(signs.UNKNOWN, 2, seed=2, size_px=24)[0], signs.render_backgrounds(12, seed=2, size_px=24)
    probes = np.concatenate([signs.render(CLASSES, 8, seed=2, size_px=24)[0], *others])
    np.savez_compressed(folder / "frames.npz", images=probes)
    for name in (*RECIPES, "backbone", "exported", "exported-scout"):
        record(folder / name, probes, folder / f"{name}.jsonl", early_exit=False)
    with_mirrored = np.concatenate([probes, probes[:, :, ::-1]])  # more of which are near a limit
    for name in WITH_SCOUT:
        record(folder / name, with_mirrored, folder / f"{name}.early-exit.jsonl", early_exit=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
