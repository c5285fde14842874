"""Five pretrained networks in Vedette's INT8, against OpenVINO's FP32 and NNCF's INT8.

    python -m bench.networks PHOTOS WORK [--timing-only | --no-timing] [--only NAME ...]

PHOTOS has `train`, `test` and `unknown` folders. Each network gets a linear head, fitted on 60% of `train`. It is
exported, and calibrated on the rest, which NNCF gets too. WORK keeps the bundles, NNCF's models and the accuracies.
The peers run the bundle's own graph, with its head and distance in floating point, and no gate or decision rule.
Needs `pip install nncf`; the last column needs TensorRT-RTX, from `.ci/install-cuda-checks`.
"""

import argparse
import functools
import itertools
import json
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import vedette
from bench.markdown import table
from vedette.bundle import MANIFEST_NAME, Bundle
from vedette.calibration.calibrate import calibrate
from vedette.calibration.metrics import auroc
from vedette.cores import thread_count
from vedette.data import datasets
from vedette.engines import derive, tensorrt_graphs
from vedette.images import FrameFormat, Pixels
from vedette.runtime.backends.openvino import openvino
from vedette.runtime.backends.tensorrt.builder import build_engine
from vedette.runtime.backends.tensorrt.library import Library
from vedette.runtime.cascade.fusion import Fused, scores_of, summarise
from vedette.runtime.cascade.outcome import Scorecard, passes

NETWORKS = {
    "ResNet-18": ("resnet18.a1_in1k", 224),
    "ResNet-50": ("resnet50.a1_in1k", 224),
    "MobileNetV3": ("mobilenetv3_large_100.ra_in1k", 224),
    "EfficientNet-B0": ("efficientnet_b0.ra_in1k", 224),
    "DINOv2-small": ("vit_small_patch14_dinov2.lvd142m", 112),
}
TRANSFORMER = "DINOv2-small"
CALIBRATION_SHARE = 0.4
PEER_BATCHES = 1, 4
TIMED_FRAMES, ROUNDS = 40, 4
FP32 = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}


