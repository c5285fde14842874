import shutil
import subprocess
import time
from functools import partial

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from PIL import Image

import vedette
from tests.command import command, output_of, refusal_of
from vedette.bundle import Bundle
from vedette.calibration.calibrate import change_keep
from vedette.data import confusers, signs
from vedette.errors import InputError
from vedette.training import losses, watchdog
from vedette.training import recipe as recipes
from vedette.training.loop import Run
from vedette.training.networks import Autoencoder, Generator
from vedette.training.recipe import MemberSettings, Recipe, ScoutSettings, WatchdogSettings
from vedette.training.train import train

CLASSES = "no entry", "priority road", "yield"
RECIPE = """
backbone = "none"
size = [19, 22]
[members]
count = 2
width = 8
stem = "half"
steps = 90
batch_size = 48
[scout]
width = 8
steps = 100
"""


def accuracy(cascade, frames, labels):
    return np.mean([each.label == CLASSES[label] for each, label in zip(cascade.classify(frames), labels, strict=True)])


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    for index, (frame, label) in enumerate(zip(*signs.render(CLASSES, 200, seed=0), strict=True)):
        (folder / "data" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).save(folder / "data" / CLASSES[label] / f"{index}.png")
    (folder / "recipe.toml").write_text(RECIPE)
    return folder


def arguments(work, name):
    return "train", work / "data", "--out", work / name, "--recipe", work / "recipe.toml"


@pytest.fixture(scope="module")
def trained(work):
    output_of(*arguments(work, "whole"))
    return work / "whole"


def test_a_folder_of_images_becomes_a_bundle_that_serves(trained):
    cascade = vedette.load(trained)
    frames, labels = signs.render(CLASSES, 100, seed=1)
    assert accuracy(cascade, frames, labels) > 0.85
    card, _ = cascade.score(cascade.bundle.manifest.frame.fit_all(frames))
    assert cascade.bundle.manifest.scout.checks == ["ssim", "gate"]
    assert np.mean(card.estimates["label"] == card.labels) > 0.9
    assert np.corrcoef(card.estimates["statistics"][:, 2], card.scores["familiarity"])[0, 1] > 0.4
    assert (
        np.mean([each.status == "rejected" for each in cascade.classify(signs.render_backgrounds(200, seed=1))]) > 0.7
    )


@pytest.mark.slow
def test_a_killed_training_resumes_to_the_same_networks(work, trained):
    first = work / "killed" / "weights" / "member-00.safetensors"
    with subprocess.Popen(command(*arguments(work, "killed")), stderr=subprocess.DEVNULL) as process:
        while not first.exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not (work / "killed" / "manifest.json").exists()
    written_ns = first.stat().st_mtime_ns
    output_of(*arguments(work, "killed"))
    assert first.stat().st_mtime_ns == written_ns
    resumed, whole = (
        {graph.sha256 for graph in Bundle.open(path).manifest.graphs} for path in (first.parents[1], trained)
    )
    assert resumed == whole
    assert len(whole) == 3


def test_training_again_keeps_a_site_s_calibration(work, trained):
    folder = shutil.copytree(trained, work / "again")
    assert Bundle.open(folder).manifest.quality.lookalikes_from == "left-out classes"
    site = change_keep(Bundle.open(folder), 0.8)
    assert train(work / "data", folder, recipes.read(work / "recipe.toml")[0]).id == site.id == Bundle.open(folder).id
    output_of(*arguments(work, "again"), "--keep", "auto")
    assert Bundle.open(folder).calibration.keep == Bundle.open(trained).calibration.keep


def test_other_settings_do_not_overwrite_a_training(work, trained):
    assert "choose another --out" in refusal_of(*arguments(work, "whole"), "--seed", 1)


def test_a_bundle_that_was_not_trained_here_is_not_overwritten(work, bundle_copy):
    with pytest.raises(InputError, match="no training to resume"):
        train(work / "data", bundle_copy)


def test_grey_frames_with_weighted_fusion_an_unknown_class_and_an_rmse_watchdog_alone(work):
    recipe = Recipe(
        size=(20, 20),
        color="gray",
        keep=0.9,
        probes=False,
        fusion="weighted",
        calibration_share=0.4,
        members=MemberSettings(count=2, width=8, stem="half", steps=90, batch_size=48, unknown_class=True),
        watchdog=WatchdogSettings(gate=False, error="rmse", width=8, steps=30),
        scout=ScoutSettings(enabled=False),
    )
    plain = train(work / "data", work / "weighted", recipe)
    assert train(work / "data", plain.folder, replace(recipe, scout=ScoutSettings())).id == plain.id  # unless asked
    bundle = train(work / "data", plain.folder, replace(recipe, scout=ScoutSettings(enabled=True, width=4, steps=10)))
    assert list(bundle.calibration.thresholds) == ["rmse", "magnitude", "familiarity"]
    assert accuracy(vedette.load(bundle.folder), *signs.render(CLASSES, 100, seed=1)) > 0.75
    assert bundle.calibration.scout_rule
    assert not bundle.calibration.exit_rule


def test_the_generator_s_images_score_where_it_aims():
    known = signs.render(CLASSES, 100, seed=0, size_px=20)[0]
    sources, known = torch.from_numpy(confusers.generate(known, 400, seed=0)), torch.from_numpy(known)
    run = Run(0, 120, torch.device("cpu"))
    autoencoder = watchdog.fit_autoencoder(run, partial(Autoencoder, (20, 20, 3), 8, 12), known, sources, losses.ssim)
    before = watchdog.similarities(autoencoder, sources, losses.ssim)
    aim = before.median().item() + 0.2
    generator = watchdog.fit_generator(run, partial(Generator, 3), autoencoder, sources, losses.ssim, aim)
    moved = watchdog.boundary_images(generator, autoencoder, sources, losses.ssim, aim)
    assert (watchdog.similarities(autoencoder, moved, losses.ssim) - aim).abs().median() < 0.05
