import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import vedette
from tests.command import output_of
from tests.training.test_pretrained import TINTS, cloth, save_classes, timm_folder
from vedette.bundle import Bundle
from vedette.calibration.evidence import Evidence
from vedette.data import signs
from vedette.errors import InputError
from vedette.training.recipe import MemberSettings, Recipe, ScoutSettings, WatchdogSettings
from vedette.training.scout.add import add_scout
from vedette.training.train import train


@pytest.fixture
def imported(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "released/format-2/exported", tmp_path / "bundle")
    return Bundle.open(folder)


def saved(path, frames):
    np.savez(path, images=frames)
    return path


def test_too_few_frames_are_refused_before_any_training(imported, tmp_path):
    frames = signs.render(imported.manifest.classes, 15, seed=0)[0]
    few, enough = saved(tmp_path / "few.npz", frames[:30]), saved(tmp_path / "enough.npz", frames)
    with pytest.raises(InputError, match="got 30 known frames"):
        add_scout(imported.folder, enough, few, None, ScoutSettings())
    with pytest.raises(InputError, match="there are 0 frames to teach a scout on"):
        add_scout(imported.folder, few, enough, None, ScoutSettings())
    assert Bundle.open(imported.folder).id == imported.id


@pytest.mark.slow
def test_an_imported_model_gets_a_scout_from_unlabelled_frames(imported, tmp_path):
    data, known, new = (signs.render(imported.manifest.classes, 150, seed)[0] for seed in range(3))
    paths = saved(tmp_path / "data.npz", data), saved(tmp_path / "known.npz", known)
    assert "its scout settles" in output_of("scout", imported.folder, paths[0], "--known", paths[1], "--steps", 200)
    assert Bundle.open(imported.folder).calibration.keep == imported.calibration.keep
    scouted, whole = (vedette.load(imported.folder, early_exit=on).classify(new) for on in (True, False))
    assert np.mean([each.status == "accepted" and not each.members for each in scouted]) > 0.2
    assert np.mean([one.label != other.label for one, other in zip(scouted, whole, strict=True)]) < 0.01


@pytest.mark.slow
def test_on_a_backbone_it_is_tried_only_on_images_that_it_was_not_taught(tmp_path, caplog):
    data = save_classes(tmp_path / "data", {name: cloth(tint, 50, seed=0) for name, tint in TINTS.items()})
    network = str(timm_folder(tmp_path / "backbone", "test_resnet"))
    recipe = Recipe(
        backbone=network,
        size=(48, 48),
        members=MemberSettings(2),
        watchdog=WatchdogSettings(autoencoder=False, gate=False),
        scout=ScoutSettings(enabled=True, student=network, steps=60),
    )
    bundle = train(data, tmp_path / "bundle", recipe)
    assert [tier.kind for tier in bundle.manifest.tiers] == ["scout", "trunk", "distance", "ensemble"]
    card = Evidence.stored_in(bundle).known.card
    tried = np.isfinite(card.estimates["statistics"][:, 0])
    assert tried.sum() == pytest.approx(60, abs=3)
    assert np.mean(card.estimates["label"][tried] == card.labels[tried]) > 0.9
    assert bundle.calibration.scout_rule
    assert train(data, bundle.folder, recipe).id == bundle.id
    with pytest.raises(InputError, match="again with --scout"):
        add_scout(bundle.folder, data, data, None, recipe.scout)

    save_classes(data, {"yellow": cloth((220, 220, 30), 50, seed=0)})
    train(data, tmp_path / "new", replace(recipe, scout=ScoutSettings()), old=bundle)
    assert "had a scout, which the new bundle lacks" in caplog.text
    evidence = Evidence.stored_in(new := train(data, tmp_path / "new", recipe, old=bundle))
    of_new_class = evidence.known.card.estimates[evidence.truth == new.manifest.classes.index("yellow")]
    assert np.isnan(of_new_class["statistics"][:, 0]).mean() == pytest.approx(0.7, abs=0.1)