def export(name: str, fitting: datasets.Dataset, folder: Path) -> Bundle:
    import timm
    import torch

    model, side = NETWORKS[name]
    options = {"img_size": side} if name == TRANSFORMER else {}
    network = timm.create_model(model, pretrained=True, num_classes=len(fitting.classes), **options).eval()
    mean, std = (network.pretrained_cfg[key] for key in ("mean", "std"))
    images = ((torch.tensor(fitting.frames) / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)
    with torch.no_grad():
        maps = map(network.forward_features, images.split(8))
        features = torch.cat([network.forward_head(each, pre_logits=True) for each in maps])
    head, labels = network.get_classifier(), torch.tensor(fitting.labels)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        """Logistic regression, with scikit-learn's default penalty."""
        optimiser.zero_grad()
        total = torch.nn.functional.cross_entropy(head(features), labels, reduction="sum")
        (total := total + head.weight.square().sum() / 2).backward()
        return total

    optimiser.step(loss)
    prepared = {"size": (side, side), "mean": mean, "std": std, "resize": "area", "fit": "stretch"}
    return vedette.export_models([network], folder, classes=fitting.classes, **prepared)


def member(bundle: Bundle) -> Any:
    return openvino.Core().read_model(derive.network(bundle, bundle.manifest.members[0]).SerializeToString())


def quantised_by_nncf(name: str, bundle: Bundle, frames: Pixels) -> Any:
    import nncf

    nodes = derive.network(bundle, bundle.manifest.members[0]).graph.node
    head = next(each for each in reversed(nodes) if each.op_type == "Gemm")
    return nncf.quantize(
        member(bundle),
        nncf.Dataset(list(frames[:, None])),
        subset_size=len(frames),
        model_type=nncf.ModelType.TRANSFORMER if name == TRANSFORMER else None,
        ignored_scope=nncf.Scope(patterns=["distance/.*", f"{head.name}(/.*)?$"], validate=False),
    )


def peer(model: Any, batch: int, streams: int) -> Callable[[Pixels], list[Any]]:
    """Its outputs for a whole number of batches."""
    model = model.clone()
    model.reshape([batch, *list(model.input(0).partial_shape)[1:]])
    settings = {**FP32, "INFERENCE_NUM_THREADS": thread_count(), "NUM_STREAMS": streams}
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    queue, request = openvino.AsyncInferQueue(compiled, 2 * streams), compiled.create_infer_request()
    results = {}
    queue.set_callback(lambda done, start: results.update({start: [each.data.copy() for each in done.output_tensors]}))

    def run(frames: Pixels) -> list[Any]:
        if len(frames) == batch:
            return list(request.infer(frames, share_inputs=True, share_outputs=True).to_tuple())
        for start in (starts := range(0, len(frames), batch)):
            queue.start_async(frames[start : start + batch], start, share_inputs=True)
        queue.wait_all()
        return [np.concatenate(parts) for parts in zip(*(results[start] for start in starts), strict=True)]

    return run


def tensorrt_builds(bundle: Bundle) -> str:
    import tensorrt_rtx_bindings

    library = Library(tensorrt_rtx_bindings)
    for precision in ("fp16", "int8"):
        for graph in tensorrt_graphs.derive(bundle, precision).values():
            build_engine(library, graph, (1,), timing_cache=None)
    return "FP16, INT8"


def measure_accuracy(name: str, photos: Path, work: Path) -> dict[str, str]:
    side, folder = NETWORKS[name][1], work / "bundle"
    train, test, unknown = (
        datasets.load(photos / part, FrameFormat(side, side, "rgb", "area")) for part in ("train", "test", "unknown")
    )
    fitting, held_out = train.split(CALIBRATION_SHARE, 0)
    bundle = Bundle.open(folder) if (folder / MANIFEST_NAME).exists() else export(name, fitting, folder)
    bundle = bundle if bundle.manifest.calibration else calibrate(bundle, held_out)
    theirs = quantised_by_nncf(name, bundle, held_out.frames)
    openvino.save_model(theirs, work / "nncf.xml", compress_to_fp16=False)

    frames, is_known = np.concatenate([test.frames, unknown.frames]), np.arange(len(test) + len(unknown)) < len(test)
    labels, statistics = summarise(Fused(*peer(theirs, 1, thread_count())(frames)))
    cards = {"NNCF": Scorecard(scores_of(statistics), labels)}
    for title, precision in (("FP32", "fp32"), ("Vedette", bundle.calibration.precision)):
        with vedette.load(folder, "openvino", precision) as cascade:
            cards[title] = cascade.score(frames)[0]
    thresholds, row = bundle.calibration.thresholds, {"Network": name, "Serves": bundle.calibration.precision}
    for title in ("FP32", "Vedette", "NNCF"):
        scores = cards[title].scores[list(thresholds)[-1]]
        right = (cards[title].labels[is_known] == test.labels_in(bundle.manifest.classes)).mean()
        row[title] = f"{right:.1%} / {auroc(scores[is_known], scores[~is_known]):.3f}"
    kept = (passes(cards[title].scores, thresholds)[is_known].mean() for title in ("FP32", "Vedette"))
    return row | {
        "Knowns kept: FP32, INT8": ", ".join(f"{each:.1%}" for each in kept),
        "TensorRT builds": tensorrt_builds(bundle),
    }


def measure_speed(name: str, photos: Path, work: Path) -> dict[str, str]:
    """Each takes its turn in every round, and its best time counts."""
    with vedette.load(work / "bundle", "openvino") as cascade:
        frames = datasets.load(photos / "unknown", cascade.bundle.manifest.frame).frames[:TIMED_FRAMES]
        peers = {"OpenVINO FP32": member(cascade.bundle), "NNCF INT8": openvino.Core().read_model(work / "nncf.xml")}
        *_, engine = cascade.engines.values()

        def network(frames: Pixels) -> None:
            for start in range(0, len(frames), size := cascade.backend.max_batch):
                engine(frames[start : start + size])

        ours = {"Vedette's decisions": cascade.decide, "Vedette's network": network}
        jobs = [(title, count, run) for title, run in ours.items() for count in (len(frames), 1)]
        for title, model in peers.items():
            jobs += [(title, len(frames), peer(model, batch, thread_count())) for batch in PEER_BATCHES]
            jobs.append((title, 1, peer(model, 1, streams=1)))
        seconds: dict[tuple[str, int], float] = {}
        for _, (title, count, run) in itertools.product(range(ROUNDS), jobs):
            each = min(timeit.repeat(functools.partial(run, frames[:count]), number=1, repeat=1 if count > 1 else 5))
            seconds[title, count] = min(each / count, seconds.get((title, count), np.inf))
    times = {title: f"{1e3 * seconds[title, len(frames)]:.1f} / {1e3 * seconds[title, 1]:.1f}" for title, _ in seconds}
    return {"Network": name, **times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parts = parser.add_mutually_exclusive_group()
    parts.add_argument("--timing-only", action="store_true", help="of what an earlier run left in WORK")
    parts.add_argument("--no-timing", action="store_true")
    options = parser.parse_args()

    if not options.timing_only:
        paths = {name: options.work / name / "accuracy.json" for name in options.only}
        for name, path in paths.items():
            if not path.exists():
                path.write_text(json.dumps(measure_accuracy(name, options.photos, path.parent)))
        rows = [json.loads(path.read_text()) for path in paths.values()]
        print("Accuracy / AUROC\n\n" + table(list(rows[0]), (list(row.values()) for row in rows)))
    if not options.no_timing:
        rows = [measure_speed(name, options.photos, options.work / name) for name in options.only]
        heading = f"Milliseconds a frame on {thread_count()} cores, in batches / alone\n\n"
        print(heading + table(list(rows[0]), (list(row.values()) for row in rows)))


if __name__ == "__main__":
    main()
