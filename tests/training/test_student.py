import dataclasses
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

import vedette
from tests.training.test_pretrained import TINTS, cloth, save_classes, timm_folder
from vedette.bundle import Bundle
from vedette.calibration.evidence import Evidence
from vedette.export.models import hub
from vedette.training.pretrained import student
from vedette.training.pretrained.features import FeatureStore
from vedette.training.pretrained.trunk import trunks
from vedette.training.recipe import MemberSettings, Recipe, ScoutSettings, WatchdogSettings
from vedette.training.train import train

pytestmark = pytest.mark.slow
YELLOW = 220, 220, 30


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    save_classes(folder / "data", {name: cloth(tint, 100, seed=0) for name, tint in TINTS.items()})
    timm_folder(folder / "backbone", "test_resnet")
    return folder


@pytest.fixture(scope="module")
def recipe(work):
    no_guards = WatchdogSettings(autoencoder=False, gate=False)
    return Recipe(backbone=str(work / "backbone"), size=(64, 64), members=MemberSettings(2), watchdog=no_guards)


@pytest.fixture(scope="module")
def trained(work, recipe):
    return train(work / "data", work / "bundle", recipe)


@pytest.fixture(autouse=True)
def any_scout_stays(monkeypatch):
    monkeypatch.setenv("VEDETTE_STAGES", "1")


def assert_settles_like_the_ensemble(bundle):
    known = np.concatenate([cloth(tint, 250, seed=1) for tint in TINTS.values()])
    frames = np.concatenate([known, cloth(YELLOW, 200, seed=1)])
    scouted, whole = (vedette.load(bundle.folder, early_exit=on).classify(frames) for on in (True, False))
    settled = np.mean([each.status == "accepted" and not each.members for each in scouted[: len(known)]])
    assert settled > 0.3
    assert settled == pytest.approx(bundle.calibration.scout_rule.settled, abs=0.15)
    assert np.mean([one.label != other.label for one, other in zip(scouted, whole, strict=True)]) <= 0.01
    assert not any(each.status == "accepted" and not each.members for each in scouted[len(known) :])


def test_by_default_the_backbone_scouts_for_itself_and_its_weights_are_stored_once(trained):
    manifest = trained.manifest
    assert manifest.student.name == manifest.backbone.name
    assert len(trained.read(manifest.scout.graphs[0])) < 0.1 * len(trained.read(manifest.trunk))
    assert np.isfinite(Evidence.stored_in(trained).known.card.estimates["statistics"]).all()
    assert trained.calibration.exit_budget == 0.005
    assert_settles_like_the_ensemble(trained)


def test_a_new_class_keeps_the_scout_s_network_and_is_settled_too(trained, work, recipe, tmp_path):
    classes = {name: cloth(tint, 100, seed=0) for name, tint in (TINTS | {"yellow": YELLOW}).items()}
    new = train(save_classes(tmp_path / "data", classes), tmp_path / "new", recipe, old=trained)
    assert new.manifest.scout.graphs[0] == trained.manifest.scout.graphs[0]
    decisions = vedette.load(new.folder).classify(cloth(YELLOW, 100, seed=1))
    assert sum(each.label == "yellow" and not each.members for each in decisions) > 20


def test_a_named_student_takes_over_from_the_old_bundle_s(trained, work, recipe, tmp_path):
    settings = ScoutSettings(enabled=True, student=str(timm_folder(tmp_path / "small", "test_byobnet")))
    old = Bundle.open(shutil.copytree(trained.folder, tmp_path / "old"))
    tried_before = next(trunks(hub.fetch(settings.student), (64, 64)))
    FeatureStore(old.folder, tried_before).of(cloth(YELLOW, 2, seed=0, side_px=64), (0,))
    bundle = train(work / "data", tmp_path / "bundle", replace(recipe, scout=settings), old=old)
    assert bundle.manifest.student.name == "small"
    assert train(work / "data", bundle.folder, replace(recipe, scout=settings)).id == bundle.id
    assert_settles_like_the_ensemble(bundle)


def test_the_old_bundle_s_student_is_the_only_offer(work, monkeypatch):
    backbone = hub.fetch(work / "backbone")
    monkeypatch.setattr(hub, "fetch", lambda name: dataclasses.replace(backbone, name=name))
    offers = student._offers(ScoutSettings(), backbone, (112, 112), "timm/other")
    assert [offer.published.name for offer in offers] == ["timm/other"]


def test_offline_only_the_backbone_is_on_offer(work, monkeypatch):
    def unreachable(name):
        raise hub.HubUnreachableError(f"{name} cannot be downloaded")

    cached = hub.fetch(work / "backbone")
    cached = dataclasses.replace(cached, name="timm/large", weight_bytes=10**8)
    monkeypatch.setattr(hub, "fetch", unreachable)
    assert [offer.size for offer in student._offers(ScoutSettings(), cached, (112, 112), None)] == [(70, 70)]
    with pytest.raises(hub.HubUnreachableError):
        list(student._offers(ScoutSettings(student="timm/small"), cached, (112, 112), None))
