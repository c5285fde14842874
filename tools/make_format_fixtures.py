"""Store small bundles as a release made them, with their decisions: python make_format_fixtures.py FOLDER

Run it with that release installed. tests/released holds the results, which are never made again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch import nn

import vedette
from vedette.cli.main import app
from vedette.data import signs
from vedette.training.recipe import MemberSettings, Recipe, WatchdogSettings
from vedette.training.train import train

CLASSES = ["no entry", "priority road", "yield", "ahead only"]
SIDE_PX = 16
RECIPE = Recipe(
    keep=0.95,
    members=MemberSettings(count=2, width=2, stem="half", steps=200, batch_size=48),
    watchdog=WatchdogSettings(width=4, latents=8, steps=100),
)
RECIPES = {
    "trained": RECIPE,
    "weighted-fusion": replace(RECIPE, fusion="weighted", watchdog=WatchdogSettings(autoencoder=False, gate=False)),
    "rmse": replace(
        RECIPE,
        color="gray",
        members=replace(RECIPE.members, count=1),
        watchdog=replace(RECIPE.watchdog, error="rmse", gate=False),
    ),
}


def plain_network(frames: np.ndarray, labels: np.ndarray) -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(128, len(CLASSES)))
    optimiser, pixels = torch.optim.Adam(network.parameters(), 0.01), torch.tensor(frames).permute(0, 3, 1, 2) / 255
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(pixels), torch.tensor(labels)).backward()
        optimiser.step()
    return network


def main(folder: Path) -> None:
    torch.backends.mkldnn.enabled = False  # its AVX2 kernels crash on networks as narrow as these
    frames, labels = signs.render(CLASSES, 200, seed=0, size_px=SIDE_PX)
    with tempfile.TemporaryDirectory() as scratch:
        data, site = Path(scratch, "data.npz"), Path(scratch, "site.npz")
        np.savez(data, images=frames, labels=labels, classes=CLASSES)
        np.savez(site, images=signs.render(CLASSES, 25, seed=1, size_px=SIDE_PX)[0])
        for name, recipe in RECIPES.items():
            train(data, folder / name, recipe)
            shutil.rmtree(folder / name / "weights")
        vedette.export_models([plain_network(frames, labels)], folder / "exported", size=(16, 16), classes=CLASSES)
        app(["calibrate", str(folder / "exported"), "--known", str(site), "--keep", "0.9"], standalone_mode=False)

    others = signs.render(signs.UNKNOWN, 2, seed=2, size_px=24)[0], signs.render_backgrounds(12, seed=2, size_px=24)
    probes = np.concatenate([signs.render(CLASSES, 8, seed=2, size_px=24)[0], *others])
    np.savez_compressed(folder / "frames.npz", images=probes)
    for name in (*RECIPES, "exported"):
        decisions = vedette.load(folder / name, "onnxruntime", "fp32", early_exit=False).classify(probes)
        fields = [{key: getattr(each, key) for key in ("bundle", "label", "reason", "scores")} for each in decisions]
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in fields))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
