import json
import logging

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from PIL import Image

import vedette
from tests.export.models.published import LABELS, save_timm, save_transformers
from vedette.errors import InputError
from vedette.export.models import hub
from vedette.export.models.preprocessing import Preprocessing, of_processor
from vedette.runtime.backends.onnxruntime import open_session


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_folder_gives_its_weights_labels_licence_and_preprocessing(tmp_path):
    saved = save_timm(tmp_path / "net", mean=(0.1, 0.2, 0.3), std=(1, 2, 3), crop_pct=0.8, interpolation="bilinear")
    published = hub.fetch(tmp_path / "net")
    assert (published.library, published.licence, published.labels) == ("timm", "mit", LABELS)
    assert published.preprocessing == Preprocessing(32, 32, "rgb", (0.1, 0.2, 0.3), (1, 2, 3), "bilinear", "crop", 0.8)
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(published.create()(images), saved(images))
    assert published.create(num_classes=0)(images).shape == (2, saved.num_features)


def test_offline_a_cached_model_loads_and_another_is_refused(cache, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    save_timm(cache / "models--someone--net/snapshots/abc")
    (cache / "models--someone--net/refs").mkdir()
    (cache / "models--someone--net/refs/main").write_text("abc")
    assert hub.fetch("someone/net").labels == LABELS
    with pytest.raises(hub.HubUnreachableError, match="someone/other is not cached"):
        hub.fetch("someone/other")


def test_pickled_weights_are_not_read(tmp_path):
    torch.save(save_timm(tmp_path / "net").state_dict(), tmp_path / "net/pytorch_model.bin")
    (tmp_path / "net/model.safetensors").unlink()
    with pytest.raises(InputError, match="can run code"):
        hub.fetch(tmp_path / "net")


@pytest.mark.slow
def test_a_download_is_announced_once_with_its_size_and_licence(cache, caplog):
    caplog.set_level(logging.INFO, "vedette")
    assert [hub.fetch("timm/resnet18.a1_in1k").labels[1] for _ in range(2)] == ["goldfish, Carassius auratus"] * 2
    said = [record.message for record in caplog.records if record.name == hub.__name__]
    assert said == ["Downloading timm/resnet18.a1_in1k from Hugging Face: 47 MB, licence apache-2.0"]


@pytest.mark.slow
def test_code_that_comes_with_a_model_is_not_run(tmp_path):
    from transformers import ViTImageProcessor

    save_transformers(tmp_path, ViTImageProcessor(size=32))
    assert hub.fetch(tmp_path).labels == LABELS
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "own", "auto_map": {"AutoModel": "a.B"}}))
    with pytest.raises(InputError, match="never run"):
        hub.fetch(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("ViT", Preprocessing(224, 224, "rgb", (0.5,) * 3, (0.5,) * 3, "bilinear", "stretch", 1)),
        ("DeiT", Preprocessing(224, 224, "rgb", (0.5,) * 3, (0.5,) * 3, "bicubic", "stretch", 224 / 256)),
        ("MobileNetV2", Preprocessing(224, 224, "rgb", (0.5,) * 3, (0.5,) * 3, "bilinear", "crop", 224 / 256)),
        ("MobileViT", Preprocessing(256, 256, "bgr", (0,) * 3, (1,) * 3, "bicubic", "crop", 256 / 288)),
    ],
)
def test_an_image_processor_is_read_from_what_it_does(kind, expected):
    import transformers

    settings = {"size": {"shortest_edge": 288}} if kind == "MobileViT" else {}
    assert of_processor(getattr(transformers, f"{kind}ImageProcessor")(**settings)) == expected


def photo(height, width):
    """Smooth, and different everywhere, so that another crop or filter would show."""
    coarse = np.random.default_rng(0).integers(0, 256, (height // 12, width // 12, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def assert_same_logits(folder, model, own_pipeline):
    bundle = vedette.export_models([model], folder / "bundle")
    photos = [photo(90, 131), photo(200, 120)]
    frames = bundle.manifest.frame.fit_all(photos)
    logits = open_session(bundle.read(bundle.manifest.members[0])).run(None, {"frames": frames})[0]
    with torch.no_grad():
        expected = own_pipeline(photos).numpy()
    np.testing.assert_allclose(logits, expected, atol=0.02 * np.abs(expected[0] - expected[1]).max())
    return bundle.manifest.classes


def test_a_timm_model_is_exported_with_its_own_preprocessing_and_labels(tmp_path):
    model = save_timm(tmp_path / "net", crop_pct=0.8, mean=(0.1, 0.5, 0.9))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    classes = assert_same_logits(
        tmp_path, tmp_path / "net", lambda photos: model(torch.stack([*map(transform, photos)]))
    )
    assert classes == LABELS


@pytest.mark.slow
def test_so_is_a_transformers_model(tmp_path):
    from transformers import BitImageProcessor

    processor = BitImageProcessor(size={"shortest_edge": 40}, crop_size={"height": 32, "width": 32})
    model = save_transformers(tmp_path / "net", processor)
    classes = assert_same_logits(
        tmp_path, tmp_path / "net", lambda photos: model(**processor(photos, return_tensors="pt")).logits
    )
    assert classes == LABELS


def test_a_backbone_is_no_member(tmp_path):
    save_timm(tmp_path / "net")
    config = json.loads((tmp_path / "net/config.json").read_text())
    (tmp_path / "net/config.json").write_text(json.dumps(config | {"num_classes": 0}))
    with pytest.raises(InputError, match="train --backbone"):
        vedette.export_models([tmp_path / "net"], tmp_path / "bundle")
