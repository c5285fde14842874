"""What this machine can run, and how to mend what it cannot."""

import importlib.util
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from vedette.engines import doctor_trials
from vedette.storage import cache_folder

Status = Literal["ok", "warning", "failed"]

_PROBE_LIMIT_S = 300  # TensorRT's first build on a small Jetson is slow
_LAST_WORDS_CHARACTERS = 400
_JETPACK_OF_RELEASE = {(32, 0): "4", (34, 0): "5", (36, 0): "6.0", (36, 4): "6.1 or 6.2", (38, 0): "7"}
_OLDEST_JETSON_RELEASE = (36, 4)


class Finding(NamedTuple):
    subject: str
    status: Status
    detail: str
    remedy: str | None = None


def examine() -> list[Finding]:
    """Only a "failed" finding stops Vedette from using the machine's best device."""
    numpy_remedy = "install the NumPy that OpenCV was built for, often 'numpy<2'"
    findings = [
        Finding("Python", "ok", f"{platform.python_version()} on {platform.machine()}"),
        probe("NumPy, OpenCV", numpy_remedy, doctor_trials.numpy_and_opencv),
        _cache(),
    ]
    if findings[1].status == "failed":  # everything below imports them
        return findings
    from vedette.runtime.backends import driver

    findings.append(probe("Video", "pip install --force-reinstall av", doctor_trials.video))
    release = driver.jetson_release()
    on_cpu = cpu_findings(on_jetson=bool(release))
    system = [jetpack(release), power_mode()] if release else []
    if not driver.gpu_present():
        no_gpu = Finding("GPU", "ok", "none is visible, so Vedette runs on the CPU")
        return [*findings, *_one_is_enough(on_cpu), *system, no_gpu]
    return [*findings, *map(_as_warning, on_cpu), *system, *gpu_findings(on_jetson=bool(release))]


def jetpack(release_text: str) -> Finding:
    found = re.search(r"R(\d+) \(release\), REVISION: (\d+)([.\d]*)", release_text)
    if not found:
        return Finding("JetPack", "warning", f"the release file reads {release_text[:60]!r}; expected an R number")
    release = int(found[1]), int(found[2])
    name = next((name for first, name in reversed(_JETPACK_OF_RELEASE.items()) if release >= first), "3")
    detail = f"{name} (Jetson Linux {found[1]}.{found[2]}{found[3]})"
    if release < _OLDEST_JETSON_RELEASE:
        return Finding("JetPack", "failed", detail, "flash JetPack 6.1 or later, the first with TensorRT 10.3")
    return Finding("JetPack", "ok", detail)


