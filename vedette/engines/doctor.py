"""What this machine can run, and how to mend what it cannot."""

import importlib
import importlib.metadata
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from vedette.errors import BackendUnavailableError, EngineError, VedetteError
from vedette.storage import cache_folder

Status = Literal["ok", "warning", "failed"]

_SSIM_TOLERANCE = 2e-5  # each kernel is within 1e-5 of the definition
_JETPACK_OF_RELEASE = {(32, 0): "4", (34, 0): "5", (36, 0): "6.0", (36, 4): "6.1 or 6.2", (38, 0): "7"}
_OLDEST_JETSON_RELEASE = (36, 4)


class Finding(NamedTuple):
    subject: str
    status: Status
    detail: str
    remedy: str | None = None


def examine() -> list[Finding]:
    """Only a "failed" finding stops Vedette from using the machine's best device."""
    findings = [
        Finding("Python", "ok", f"{platform.python_version()} on {platform.machine()}"),
        _probe("NumPy, OpenCV", _numpy_and_opencv, "install the NumPy that OpenCV was built for, often 'numpy<2'"),
        _probe("Engine cache", _cache, "set VEDETTE_CACHE to a folder that this user may write"),
    ]
    if findings[1].status == "failed":  # everything below imports them
        return findings
    from vedette.runtime.backends import driver

    release = driver.jetson_release()
    if release and _onnxruntime_crashes():
        detail = "importing ONNX Runtime crashes Python; `calibrate` and `export` need it, and TensorRT does not"
        remedy = "choose a power mode with every CPU core online, with `sudo nvpmodel -m ID`"
        findings.append(Finding("CPU backends", "warning", detail, remedy))
    else:
        findings.append(_probe("CPU backends", _cpu_backends, "pip install onnxruntime"))
    if release:
        findings += [jetpack(release), _power_mode()]
    if not driver.gpu_present():
        return [*findings, Finding("GPU", "ok", "none is visible, so Vedette runs on the CPU")]
    return findings + _gpu_findings(on_jetson=bool(release))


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


def _power_mode() -> Finding:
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


def _gpu_findings(on_jetson: bool) -> list[Finding]:
    from vedette.runtime.backends import driver

    if fault := driver.driver_fault():
        remedy = "reboot after a driver upgrade, and give a container the GPU with `--gpus all`"
        if on_jetson:
            remedy = "add this user to the video and render groups, and give a container `--runtime nvidia`"
        return [Finding("Driver", "failed", fault, remedy)]
    major, minor = driver.driver_cuda_version()
    bindings = f"pip install 'cuda-bindings=={major}.*'"
    findings = [
        Finding("Driver", "ok", f"{_driver_release()}supports CUDA {major}.{minor}"),
        _probe("PyCUDA", _pycuda, "PATH=/usr/local/cuda/bin:$PATH pip install --force-reinstall --no-cache-dir pycuda"),
        _probe("cuda-bindings", _cuda_bindings, bindings),
        _probe("CUDA (NVRTC)", lambda: _nvrtc(major), f"install CUDA {major}'s NVRTC, and {bindings}"),
    ]
    if all(finding.status == "ok" for finding in findings):
        findings.append(_probe("CUDA kernels", _kernels, "delete the engine cache, and report it if this persists"))
    pytorch = _probe("PyTorch", _pytorch, "only `--backend torch` needs a CUDA build of PyTorch", "warning")
    # With PyTorch to fall back on, the GPU is still used.
    tensorrt = _probe("TensorRT", _tensorrt, None, "warning" if pytorch.status == "ok" else "failed")
    return [*findings, tensorrt, pytorch]


def _probe(subject: str, describe: Callable[[], str], remedy: str | None, severity: Status = "failed") -> Finding:
    try:
        return Finding(subject, "ok", describe())
    except Exception as error:  # a broken native library may raise anything
        return Finding(subject, severity, str(error) or type(error).__name__, remedy)


def _numpy_and_opencv() -> str:
    numpy, opencv = importlib.import_module("numpy"), importlib.import_module("cv2")
    opencv.resize(numpy.zeros((2, 2), numpy.uint8), (1, 1))
    return f"{numpy.__version__}, {opencv.__version__}"


def _cache() -> str:
    folder = cache_folder("engines")
    with tempfile.TemporaryFile(dir=folder):
        return str(folder.parent)


def _onnxruntime_crashes() -> bool:
    """On an Orin, importing it can abort the process: github.com/microsoft/onnxruntime/issues/24092."""
    command = [sys.executable, "-c", "import vedette.runtime.backends.onnxruntime"]
    return subprocess.run(command, capture_output=True).returncode < 0


def _cpu_backends() -> str:
    from vedette.runtime.backends import FASTEST_FIRST

    identities, reasons = [], []
    for entry in FASTEST_FIRST:
        if not entry.on_gpu and entry.name != "torch":  # slow to import, and never the fastest
            try:
                identities.append(entry.open((32, 32, 3), 1).identity())
            except VedetteError as error:
                reasons.append(str(error))
    if not identities:
        raise BackendUnavailableError("; ".join(reasons))
    return "; ".join(identities)


def _driver_release() -> str:
    path = Path("/sys/module/nvidia/version")
    return f"{path.read_text().strip()}, " if path.is_file() else ""


def _pycuda() -> str:
    major, minor, _ = importlib.import_module("pycuda.driver").get_version()
    return f"{importlib.metadata.version('pycuda')}, built for CUDA {major}.{minor}"


def _cuda_bindings() -> str:
    importlib.import_module("cuda.bindings.driver")
    return importlib.metadata.version("cuda-bindings")


def _nvrtc(driver_major: int) -> str:
    from vedette.kernels.nvrtc import nvrtc_version

    major, minor = nvrtc_version()
    if major > driver_major:
        raise BackendUnavailableError(f"{major}.{minor} makes code that a CUDA {driver_major} driver cannot load")
    return f"{major}.{minor}"


def _kernels() -> str:
    import numpy as np

    from vedette.kernels.cpu import ssim
    from vedette.runtime.backends.cuda.device import CudaDevice

    rng, rows, worst = np.random.default_rng(0), np.array([2, 0]), 0.0
    for shape in ((32, 32, 3), (45, 151, 1)):  # one tile, and several
        first = rng.integers(0, 256, (3, *shape), dtype=np.uint8)
        second = first // 2 + rng.integers(0, 64, first.shape, dtype=np.uint8)
        device = CudaDevice(shape, len(first))
        try:
            pair = device.upload(first), device.upload(second)
            error = float(np.abs(device.download(device.ssim(*pair)) - ssim(first, second)).max())
            gathered = device.download(device.gather(pair[0], rows))
        finally:
            device.close()
        if not error <= _SSIM_TOLERANCE:
            raise EngineError(f"SSIM of {shape} frames is {error:.1e} from the CPU's; expected {_SSIM_TOLERANCE}")
        if not np.array_equal(gathered, first[rows]):
            raise EngineError(f"the gather of {shape} frames differs from the CPU's")
        worst = max(worst, error)
    return f"match the CPU's to {worst:.0e} on {device.context.description}"


def _tensorrt() -> str:
    from vedette.runtime.backends.tensorrt.library import load_library

    return load_library().trt.__version__


def _pytorch() -> str:
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        raise BackendUnavailableError(f"{torch.__version__} cannot use the GPU")
    return torch.__version__
