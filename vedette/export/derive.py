"""The graphs that engines are built from: fused, and at one precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import onnx

from vedette.bundle import Bundle, Ranges, StoredFile
from vedette.export import graphs, int8, lint, rewrites
from vedette.export.fuse import fuse
from vedette.export.half import to_half
from vedette.runtime.backends.base import Int8Style, Precision


@dataclass(frozen=True)
class Derivation:
    """Only INT8 needs `style` and `ranges`."""

    bundle: Bundle
    precision: Precision
    style: Int8Style | None
    ranges: dict[str, Ranges]

    def engine_graphs(self, boundaries: Sequence[int]) -> dict[str, bytes]:
        """Each engine's name and graph, in the order that they run. Boundaries 0, 2, 5 make stages of 2 and 3."""
        manifest = self.bundle.manifest
        named = {}
        if manifest.autoencoder:
            model = self._network(manifest.autoencoder)
            named["autoencoder"] = self._finish(rewrites.with_rmse(model) if "rmse" in manifest.checks else model)
        if manifest.gate:
            named["gate"] = self._finish(self._network(manifest.gate))
        return named | {f"members-{start}-{stop}": self.stage(start, stop) for start, stop in pairwise(boundaries)}

    def stage(self, start: int, stop: int) -> bytes:
        return self._finish(fuse([self._network(member) for member in self.bundle.manifest.members[start:stop]]))

    def _network(self, stored: StoredFile) -> onnx.ModelProto:
        model = rewrites.crop_padded_taps(graphs.parse(self.bundle.read(stored)))
        if self.precision == "int8" and self.style:
            return int8.quantise(model, self.ranges[stored.name], self.style)
        return model

    def _finish(self, model: onnx.ModelProto) -> bytes:
        half = self.precision == "fp16" or (self.precision == "int8" and self.style and self.style.half)
        model = to_half(model) if half else model
        if self.precision == "int8" and self.style and not self.style.unsigned:  # signed Q/DQ is TensorRT's
            lint.check(model)
        return model.SerializeToString()


def engine_graphs(
    bundle: Bundle, precision: Precision, style: Int8Style | None, ranges: dict[str, Ranges]
) -> dict[str, bytes]:
    """With all members in one stage, for when there is no device to size the stages on."""
    return Derivation(bundle, precision, style, ranges).engine_graphs([0, len(bundle.manifest.members)])
