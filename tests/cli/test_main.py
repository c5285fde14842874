import json
import re
import subprocess
import sys

import pytest
from PIL import Image

from tests.command import output_of, refusal_of
from vedette.bundle import Bundle


@pytest.fixture
def without_torch(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('no torch here', name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_the_demo_runs_without_torch(without_torch, demo_bundle):
    output = output_of("demo", "--frames", 800)
    accepted = dict(re.findall(r"^(known signs|other signs|no sign) .* \(([\d.]+)%\)", output, re.MULTILINE))
    assert float(accepted["known signs"]) == pytest.approx(100 * Bundle.open(demo_bundle).calibration.keep, abs=4)
    assert float(accepted["other signs"]) < 12
    assert float(accepted["no sign"]) < 3
    assert re.search(r"accuracy +9\d\.\d%.*\nlatency +[\d.]+ ms", output)


def test_a_missing_extra_is_one_line(without_torch, tmp_path):
    assert 'pip install ".[train]"' in refusal_of("train", tmp_path, "--out", tmp_path / "out")


def test_help_loads_no_heavy_library():
    script = "import sys, vedette.cli.main; print(*{'numpy', 'cv2', 'zmq', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


def test_a_wrong_path_is_one_line(tmp_path):
    assert "is not a bundle" in refusal_of("inspect", tmp_path)


@pytest.mark.parametrize(
    ("counts", "cause"), [([40], "at least 2"), ([40, 0, 40], "has no images"), ([3, 3], "too few images")]
)
def test_unusable_data_is_refused_before_training(tmp_path, counts, cause):
    for label, count in enumerate(counts):
        (tmp_path / "data" / str(label)).mkdir(parents=True)
        for index in range(count):
            Image.new("RGB", (16, 16)).save(tmp_path / "data" / str(label) / f"{index}.png")
    assert cause in refusal_of("train", tmp_path / "data", "--out", tmp_path / "out", "--backbone", "none")
    assert not (tmp_path / "out").exists()


def test_bench_reports_every_part(demo_bundle, tmp_path):
    results = json.loads(output_of("bench", demo_bundle, "--seconds", 0.05, "--json", "--plot", tmp_path / "load.png"))
    assert list(results["tier_us_per_frame"]) == ["autoencoder", "gate", "ensemble"]
    assert [point["batch"] for point in results["batches"]][:3] == [1, 4, 16]
    assert [0 < point["p50_ms"] <= point["p95_ms"] <= point["p99_ms"] for point in results["loads"]] == [True] * 6
    assert Image.open(tmp_path / "load.png").format == "PNG"
