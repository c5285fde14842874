"""The ONNX files that TensorRT would be given, for `trtexec` or a graph viewer. This needs no GPU or TensorRT."""

from pathlib import Path
from typing import get_args

from vedette.bundle import Bundle
from vedette.engines.derive import engine_graphs
from vedette.runtime.backends.base import Precision
from vedette.runtime.backends.tensorrt.builder import INT8_STYLE
from vedette.storage import write_atomically


def derive(bundle: Bundle, precision: Precision) -> dict[str, bytes]:
    """Each engine's name, and its serialised graph."""
    return engine_graphs(bundle, precision, INT8_STYLE, bundle.ranges() if precision == "int8" else {})


def write(bundle: Bundle, folder: Path, precision: Precision | None) -> list[Path]:
    """One `ENGINE.PRECISION.onnx` for each engine, at every precision if none is given."""
    paths = []
    for each in [precision] if precision else get_args(Precision):
        for name, graph in derive(bundle, each).items():
            paths.append(folder / f"{name}.{each}.onnx")
            write_atomically(paths[-1], graph)
    return paths
