import logging
import shutil

import numpy as np
import pytest
import timm
import torch
from msgspec.structs import replace
from PIL import Image
from timm.models._hub import save_for_hf

import vedette
from tests.command import output_of
from vedette.bundle import Bundle
from vedette.calibration.calibrate import calibrate, change_keep
from vedette.cli.main import app
from vedette.data import datasets, signs
from vedette.errors import InputError
from vedette.export.models import hub
from vedette.export.models.from_torch import TrunkGraph, to_onnx
from vedette.runtime.backends.onnxruntime import open_session
from vedette.training.material import gather
from vedette.training.pretrained import choice
from vedette.training.pretrained.trunk import Trunk, trunks
from vedette.training.recipe import MemberSettings, Recipe, WatchdogSettings
from vedette.training.train import train

TINTS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200), "grey": (130, 130, 130)}


def cloth(tint, count, seed, side_px=32):
    """Even random weights tell these apart."""
    rng = np.random.default_rng([seed, *tint])
    blotches = rng.normal(0, 25, (count, 8, 8, 3)).repeat(side_px // 8, 1).repeat(side_px // 8, 2)
    return (tint + blotches + rng.normal(0, 8, (count, 1, 1, 3))).clip(0, 255).astype(np.uint8)


def save_classes(folder, frames_by_class):
    for name, frames in frames_by_class.items():
        (folder / name).mkdir(parents=True)
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(folder / name / f"{index}.png")
    return folder


def timm_folder(folder, architecture):
    torch.manual_seed(0)
    save_for_hf(timm.create_model(architecture), folder, safe_serialization=True)
    return folder


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    save_classes(folder / "data", {name: cloth(tint, 30, seed=0) for name, tint in TINTS.items()})
    timm_folder(folder / "backbone", "test_resnet")
    return folder


@pytest.fixture(scope="module")
def recipe(work):
    guards = WatchdogSettings(autoencoder=False, width=8, steps=20)
    return Recipe(backbone=str(work / "backbone"), size=(48, 48), keep=0.9, members=MemberSettings(2), watchdog=guards)


@pytest.fixture(scope="module")
def trained(work, recipe):
    return train(work / "data", work / "bundle", recipe)


def test_every_image_trains_and_calibrates_and_the_promise_holds(trained):
    assert sum(trained.manifest.training_pictures) == 120
    assert trained.calibration.frames >= 115
    with vedette.load(trained.folder) as cascade:
        answers = [(each.label, name) for name, tint in TINTS.items() for each in cascade.classify(cloth(tint, 100, 1))]
        yellow = cascade.classify(cloth((220, 220, 30), 100, seed=1))
    assert np.mean([label == name for label, name in answers]) > 0.84
    assert all(label in (name, None) for label, name in answers)
    assert sum(each.status == "accepted" for each in yellow) <= 2


def test_the_bundle_holds_the_trunk_once_and_no_path(trained, work):
    assert [tier.kind for tier in trained.manifest.tiers] == ["gate", "trunk", "distance", "ensemble"]
    assert trained.manifest.backbone.name == "backbone"
    assert not any(str(work).encode() in trained.read(each) for each in trained.manifest.files)


def test_training_again_changes_nothing_and_other_data_is_refused(trained, work, recipe):
    assert train(work / "data", trained.folder, recipe).id == trained.id
    with pytest.raises(InputError, match="choose another --out"):
        train(work / "data", trained.folder, replace(recipe, classes=["red", "green"]))


def test_its_training_frames_never_set_thresholds_and_unknown_frames_need_no_known_ones(trained, work, tmp_path):
    bundle = Bundle.open(shutil.copytree(trained.folder, tmp_path / "bundle"))
    with pytest.raises(InputError, match="fitted to these very frames"):
        calibrate(bundle, datasets.load(work / "data", bundle.manifest.frame))
    quality = change_keep(
        bundle, "auto", unknown=bundle.manifest.frame.fit_all(cloth((220, 220, 30), 50, 1))
    ).manifest.quality
    assert quality.lookalikes_from == "unknown frames"
    assert quality.lookalikes_accepted < 0.1
    assert quality.keeps[-1].keep > 0.9


def test_a_new_class_reuses_the_trunk_the_guards_and_the_features(trained, work, recipe, tmp_path, monkeypatch, caplog):
    data = save_classes(shutil.copytree(work / "data", tmp_path / "data"), {"a yellow": cloth((220, 220, 30), 20, 0)})
    measured, taps = [], Trunk.taps
    monkeypatch.setattr(Trunk, "taps", lambda trunk, pixels: measured.append(len(pixels)) or taps(trunk, pixels))
    plain = Recipe(backbone=recipe.backbone, keep=0.9)
    new = train(data, tmp_path / "new", plain, old=trained, spread=pytest.fail)
    assert "nothing is spread" in caplog.text
    assert sum(measured) <= 1 + 20 + 120  # a trial run, the new class, and made confusers
    assert new.manifest.graphs[:2] == trained.manifest.graphs[:2]
    assert len(new.manifest.members) == 2
    with vedette.load(new.folder) as cascade:
        for name, tint in (("a yellow", (220, 220, 30)), ("red", TINTS["red"])):
            assert np.mean([each.label == name for each in cascade.classify(cloth(tint, 100, seed=1))]) > 0.7
    by_hand = change_keep(new, 0.8)
    assert train(data, new.folder, replace(plain, keep="auto"), old=trained).id == by_hand.id


def test_a_recipe_that_names_other_guards_than_the_old_bundles_gets_them(trained, work, recipe, tmp_path):
    unguarded = replace(recipe, watchdog=WatchdogSettings(autoencoder=False, gate=False))
    new = train(work / "data", tmp_path / "new", unguarded, old=trained)
    assert [tier.kind for tier in new.manifest.tiers] == ["trunk", "distance", "ensemble"]


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ([], "seed = 0\n[watchdog]", (2, "area", False)),
        (["--members", 5], "", (5, "area", False)),
        ([], 'resize = "fast"\n[members]\ncount = 5\n[watchdog]\nautoencoder = true', (5, "fast", True)),
    ],
)
def test_a_default_that_is_stated_is_not_replaced_by_the_old_bundles(
    trained, work, tmp_path, monkeypatch, options, text, expected
):
    def stop(recipe, *_, **__):
        raise InputError(str((recipe.members.count, recipe.resize, recipe.watchdog.autoencoder)))

    old, file = shutil.copytree(trained.folder, tmp_path / "old"), tmp_path / "recipe.toml"
    Bundle(old, replace(trained.manifest, frame=replace(trained.manifest.frame, resize="area"))).save()
    file.write_text(text)
    monkeypatch.setattr(choice, "backbone", stop)
    options = "--from", old, "--recipe", file, *options
    with pytest.raises(InputError) as stopped:
        app([*map(str, ["train", work / "data", "--out", tmp_path / "new", *options])], standalone_mode=False)
    assert str(stopped.value) == str(expected)


