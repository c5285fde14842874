import os

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image
from typer.testing import CliRunner

from tests.command import output_of
from vedette import images
from vedette.bundle import Bundle
from vedette.cli.main import app
from vedette.engines import build
from vedette.errors import InputError
from vedette.evaluation import explanation_picture
from vedette.evaluation.explanation import Score, explain
from vedette.runtime.backends.base import EngineOptions


def test_every_way_out_is_explained_as_it_was_decided(cpu_cascade, mixed_frames):
    frames = [*mixed_frames[:200], np.zeros_like(mixed_frames[0])]
    decided = zip(frames, cpu_cascade.classify(frames), strict=True)
    ways_out = {(decision.reason, decision.members): (frame, decision) for frame, decision in decided}
    assert len(ways_out) >= 3
    for frame, decision in ways_out.values():
        found = explain(cpu_cascade, frame)
        assert (found.decision.label, found.decision.reason) == (decision.label, decision.reason)
        assert (decision.label or decision.reason) in found.verdict
        assert found.ensemble.startswith(f"{decision.members} of")
        assert next((score.check for score in found.scores if score.result == "failed"), None) == decision.reason
        assert {score.check for score in found.scores if score.result != "not reached"} == set(decision.scores)
        if decision.label:
            assert found.top_classes[0] == (decision.label, pytest.approx(decision.confidence, abs=1e-4))
        assert np.array_equal(explanation_picture.draw(found).getpixel((30, 100)), frame[0, 0])


@pytest.mark.parametrize(("change", "views"), [({"autoencoder": None}, 1), ({"reconstruction_error": "rmse"}, 4)])
def test_bundles_whose_engines_give_no_pictures(demo_bundle, known_signs, change, views):
    manifest = Bundle.open(demo_bundle).manifest
    found = manifest.calibration
    deciles = found.deciles | {"rmse": found.deciles["ssim"]}
    found = replace(found, thresholds={"gate": 2.0}, deciles=deciles, exit_rule=None)
    bundle = Bundle(demo_bundle, replace(manifest, members=manifest.members[:1], calibration=found, **change))
    with build.first_that_passes(bundle, EngineOptions("onnxruntime", "fp32")) as cascade:
        explained = explain(cascade, known_signs[0][0])
    assert (explained.decision.reason, len(explained.views)) == ("gate", views)
    explanation_picture.draw(explained)


def test_standing_counts_the_deciles_below():
    standings = [Score("gate", value, 0, list(range(1, 10)), "passed").standing for value in (0.5, 3.5, 9.5)]
    assert standings == ["lowest 10%", "30% to 40%", "highest 10%"]


def test_the_command_needs_only_the_base_install(demo_bundle, cpu_cascade, known_signs, tmp_path):
    absent = ["torch", "matplotlib", "skimage", "sklearn", "jinja2"]
    for name in absent + ["onnxruntime"] * (cpu_cascade.options.backend != "onnxruntime"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    Image.fromarray(known_signs[0][0]).resize((90, 70)).save(tmp_path / "sign.jpg")
    (decision,) = cpu_cascade.classify([images.read(tmp_path / "sign.jpg")])
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    output = output_of("explain", demo_bundle, "sign.jpg", "--backend", cpu_cascade.options.backend, **options)
    assert (decision.label or decision.reason) in output.splitlines()[0]
    (ssim_line,) = (line for line in output.splitlines() if line.startswith("ssim"))
    assert float(ssim_line.split()[1]) == pytest.approx(decision.scores["ssim"], abs=1e-4)
    assert Image.open(tmp_path / "explanation.png").format == "PNG"


@pytest.mark.parametrize(
    ("image", "out", "cause"),
    [("gone.png", "b.png", "not a file"), ("a.png", "a.png", "own"), ("a.png", "b.jpg", "ends in .png")],
)
def test_mistakes_are_named(demo_bundle, tmp_path, image, out, cause):
    Image.new("RGB", (32, 32)).save(tmp_path / "a.png")
    arguments = ["explain", str(demo_bundle), str(tmp_path / image), "--out", str(tmp_path / out)]
    with pytest.raises(InputError, match=cause):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
