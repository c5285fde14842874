"""The doctor with no working GPU. With one, real or simulated, it is tested in tests/runtime/backends."""

import json

import pytest
import typer
from typer.testing import CliRunner

from vedette.cli.doctor import doctor as command
from vedette.engines import doctor, doctor_trials
from vedette.errors import BackendUnavailableError, InputError
from vedette.runtime.backends import driver
from vedette.runtime.backends.tensorrt.library import load_library
from vedette.runtime.sources import sources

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


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Puts a module ahead of the real one, for the doctor's processes."""
    monkeypatch.syspath_prepend(tmp_path)
    return lambda name, source: (tmp_path / f"{name}.py").write_text(source)


@pytest.fixture
def failing(monkeypatch):
    """Starts no process. The subjects added to this set fail, and the rest pass."""
    subjects = set()
    monkeypatch.setattr(
        doctor, "probe", lambda subject, *_: doctor.Finding(subject, "failed" if subject in subjects else "ok", "")
    )
    return subjects


def statuses():
    return {finding.subject: finding.status for finding in doctor.examine() if finding.status != "ok"}


def test_a_machine_with_no_gpu_is_healthy():
    result = run("--json")
    assert result.exit_code == 0
    assert {finding["status"] for finding in json.loads(result.stdout)} == {"ok"}
    assert "builds and runs an engine: ONNX Runtime" in result.stdout
    assert "decodes a clip" in result.stdout


def test_a_gpu_with_a_broken_driver_fails_with_a_remedy(monkeypatch, failing):
    monkeypatch.setattr(driver, "hardware_present", lambda: True)
    result = run()
    assert result.exit_code == 1
    assert "the driver is [broken]" in result.stdout
    assert "reboot" in result.stdout
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run().exit_code == 0


def test_a_backend_fails_only_if_none_is_left_for_the_best_device(monkeypatch, failing):
    failing.add("ONNX Runtime")
    assert statuses() == {"ONNX Runtime": "warning"}
    failing.add("OpenVINO")
    assert set(statuses().values()) == {"failed"}
    monkeypatch.setattr(driver, "driver_fault", lambda: None)
    monkeypatch.setattr(driver, "driver_cuda_version", lambda: (12, 6))
    failing.add("TensorRT")
    assert set(statuses().values()) == {"warning"}
    failing.add("PyTorch")
    assert [subject for subject, status in statuses().items() if status == "failed"] == ["TensorRT"]


def test_an_unwritable_cache_and_a_broken_opencv_are_named(monkeypatch, tmp_path, install):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VEDETTE_CACHE", str(tmp_path / "file"))
    install("cv2", "raise ImportError('numpy.core.multiarray failed to import')")
    _, opencv, cache = doctor.examine()
    assert opencv[1:3] == ("failed", "ImportError: numpy.core.multiarray failed to import")
    assert cache.status == "warning" and "VEDETTE_CACHE" in cache.remedy


def test_a_decoder_that_imports_and_loses_frames_is_noticed(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    read = sources.read
    monkeypatch.setattr(sources, "read", lambda names: list(read(names))[:-1])
    with pytest.raises(InputError, match="was decoded as"):
        doctor_trials.video()


@pytest.mark.parametrize(
    ("source", "detail"),
    [
        ("import os; os.write(2, b'no such core'); os.abort()", "it ends Python (Aborted): no such core"),
        ("import os; os._exit(3)", "it ends Python (exit status 3)"),
        ("import time; time.sleep(600)", "it hung for 0.5 s"),
    ],
)
def test_a_library_that_crashes_or_hangs_is_reported(install, monkeypatch, source, detail):
    install("numpy", source)
    monkeypatch.setattr(doctor, "_PROBE_LIMIT_S", 0.5 if "hung" in detail else 300)
    assert doctor.probe("NumPy", "mend it", doctor_trials.numpy_and_opencv) == ("NumPy", "failed", detail, "mend it")


@pytest.mark.parametrize(
    ("kind", "text", "remedy"),
    [
        ("ImportError", "libnvdla_compiler.so: cannot open shared object file", "nvidia-l4t-dla-compiler"),
        ("ImportError", "libcudart.so.13: cannot open shared object file", "it is installed, but"),
        ("ModuleNotFoundError", "No module named tensorrt", "python3-libnvinfer"),
    ],
)
def test_tensorrt_s_own_import_error_is_shown_with_its_remedy(install, kind, text, remedy):
    install("tensorrt", f"raise {kind}({text!r})")
    with pytest.raises(BackendUnavailableError, match=f"{text}.*{remedy}"):
        load_library.__wrapped__()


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
    assert doctor.power_mode().status == status


def test_on_a_jetson_onnx_runtime_has_its_own_remedy(monkeypatch):
    monkeypatch.setattr(doctor, "probe", lambda subject, remedy, *_: doctor.Finding(subject, "ok", "", remedy))
    monkeypatch.setattr(driver, "jetson_release", lambda: RELEASE.format(36, "4.3"))
    findings = {finding.subject: finding for finding in doctor.examine()}
    assert {"JetPack", "Power mode"} < findings.keys()
    assert "nvpmodel" in findings["ONNX Runtime"].remedy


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
