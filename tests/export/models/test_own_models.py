from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import vedette
from tests.command import output_of, refusal_of
from tests.export.models import own_networks
from vedette.bundle import Bundle
from vedette.calibration.calibrate import calibrate
from vedette.data.datasets import Dataset
from vedette.errors import EngineError, InputError
from vedette.export import graphs
from vedette.export.models import from_torch
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.backends.onnxruntime import open_session

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
FRAMES = np.random.default_rng(0).integers(0, 256, (5, 16, 24, 3), np.uint8)
INPUTS = torch.from_numpy(((FRAMES / 255 - MEAN) / STD).astype(np.float32)).permute(0, 3, 1, 2).contiguous()


def outputs(bundle, graph):
    return open_session(bundle.read(graph)).run(None, {"frames": FRAMES})


def test_every_kind_of_model_gives_its_logits_and_the_norm_of_its_features(tmp_path):
    trained, pooled = own_networks.small().eval(), own_networks.pooled().eval()
    nn.init.normal_(trained[1].running_mean)
    safetensors.torch.save_file(trained.state_dict(), tmp_path / "weights.safetensors")
    torch.export.save(torch.export.export(trained, (INPUTS[:1],)), tmp_path / "fixed batch.pt2")
    torch.onnx.export(pooled, (INPUTS[:1],), tmp_path / "pooled.onnx", verbose=False)
    (tmp_path / "classes.txt").write_text("a\nb c\nü\nd\n\n", "utf-8-sig", newline="\r\n")

    factory = f"own_networks:small@{tmp_path / 'weights.safetensors'}"
    output_of(
        *(
            "export",
            "--member",
            tmp_path / "pooled.onnx",
            tmp_path / "fixed batch.pt2",
            factory,
            "--out",
            tmp_path / "b",
        ),
        *("--mean", "0.4,0.5,0.6", "--std", "0.2,0.25,0.3", "--classes", tmp_path / "classes.txt"),
        cwd=Path(__file__).parent,
    )
    bundle = Bundle.open(tmp_path / "b")
    assert (bundle.manifest.classes, bundle.manifest.frame.shape) == (["a", "b c", "ü", "d"], (16, 24, 3))
    for graph, network in zip(bundle.manifest.members, (pooled[:-1], trained, trained), strict=True):
        logits, magnitude, closeness = outputs(bundle, graph)
        with torch.no_grad():
            np.testing.assert_allclose(logits, network(INPUTS), atol=1e-4)
            np.testing.assert_allclose(magnitude, network[:-1](INPUTS).norm(dim=1), rtol=1e-4)
            np.testing.assert_allclose(closeness, network(INPUTS).logsumexp(1), atol=1e-4)
    assert "vedette calibrate" in refusal_of("build", tmp_path / "b")


def test_a_module_may_return_a_dictionary_and_be_wrapped(tmp_path):
    class TwoHeads(nn.Module):
        def __init__(self):
            super().__init__()
            self.aux, self.main = nn.Linear(3, 4), nn.Linear(3, 4)

        def forward(self, images):
            return {"loss": None, "aux": self.aux(images.mean((2, 3))), "main": self.main(images.mean((2, 3)))}

    network = TwoHeads()
    bundle = vedette.export_models(
        [nn.DataParallel(network)], tmp_path, size=(16, 24), mean=MEAN, std=STD, logits="main"
    )
    np.testing.assert_allclose(
        outputs(bundle, bundle.manifest.members[0])[0], network(INPUTS)["main"].detach(), atol=1e-5
    )


def test_own_guards(tmp_path):
    darken, gate = nn.Conv2d(3, 3, 1, bias=False), nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 24, 1), nn.Sigmoid())
    darken.weight.data = torch.eye(3)[..., None, None] / 2
    member = own_networks.small()
    bundle = vedette.export_models([member], tmp_path, autoencoder=darken, gate=gate, size=(16, 24), mean=MEAN, std=STD)
    target, rebuilt = outputs(bundle, bundle.manifest.autoencoder)
    assert np.array_equal(target, FRAMES)
    assert np.abs(rebuilt - (FRAMES + 255 * np.array(MEAN)) / 2).max() <= 0.501
    np.testing.assert_allclose(outputs(bundle, bundle.manifest.gate)[0], gate(INPUTS).detach()[:, 0], atol=1e-5)
    assert member.training


def test_a_bundle_with_no_gate_of_its_own_refuses_a_failed_camera(tmp_path, known_signs):
    bundle = vedette.export_models([own_networks.small()], tmp_path, size=(16, 24))
    frames = bundle.manifest.frame.fit_all(known_signs[0])
    frames[7] = 0  # one among the known frames must not open the gate to the rest
    calibrate(
        bundle,
        Dataset(bundle.manifest.frame, frames, 0 * known_signs[1], ["site"], np.arange(len(frames))),
        engines=EngineOptions(precision="fp32"),
    )
    cascade = vedette.load(tmp_path)
    faults = [*FRAMES, *(np.full((16, 24, 3), colour, np.uint8) for colour in (0, 255, (0, 0, 200)))]
    assert {each.reason for each in cascade.classify(faults)} == {"gate"}
    assert cascade.options.precision == "fp32"


def test_a_magnitude_that_favours_unknowns_gets_no_threshold(tmp_path):
    """Known frames are dim and clearly red or green. Unknowns are bright, so their features are larger."""
    member = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2, bias=False))
    member[2].weight.data = torch.tensor([[9.0, -9, -9], [-9, 9, -9]])
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    known = (np.eye(3)[labels] * rng.uniform(60, 120, (300, 1)))[:, None, None].repeat(12, 1).repeat(12, 2).astype("u1")
    unknown = rng.integers(200, 256, (50, 12, 12, 3), np.uint8)
    bundle = vedette.export_models([member], tmp_path, size=(12, 12))
    data = Dataset(bundle.manifest.frame, known, labels, ["0", "1"], np.arange(300))
    assert "magnitude" not in calibrate(bundle, data, unknown).calibration.thresholds
    cascade = vedette.load(tmp_path)
    assert {each.status for each in cascade.classify(unknown)} == {"rejected"}
    assert (
        np.mean([each.label == str(label) for each, label in zip(cascade.classify(known), labels, strict=True)]) > 0.98
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "--size"),
        ({"size": (32, 32)}, "cannot load or export"),
        ({"size": (16, 24), "classes": ["a", "b"]}, r"\[4\] outputs for 2 classes"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        vedette.export_models([own_networks.small()], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_an_export_that_differs_from_pytorch_is_caught():
    network = own_networks.small()
    model = from_torch.checked_export(network, INPUTS, graphs.INPUT_NAME, ["logits"])
    network[-1].bias.data += 0.1
    with pytest.raises(EngineError, match="off PyTorch's"):
        from_torch.check_against_torch(model, network, INPUTS)
