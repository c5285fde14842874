"""The graphs that engines are built from: fused, and at one precision."""

import onnx

from vedette.bundle import Bundle, Ranges, StoredFile
from vedette.export import graphs, int8
from vedette.export.fuse import fuse
from vedette.export.half import to_half
from vedette.runtime.backends.base import Int8Style, Precision


def engine_graphs(
    bundle: Bundle, precision: Precision, style: Int8Style | None, ranges: dict[str, Ranges]
) -> dict[str, bytes]:
    """Each tier's name, and its serialised graph. Only INT8 needs `style` and `ranges`."""

    def network(stored: StoredFile) -> onnx.ModelProto:
        model = graphs.parse(bundle.read(stored))
        return int8.quantise(model, ranges[stored.name], style) if precision == "int8" and style else model

    manifest = bundle.manifest
    guards = {"autoencoder": manifest.autoencoder, "gate": manifest.gate}
    models = {name: network(stored) for name, stored in guards.items() if stored}
    models["ensemble"] = fuse([network(member) for member in manifest.members])
    half = precision == "fp16" or (precision == "int8" and style and style.half)
    return {name: (to_half(model) if half else model).SerializeToString() for name, model in models.items()}
