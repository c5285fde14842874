"""Whether this machine has an NVIDIA GPU, and whether its driver works. Nothing here needs a Python CUDA package."""

import ctypes
import os
from pathlib import Path

_JETSON_RELEASE = "etc/nv_tegra_release"
_NVIDIA_PCI_VENDOR = "0x10de"
_PCI_DISPLAY_CLASS = "0x03"


def gpu_present() -> bool:
    """True even if the driver is broken: the GPU backends then say why, instead of the CPU taking over unnoticed."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return driver_fault() is None or hardware_present()


def driver_fault() -> str | None:
    """Why CUDA cannot be used, if it cannot. Ask before touching TensorRT, which may crash without a driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "the NVIDIA driver's libcuda.so.1 is not installed"
    count = ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        return f"the NVIDIA driver answered {name.value.decode() if name.value else status}"
    return None if count.value else "the NVIDIA driver sees no GPU"


def driver_cuda_version() -> tuple[int, int]:
    """The newest CUDA that a working driver supports."""
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def jetson_release(root: Path = Path("/")) -> str:
    """The text of Jetson Linux's release file, or nothing on another machine."""
    return _text(root / _JETSON_RELEASE)


def hardware_present(root: Path = Path("/")) -> bool:
    return bool(jetson_release(root)) or any(
        _text(device / "vendor") == _NVIDIA_PCI_VENDOR and _text(device / "class").startswith(_PCI_DISPLAY_CLASS)
        for device in root.glob("sys/bus/pci/devices/*")
    )


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
