import json

import pytest
from msgspec.structs import replace

import vedette
from vedette.bundle import Bundle, store
from vedette.errors import BundleError


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_the_packaged_bundle_is_whole_and_small(demo_bundle):
    Bundle.open(demo_bundle).verify()
    assert sum(path.stat().st_size for path in demo_bundle.iterdir()) <= 3_000_000


def test_a_damaged_file_is_named(bundle_copy):
    path = next(bundle_copy.glob("gate.*"))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(BundleError, match=f"{path.name} is damaged"):
        Bundle.open(bundle_copy).verify()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: manifest.update(format_version=99), "upgrade Vedette"),
        (lambda manifest: manifest["gate"].update(name="../gate.00000000.onnx"), r"gate\.name"),
        (lambda manifest: manifest.update(members_read="trunk"), "no earlier tier"),
        (lambda manifest: manifest.pop("classes"), "classes"),
        (lambda manifest: manifest["members"].pop(), "members"),
        (lambda manifest: manifest["calibration"].update(thresholds={}), "thresholds"),
        (lambda manifest: manifest.update(ssim_convention="7x7 box"), "7x7 box"),
    ],
)
def test_a_wrong_manifest_is_refused(bundle_copy, change, cause):
    edit_manifest(bundle_copy, change)
    with pytest.raises(BundleError, match=cause):
        Bundle.open(bundle_copy)


def test_a_class_list_of_the_wrong_length_is_refused(bundle_copy):
    edit_manifest(bundle_copy, lambda manifest: (manifest["classes"].pop(0), manifest.pop("training_pictures")))
    with pytest.raises(BundleError, match="names 19 classes, but its members have 20"):
        vedette.load(bundle_copy)


def test_a_manifest_saved_by_a_windows_editor_is_the_same_bundle(bundle_copy):
    before = Bundle.open(bundle_copy).id
    path = bundle_copy / "manifest.json"
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert Bundle.open(bundle_copy).id == before


def test_saving_removes_only_the_stored_files_that_are_no_longer_named(bundle_copy):
    (bundle_copy / "notes.json").write_text("{}")
    old, orphan = Bundle.open(bundle_copy), store(bundle_copy, "scores", "npz", b"left by a killed run")
    Bundle(bundle_copy, replace(old.manifest, calibration=None)).save()
    assert (bundle_copy / "notes.json").exists()
    assert not (bundle_copy / orphan.name).exists()
    assert Bundle.open(bundle_copy).earlier() == [old]
    old.verify()