@pytest.mark.parametrize(("backbone_accuracy", "expected"), [(0.5, True), (0.99, False)])
def test_on_small_frames_a_backbone_has_to_beat_a_network_from_scratch(work, backbone_accuracy, expected):
    recipe = Recipe(size=(16, 16), members=MemberSettings(width=4, steps=30, batch_size=32))
    assert (
        choice.scratch_does_better(recipe, gather(recipe, work / "data", None, None, None), backbone_accuracy)
        == expected
    )


@pytest.mark.parametrize(
    ("count", "side_px", "settings", "fetches"),
    [
        (2000, 32, {}, False),
        (200, 32, {}, True),
        (1200, 104, {}, True),
        (200, 104, {"size": (32, 32)}, False),
        (200, 104, {"members": MemberSettings(steps=500)}, False),
        (200, 104, {"backbone": "none"}, False),
    ],
)
def test_the_default_suits_the_data_and_offline_it_is_from_scratch(
    count, side_px, settings, fetches, tmp_path, monkeypatch, caplog
):
    def offline(name):
        raise hub.HubUnreachableError(f"{name} cannot be downloaded")

    monkeypatch.setattr(hub, "fetch", offline)
    np.savez_compressed(tmp_path / "data.npz", images=np.zeros((count, side_px, side_px), np.uint8))
    with caplog.at_level(logging.WARNING):
        assert choice.backbone(Recipe(**settings), tmp_path / "data.npz", tmp_path, False) is None
    assert (choice.DEFAULT_BACKBONE in caplog.text) == fetches


def test_a_setting_that_a_backbone_would_ignore_is_refused(work, recipe):
    with pytest.raises(InputError, match=r"`members\.width` is for training from scratch"):
        train(work / "data", work / "never", replace(recipe, members=MemberSettings(width=8)))


def test_a_transformer_gets_whole_patches_and_its_own_embedding(tmp_path):
    published = hub.fetch(timm_folder(tmp_path, "test_vit"))
    (trunk,) = trunks(published, (100, 60))
    assert trunk.size == (96, 64)
    pixels = 255 * torch.rand(2, 3, 96, 64)
    prepared = published.preprocessing
    normalised = (pixels / 255 - torch.tensor(prepared.mean).view(3, 1, 1)) / torch.tensor(prepared.std).view(3, 1, 1)
    expected = torch.nn.functional.normalize(published.create(num_classes=0, img_size=(96, 64))(normalised))
    assert torch.allclose(trunk.taps(pixels)[3], expected, atol=1e-3)


@pytest.mark.slow
def test_with_the_defaults_ten_pictures_a_class_are_enough(tmp_path):
    classes, unseen = ["no entry", "priority road", "yield", "ahead only", "stop"], signs.render_backgrounds(60, 1, 112)
    frames, labels = signs.render(classes, 10, seed=0, size_px=112)
    data = save_classes(tmp_path / "data", {name: frames[labels == label] for label, name in enumerate(classes)})
    output_of("train", data, "--out", tmp_path / "bundle")
    frames, labels = signs.render(classes, 20, seed=1, size_px=112)
    with vedette.load(tmp_path / "bundle") as cascade:
        assert cascade.bundle.manifest.backbone.licence == "apache-2.0"
        assert (
            np.mean(
                [each.label == classes[label] for each, label in zip(cascade.classify(frames), labels, strict=True)]
            )
            > 0.75
        )
        assert sum(each.status == "accepted" for each in cascade.classify(unseen)) <= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["facebook/dinov2-small", "microsoft/resnet-50", "timm/mobilenetv4_conv_small.e2400_r224_in1k"]
)
def test_published_backbones_of_both_libraries_export(name):
    (trunk,) = trunks(hub.fetch(name), (70, 70))
    frames = np.random.default_rng(0).integers(0, 256, (2, *trunk.size, 3), np.uint8)
    graph = to_onnx(TrunkGraph(trunk), frames)  # which compares it with PyTorch
    (features,) = open_session(graph).run(None, {"frames": frames})
    assert features.shape == (2, sum(trunk.tap_sizes))
    assert np.square(features).sum(axis=1) == pytest.approx(np.count_nonzero(trunk.tap_sizes), rel=1e-3)
