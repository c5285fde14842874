"""The cascade against a `torch.vmap` FP16 ensemble of the same members' shape, one JSON line each.

Both go from frames on the host to labels on the host. The peer has no autoencoder, SSIM, gate or closeness to run.
"""

import copy
import functools
import itertools
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

import vedette
from bench.gpu.timing import microseconds_per_call
from vedette.bundle import Bundle, store
from vedette.data import datasets
from vedette.engines import build
from vedette.export import graphs
from vedette.images import Pixels
from vedette.runtime.backends import FASTEST_FIRST
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.backends.cpu import CpuDevice
from vedette.training.networks import Member

MEMBERS = 25
BATCHES = (1, 256)
_STEM_OF_KERNEL_SIZE = {3: "fine", 5: "half", 7: "quarter"}


def with_members(bundle: Bundle, count: int, folder: Path) -> Bundle:
    """A copy whose members repeat up to `count`, nudged so that fusion cannot merge them. It has no early exit."""
    manifest, ranges, rng = bundle.manifest, bundle.ranges(), np.random.default_rng(0)
    for stored in manifest.files:
        (folder / stored.name).write_bytes(bundle.read(stored))
    members = []
    for stored in itertools.islice(itertools.cycle(manifest.members), count):
        graph = graphs.parse(bundle.read(stored)).graph
        values = graphs.constants(graph)
        for name in (node.input[1] for node in graph.node if node.op_type == "Conv"):
            values[name] = values[name] * np.float32(rng.uniform(0.999, 1.001))
        model = graphs.assemble(graph.node, values, graph.input, graph.output)
        members.append(store(folder, "member", "onnx", model.SerializeToString()))
        ranges[members[-1].name] = ranges[stored.name]
    stored_ranges = store(folder, "ranges", "json", msgspec.json.encode(ranges))
    calibration = replace(bundle.calibration, exit_rule=None, ranges=stored_ranges)
    return Bundle(folder, replace(manifest, members=members, calibration=calibration))


class _Peer(Member):
    """Batch norms folded, as in Vedette's graphs. The weights are random, which does not change the time."""

    def fold(self) -> "_Peer":
        for layers in [each for each in self.eval().modules() if isinstance(each, nn.Sequential)]:
            if len(layers) > 1 and isinstance(layers[1], nn.BatchNorm2d):
                layers[0], layers[1] = fuse_conv_bn_eval(layers[0], layers[1]), nn.Identity()
        return self

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embed(pixels)
        return self.head(features), features.norm(dim=1)


def vmap_ensemble(bundle: Bundle, torch_device: str) -> Callable[[Pixels], Any]:
    manifest = bundle.manifest
    graph = graphs.parse(bundle.read(manifest.members[0])).graph
    stem = graphs.constants(graph)[next(node for node in graph.node if node.op_type == "Conv").input[1]]
    width, channels, kernel_size, _ = stem.shape
    shape = channels, len(manifest.classes), width, _STEM_OF_KERNEL_SIZE[kernel_size]
    members = [_Peer(*shape).fold().to(torch_device, torch.float16) for _ in manifest.members]
    state, skeleton = torch.func.stack_module_state(members), copy.deepcopy(members[0]).to("meta")
    ensemble = torch.vmap(functools.partial(torch.func.functional_call, skeleton), in_dims=(0, None))
    torch.backends.cudnn.benchmark = True

    @torch.no_grad()
    def classify(frames: Pixels) -> Any:
        logits, magnitudes = ensemble(state, torch.from_numpy(frames).to(torch_device).permute(0, 3, 1, 2).half())
        return logits.mean(0).argmax(1).cpu(), magnitudes.mean(0).cpu()

    return classify


def compare(
    bundle: Bundle, batches: Sequence[int], torch_device: str, turn_seconds: float, frames: Pixels | None = None
) -> Iterator[dict[str, Any]]:
    """Every frame runs every tier and member. Only real `frames` can show what the guards and early exit save."""
    calibration = bundle.calibration
    pool = bundle.arrays(calibration.reference)["frames"] if frames is None else frames

    def timed(name: str, classify: Callable[[Pixels], Any]) -> Iterator[dict[str, Any]]:
        for batch in batches:
            rows = np.resize(np.random.default_rng(0).permutation(len(pool)), (-(-len(pool) // batch), batch))
            stream = itertools.cycle(pool[rows])
            times = microseconds_per_call(lambda: classify(next(stream)), lambda: None, turn_seconds)  # noqa: B023
            yield {"name": name, "members": len(bundle.manifest.members), "batch": batch} | times

    def ours(backend: str, precision: Any) -> Iterator[dict[str, Any]]:
        # A bundle from `with_members` has no reference of its own; the tests check the engines.
        with build.first_that_passes(
            bundle, EngineOptions(backend, precision, max(batches)), bundle.ranges()
        ) as cascade:
            if isinstance(cascade.backend.device, CpuDevice):
                raise RuntimeError("it fell back to the CPU")
            yield from timed(f"{backend} {precision}", cascade.score)
            if calibration.exit_rule and frames is not None:
                exiting = functools.partial(cascade.judge, thresholds=calibration.thresholds)
                yield from timed(f"{backend} {precision}, early exit", exiting)

    # Quickest to build first, in case the time runs out.
    contenders = {"vmap fp16": lambda: timed("vmap fp16", vmap_ensemble(bundle, torch_device))}
    for entry in reversed([entry for entry in FASTEST_FIRST if entry.on_gpu]):
        for precision in entry.precisions[:-1]:
            contenders[f"{entry.name} {precision}"] = functools.partial(ours, entry.name, precision)
    for name, results in contenders.items():
        try:
            yield from results()
        except Exception as error:  # one contender that cannot run here must not cost the others their turn
            yield {"name": name, "error": repr(error)}


def main(bundle_folder: str | None = None, data: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Bundle.open(Path(bundle_folder or Path(vedette.__file__).parent / "demo_bundle"))
        bundle = bundle if bundle_folder else with_members(bundle, MEMBERS, Path(scratch))
        frames = datasets.load(Path(data), bundle.manifest.frame).frames if data else None
        for result in compare(bundle, BATCHES, "cuda", 0.3, frames):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