def power_mode() -> Finding:
    try:
        command = [shutil.which("nvpmodel") or "/usr/sbin/nvpmodel", "-q"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        answer = ""
    mode = re.search(r"NV Power Mode: *(\S+)", answer)
    if not mode:
        return Finding("Power mode", "warning", "nvpmodel did not say", "run `sudo nvpmodel -q`")
    if mode[1].startswith("MAXN"):
        return Finding("Power mode", "ok", mode[1])
    remedy = "for full speed, `sudo nvpmodel -m ID` with the fastest mode in /etc/nvpmodel.conf"
    return Finding("Power mode", "warning", f"{mode[1]} caps the clocks", remedy)


def cpu_findings(on_jetson: bool) -> list[Finding]:
    remedy = "pip install --force-reinstall onnxruntime"
    if on_jetson:  # on an Orin, importing it can abort: github.com/microsoft/onnxruntime/issues/24092
        remedy = "TensorRT does without it; if it crashes, bring every core online with `sudo nvpmodel -m ID`"
    findings = [probe("ONNX Runtime", remedy, doctor_trials.engine, "onnxruntime")]
    if importlib.util.find_spec("openvino"):
        findings.insert(
            0, probe("OpenVINO", "pip install --force-reinstall openvino", doctor_trials.engine, "openvino")
        )
    return findings


def gpu_findings(on_jetson: bool) -> list[Finding]:
    from vedette.runtime.backends import driver

    if fault := driver.driver_fault():
        remedy = "reboot after a driver upgrade, and give a container the GPU with `--gpus all`"
        if on_jetson:
            remedy = "add this user to the video and render groups, and give a container `--runtime nvidia`"
        return [Finding("Driver", "failed", fault, remedy)]
    major, minor = driver.driver_cuda_version()
    pycuda_remedy = "PATH=/usr/local/cuda/bin:$PATH pip install --force-reinstall --no-cache-dir pycuda"
    findings = [
        Finding("Driver", "ok", f"{_driver_release()}supports CUDA {major}.{minor}"),
        probe("PyCUDA", pycuda_remedy, doctor_trials.pycuda),
        probe("cuda-bindings", f"pip install 'cuda-bindings=={major}.*'", doctor_trials.cuda_bindings),
        probe("CUDA (NVRTC)", nvrtc_remedy(major), doctor_trials.nvrtc, str(major)),
    ]
    if all(finding.status == "ok" for finding in findings):
        findings.append(
            probe("CUDA kernels", "delete the engine cache, and report it if this stays", doctor_trials.kernels)
        )
    tensorrt_remedy = None if on_jetson else f"this driver needs the build in `pip install tensorrt-cu{major}`"
    tensorrt = probe("TensorRT", tensorrt_remedy, doctor_trials.engine, "tensorrt")
    pytorch = probe("PyTorch", "only `--backend torch` needs a CUDA build of PyTorch", doctor_trials.engine, "torch")
    return [*findings, _one_is_enough([tensorrt, pytorch])[0], _as_warning(pytorch)]


def nvrtc_remedy(driver_major: int) -> str:
    """cuda-bindings loads the newest NVRTC that it finds, whatever its own version."""
    if driver_major == 12:
        return "`pip uninstall nvidia-cuda-nvrtc`, as the newest is loaded, and `pip install nvidia-cuda-nvrtc-cu12`"
    return f"pip install 'nvidia-cuda-nvrtc=={driver_major}.*'"


def probe(subject: str, remedy: str | None, trial: Callable[..., str], *arguments: str) -> Finding:
    """Runs one of `doctor_trials` in a process of its own, which imports what this one would."""
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path)}
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        command = [sys.executable, "-m", doctor_trials.__name__, str(answer), trial.__name__, *arguments]
        try:
            ran = subprocess.run(command, cwd=folder, env=settings, capture_output=True, timeout=_PROBE_LIMIT_S)
        except subprocess.TimeoutExpired:
            return Finding(subject, "failed", f"it hung for {_PROBE_LIMIT_S} s", remedy)
        if ran.returncode in (0, 1) and answer.exists():
            detail = answer.read_text("utf-8").strip()
            return Finding(subject, "failed", detail, remedy) if ran.returncode else Finding(subject, "ok", detail)
    how = signal.strsignal(-ran.returncode) if ran.returncode < 0 else f"exit status {ran.returncode}"
    last_words = ran.stderr.decode(errors="replace").strip()[-_LAST_WORDS_CHARACTERS:]
    return Finding(subject, "failed", f"it ends Python ({how})" + f": {last_words}" * bool(last_words), remedy)


def _one_is_enough(findings: list[Finding]) -> list[Finding]:
    return list(map(_as_warning, findings)) if any(each.status == "ok" for each in findings) else findings


def _as_warning(finding: Finding) -> Finding:
    return finding._replace(status="warning") if finding.status == "failed" else finding


def _cache() -> Finding:
    try:
        with tempfile.TemporaryFile(dir=(folder := cache_folder("engines"))):
            return Finding("Engine cache", "ok", str(folder.parent))
    except OSError as error:
        remedy = "set VEDETTE_CACHE to a folder that this user may write, or every start builds its engines"
        return Finding("Engine cache", "warning", str(error), remedy)


def _driver_release() -> str:
    path = Path("/sys/module/nvidia/version")
    return f"{path.read_text().strip()}, " if path.is_file() else ""
