"""The doctor's trials. A broken native library may abort, so each has a process: `python -m MODULE FILE NAME ...`.

Each imports what it tries, and returns what it found. That, or its error, is written to FILE.
"""

import importlib
import importlib.metadata
import sys
from contextlib import closing
from pathlib import Path

from vedette.errors import BackendUnavailableError, EngineError, InputError, VedetteError

_SSIM_TOLERANCE = 2e-5  # each kernel is within 1e-5 of the definition
_CLIP_LEVELS, _CLIP_TOLERANCE = (40, 120, 200), 4
_ENGINE_TOLERANCE = 0.01  # of sums in the thousands


def numpy_and_opencv() -> str:
    numpy, opencv = importlib.import_module("numpy"), importlib.import_module("cv2")
    opencv.resize(numpy.zeros((2, 2), numpy.uint8), (1, 1))
    return f"{numpy.__version__}, {opencv.__version__}"


def video() -> str:
    """Writes a clip in the working folder, and reads it as `classify` would."""
    import av
    import numpy as np

    from vedette.images import to_plain
    from vedette.runtime.sources import sources

    with av.open("clip.mp4", "w") as output:
        stream = output.add_stream("mpeg4", 25)
        stream.codec_context.width, stream.codec_context.height = 64, 48
        for level in _CLIP_LEVELS:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8), "rgb24")))
        output.mux(stream.encode())
    levels = []
    for frame in sources.read(["clip.mp4"]):
        if isinstance(frame.image, InputError):
            raise frame.image
        levels.append(round(to_plain(frame.image, frame.layout)[0].mean()))
    if len(levels) != len(_CLIP_LEVELS) or not np.allclose(levels, _CLIP_LEVELS, 0, _CLIP_TOLERANCE):
        raise InputError(f"a clip with the grey levels {_CLIP_LEVELS} was decoded as {levels}")
    return f"PyAV {av.__version__} decodes a clip"


def engine(name: str) -> str:
    """Builds one convolution with the first backend of that name, and compares its result with NumPy's."""
    import numpy as np
    import onnx_ir as ir

    from vedette.export import graphs
    from vedette.runtime.backends import FASTEST_FIRST

    rng = np.random.default_rng(0)
    frames, kernel = rng.integers(0, 256, (2, 12, 12, 3), np.uint8), rng.integers(-2, 3, (8, 3, 3, 3))
    windows = np.lib.stride_tricks.sliding_window_view(frames, (3, 3), axis=(1, 2))
    expected = np.einsum("nyxcij,ocij->noyx", windows, kernel)
    build = graphs.Builder.taking(graphs.INPUT_NAME, ir.DataType.UINT8, frames.shape[1:])
    planes = build("Transpose", build("Cast", build.graph.inputs[0], to=ir.DataType.FLOAT.value), perm=[0, 3, 1, 2])
    sums = build("Conv", planes, kernel.astype(np.float32))
    graph = build.finish(graphs.as_batch(sums, ir.DataType.FLOAT, *expected.shape[1:])).SerializeToString()

    entry = next(each for each in FASTEST_FIRST if each.name == name)
    with closing(entry.backend_class().for_probing((12, 12, 3), [len(frames)])) as backend:
        (result,) = backend.load(backend.compile(graph))(backend.device.upload(frames))
        if not (error := np.abs(backend.device.download(result) - expected).max()) <= _ENGINE_TOLERANCE:
            raise EngineError(f"{backend.identity()} gets a convolution wrong by {error:.3g}")
        return f"builds and runs an engine: {backend.identity()}"


def pycuda() -> str:
    major, minor, _ = importlib.import_module("pycuda.driver").get_version()
    return f"{importlib.metadata.version('pycuda')}, built for CUDA {major}.{minor}"


def cuda_bindings() -> str:
    importlib.import_module("cuda.bindings.driver")
    return importlib.metadata.version("cuda-bindings")


def nvrtc(driver_major: str) -> str:
    from vedette.kernels.nvrtc import nvrtc_version

    major, minor = nvrtc_version()
    if major > int(driver_major):
        raise BackendUnavailableError(f"{major}.{minor} makes code that a CUDA {driver_major} driver cannot load")
    return f"{major}.{minor}"


def kernels() -> str:
    import numpy as np

    from vedette.kernels.cpu import ssim
    from vedette.runtime.backends.cuda.device import CudaDevice

    rng, rows, worst = np.random.default_rng(0), np.array([2, 0]), 0.0
    for shape in ((32, 32, 3), (45, 151, 1)):  # one tile, and several
        first = rng.integers(0, 256, (3, *shape), dtype=np.uint8)
        second = first // 2 + rng.integers(0, 64, first.shape, dtype=np.uint8)
        with closing(CudaDevice(shape, len(first))) as device:
            pair = device.upload(first), device.upload(second)
            error = float(np.abs(device.download(device.ssim(*pair)) - ssim(first, second)).max())
            gathered = device.download(device.gather(pair[0], rows))
        if not error <= _SSIM_TOLERANCE:
            raise EngineError(f"SSIM of {shape} frames is {error:.1e} from the CPU's; expected {_SSIM_TOLERANCE}")
        if not np.array_equal(gathered, first[rows]):
            raise EngineError(f"the gather of {shape} frames differs from the CPU's")
        worst = max(worst, error)
    return f"match the CPU's to {worst:.0e} on {device.context.description}"


def _main(file: str, name: str, *arguments: str) -> None:
    try:
        Path(file).write_text(globals()[name](*arguments), "utf-8")
    except Exception as error:  # a broken native library may raise anything
        text = str(error) if isinstance(error, VedetteError) else f"{type(error).__name__}: {error}"
        Path(file).write_text(text.replace("; see `vedette doctor`", ""), "utf-8", "backslashreplace")
        sys.exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
