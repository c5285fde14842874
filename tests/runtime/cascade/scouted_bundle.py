"""The demo, with its guards and its first member joined into one graph that serves as a scout."""

import shutil

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from tests.runtime.backends.demo import BUNDLE
from vedette.bundle import Bundle, TierSpec, store
from vedette.export import graphs


def scout_graph(demo, has_guards, closeness_gain=1.0):
    build = graphs.Builder.taking("frames", ir.DataType.UINT8, demo.manifest.frame.shape)

    def outputs_of(stored):
        return build.include(graphs.editable(graphs.parse(demo.read(stored))), build.graph.inputs[0], stored.name[:4])

    guards = [*outputs_of(demo.manifest.autoencoder), *outputs_of(demo.manifest.gate)] if has_guards else []
    logits, magnitude, closeness = outputs_of(demo.manifest.members[0])
    columns = [build("Unsqueeze", each, [1]) for each in (magnitude, closeness)]
    spreads = build("Add", build("Mul", columns[0], np.float32([[0, 0, 0]])), np.float32([[5, 1, 0.2]]))
    scores = build("Concat", columns[0], build("Mul", columns[1], np.float32(closeness_gain)), spreads, axis=1)
    return build.finish(*guards, logits, graphs.as_batch(scores, ir.DataType.FLOAT, 5)).SerializeToString()


def scouted(folder, has_guards=True):
    """Not calibrated. Without guards, the scout follows the demo's."""
    demo = Bundle.open(shutil.copytree(BUNDLE, folder))
    stored = store(folder, "scout", "onnx", scout_graph(demo, has_guards))
    tier = TierSpec("scout", [stored], ["ssim", "gate"] if has_guards else [])
    separate = {"autoencoder": None, "gate": None} if has_guards else {}
    return Bundle(folder, replace(demo.manifest, **separate, further_tiers=[tier], calibration=None))
