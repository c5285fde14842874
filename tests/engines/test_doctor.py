"""The doctor with no working GPU. With one, real or simulated, it is tested in tests/runtime/backends."""

import json
import sys

import pytest
import typer
from typer.testing import CliRunner

from vedette.cli.doctor import doctor as command
from vedette.engines import doctor
from vedette.runtime.backends import driver

RELEASE = "# R{} (release), REVISION: {}, GCID: 38968081, BOARD: generic, EABI: aarch64"


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(driver, "driver_fault", lambda: "the driver is [broken]")
    monkeypatch.setattr(driver, "hardware_present", lambda: False)
    monkeypatch.setattr(driver, "jetson_release", lambda: "")


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def findings():
    return {finding.subject: finding for finding in doctor.examine()}


def test_a_machine_with_no_gpu_is_healthy():
    result = run("--json")
    assert result.exit_code == 0
    assert {finding["status"] for finding in json.loads(result.stdout)} == {"ok"}
    assert "ONNX Runtime" in result.stdout


def test_a_gpu_with_a_broken_driver_fails_with_a_remedy(monkeypatch):
    monkeypatch.setattr(driver, "hardware_present", lambda: True)
    result = run()
    assert result.exit_code == 1
    assert "the driver is [broken]" in result.stdout
    assert "reboot" in result.stdout
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run().exit_code == 0


def test_an_unwritable_cache_and_a_broken_opencv_are_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VEDETTE_CACHE", str(tmp_path / "file"))
    monkeypatch.setitem(sys.modules, "cv2", None)
    failed = [subject for subject, finding in findings().items() if finding.status == "failed"]
    assert failed == ["NumPy, OpenCV", "Engine cache"]


@pytest.mark.parametrize(
    ("text", "status", "detail"),
    [
        (RELEASE.format(35, "4.1"), "failed", "5 (Jetson Linux 35.4.1)"),
        (RELEASE.format(36, "3.0"), "failed", "6.0 (Jetson Linux 36.3.0)"),
        (RELEASE.format(36, "4.3"), "ok", "6.1 or 6.2 (Jetson Linux 36.4.3)"),
        (RELEASE.format(39, "2.0"), "ok", "7 (Jetson Linux 39.2.0)"),
        ("junk", "warning", "the release file reads 'junk'; expected an R number"),
    ],
)
def test_jetpack_is_read_from_the_release_file(text, status, detail):
    assert doctor.jetpack(text)[1:3] == (status, detail)


@pytest.mark.parametrize(
    ("answer", "status"), [("NV Power Mode: MAXN_SUPER", "ok"), ("NV Power Mode: 15W", "warning"), ("", "warning")]
)
def test_a_jetsons_power_mode_is_reported(monkeypatch, tmp_path, answer, status):
    (tmp_path / "nvpmodel").write_text(f"#!/bin/sh\necho '{answer}'\necho 0\n")
    (tmp_path / "nvpmodel").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(driver, "jetson_release", lambda: RELEASE.format(36, "4.3"))
    assert findings()["Power mode"].status == status


def test_an_onnx_runtime_that_crashes_a_jetsons_python_is_reported(monkeypatch, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import signal\nsignal.raise_signal(signal.SIGKILL)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(driver, "jetson_release", lambda: RELEASE.format(36, "4.3"))
    finding = findings()["CPU backends"]
    assert finding.status == "warning"
    assert "nvpmodel" in finding.remedy


@pytest.mark.parametrize(
    ("files", "present"),
    [
        ({"etc/nv_tegra_release": RELEASE}, True),
        ({"sys/bus/pci/devices/1/vendor": "0x10de\n", "sys/bus/pci/devices/1/class": "0x030200\n"}, True),
        ({"sys/bus/pci/devices/1/vendor": "0x10de\n", "sys/bus/pci/devices/1/class": "0x040300\n"}, False),
        ({"sys/bus/pci/devices/1/vendor": "0x8086\n", "sys/bus/pci/devices/1/class": "0x030000\n"}, False),
    ],
    ids=["Jetson", "NVIDIA GPU", "NVIDIA audio", "another GPU"],
)
def test_a_gpu_is_seen_without_its_driver(monkeypatch, tmp_path, files, present):
    monkeypatch.undo()
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert driver.hardware_present(tmp_path) == present
