"""A device has no training packages, and on some Jetsons ONNX Runtime aborts as it loads."""

import os

import pytest

import vedette
from tests.command import output_of
from tests.runtime.backends import small_site
from vedette.runtime.server.process import serving

ABSENT = "torch", "onnxscript", "safetensors", "matplotlib", "skimage", "sklearn", "scipy", "jinja2"


def test_it_calibrates_explains_evaluates_and_serves_without_them(tmp_path, monkeypatch):
    pytest.importorskip("openvino")
    frames, shadows = small_site.make(tmp_path), tmp_path / "shadows"
    shadows.mkdir()
    for name in ABSENT:
        (shadows / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    (shadows / "onnxruntime.py").write_text("import os; os._exit(134)")
    monkeypatch.setenv("PYTHONPATH", str(shadows), prepend=os.pathsep)

    _, explained, evaluated = (output_of(*command.split(), cwd=tmp_path) for command in small_site.COMMANDS)
    assert "rmse" in explained and "openvino" in evaluated
    with serving(tmp_path / "bundle") as address, vedette.Client(address) as client:
        assert sum(each.status == "accepted" for each in client.classify(frames)) >= 75
