"""The cascade against plain PyTorch ensembles in CUDA graphs, one JSON line each. All go from host to host."""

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
from msgspec.structs import replace

import vedette
from bench.gpu import peers
from bench.gpu.timing import microseconds_per_call
from vedette.bundle import Bundle, store
from vedette.data import datasets
from vedette.engines import build
from vedette.export import graphs
from vedette.images import Pixels
from vedette.runtime.backends import FASTEST_FIRST
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.backends.cpu import CpuDevice

MEMBERS = 25
BATCHES = (1, 32, 1024)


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


def compare(
    bundle: Bundle, batches: Sequence[int], torch_device: str, turn_seconds: float, frames: Pixels | None = None
) -> Iterator[dict[str, Any]]:
    """With real `frames`, Vedette is timed at its defaults too. Otherwise, every frame runs every tier and member."""
    calibration, members = bundle.calibration, len(bundle.manifest.members)
    pool = bundle.arrays(calibration.reference)["frames"] if frames is None else frames

    def timed(name: str, classify: Callable[[Pixels], Any], count: int = members) -> Iterator[dict[str, Any]]:
        for batch in batches:
            rows = np.resize(np.random.default_rng(0).permutation(len(pool)), (-(-len(pool) // batch), batch))
            stream = itertools.cycle(pool[rows])
            times = microseconds_per_call(lambda: classify(next(stream)), lambda: None, turn_seconds)  # noqa: B023
            yield {"name": name, "members": count, "batch": batch} | times

    def peer(name: str, ensemble: peers.Ensemble, count: int) -> Iterator[dict[str, Any]]:
        forward = ensemble(peers.members_like(bundle, count, torch_device))
        return timed(name, peers.host_to_host(forward, torch_device), count)

    def ours(backend: str, precision: Any) -> Iterator[dict[str, Any]]:
        options = EngineOptions(backend, precision)
        if frames is None:  # a bundle from `with_members` has no reference of its own; the tests check the engines
            cascade = build.first_that_passes(bundle, options._replace(max_batch=max(batches)), bundle.ranges())
        else:
            cascade = build.open_cascade(bundle.folder, options)
        with cascade:
            if isinstance(cascade.backend.device, CpuDevice):
                raise RuntimeError("it fell back to the CPU")
            if frames is None:
                yield from timed(f"{backend} {precision}", cascade.score)
                return
            judge = functools.partial(cascade.judge, thresholds=calibration.thresholds)
            whole = cascade.score(frames)[0].answers(calibration.thresholds)
            changed = float(np.mean(judge(frames).answers != whole))
            for result in timed(f"{backend} {precision}", lambda batch: judge(batch).answers):
                yield result | {"share_of_decisions_changed": changed}
            yield from timed(f"{backend} {precision}, classify", cascade.classify)

    # Quickest to build first, in case the time runs out.
    contenders = {"vmap fp16": functools.partial(peer, "vmap fp16", peers.vmapped, members)}
    for entry in reversed([entry for entry in FASTEST_FIRST if entry.on_gpu]):
        for precision in entry.precisions[:-1]:
            contenders[f"{entry.name} {precision}"] = functools.partial(ours, entry.name, precision)
    for count in sorted({1, members}) if torch_device == "cuda" else ():
        contenders[f"compiled fp16, {count}"] = functools.partial(peer, "compiled fp16", peers.compiled, count)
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
