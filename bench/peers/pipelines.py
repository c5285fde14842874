"""The same cascade as others would run it. Each pipeline maps a batch to labels, with -1 for a rejected frame."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.ssim import opencv_job, scikit_image_job
from vedette.bundle import Bundle, StoredFile
from vedette.export import graphs
from vedette.export.passes import int8
from vedette.images import Pixels
from vedette.runtime.backends.onnxruntime import OnnxRuntimeBackend, onnxruntime
from vedette.runtime.backends.openvino import OpenVinoBackend, openvino
from vedette.runtime.cascade.fusion import Fused, summarise
from vedette.storage import cache_folder
from vedette.training.recipe import Recipe

Labels = NDArray[np.intp]
Models = Callable[[Pixels], list[Sequence[Any]]]  # the outputs of each of several models


class Pipeline:
    """Every tier skips the frames that the one before it rejected."""

    def __init__(self, bundle: Bundle, autoencoder: Models, gate: Models, members: Models, ssim_job: Any) -> None:
        self.least = bundle.calibration.thresholds
        self.autoencoder, self.gate, self.members, self.ssim_job = autoencoder, gate, members, ssim_job

    def __call__(self, frames: Pixels) -> Labels:
        answers = np.full(len(frames), -1)
        rows = np.flatnonzero(np.array(self.ssim_job(*self.autoencoder(frames)[0])()) >= self.least["ssim"])
        if len(rows):
            rows = rows[self.gate(frames[rows])[0][0] >= self.least["gate"]]
        if len(rows):
            means = [np.mean(column, axis=0) for column in zip(*self.members(frames[rows]), strict=True)]
            labels, (magnitude, _, familiarity) = (each.T for each in summarise(Fused(*means)))
            kept = (magnitude >= self.least["magnitude"]) & (familiarity >= self.least["familiarity"])
            answers[rows[kept]] = labels[kept]
        return answers


def eager(bundle: Bundle, recipe: Recipe) -> Pipeline:
    import torch

    from bench.torch_networks import load_guards, load_members
    from vedette.export.models.from_torch import AutoencoderGraph, GateGraph, MemberGraph

    def models(*modules: torch.nn.Module) -> Models:
        modules = tuple(module.to(memory_format=torch.channels_last) for module in modules)

        @torch.inference_mode()
        def run(frames: Pixels) -> list[Sequence[Any]]:
            return [[output.numpy() for output in module(torch.from_numpy(frames))] for module in modules]

        return run

    autoencoder, gate = load_guards(bundle, recipe)
    members = models(*map(MemberGraph, load_members(bundle, recipe)))
    return Pipeline(bundle, models(AutoencoderGraph(autoencoder)), models(GateGraph(gate)), members, scikit_image_job)


class Tuning(NamedTuple):
    library: str  # "OpenVINO" or "ONNX Runtime"
    threads: int  # for each model
    overlapped: bool = False  # all members are started at once (OpenVINO)
    chunk: int = 0  # compiled for exactly this many frames, and padded to a multiple of it (OpenVINO)

    def __str__(self) -> str:
        extras = ["members overlapped"] * self.overlapped + [f"static batch of {self.chunk}"] * bool(self.chunk)
        return ", ".join([self.library, f"{self.threads} thread" + "s" * (self.threads > 1), *extras])


def hand_tuned(bundle: Bundle, tuning: Tuning) -> Pipeline:
    """INT8 with the bundle's own ranges, one model for each network, and OpenCV's filters for SSIM."""
    manifest = bundle.manifest
    models = _openvino_models if tuning.library == "OpenVINO" else _onnxruntime_models
    tiers = (models(bundle, tier, tuning) for tier in ([manifest.autoencoder], [manifest.gate], manifest.members))
    return Pipeline(bundle, *tiers, opencv_job)


def _quantised(bundle: Bundle, stored: StoredFile, backend: Any) -> bytes:
    return int8.quantise(
        graphs.parse(bundle.read(stored)), bundle.ranges()[stored.name], backend.int8_style
    ).SerializeToString()


@cache
def _core() -> Any:
    core = openvino.Core()
    core.set_property({"CACHE_DIR": str(cache_folder("peers"))})
    return core


def _openvino_models(bundle: Bundle, networks: Sequence[StoredFile], tuning: Tuning) -> Models:
    settings = {"INFERENCE_NUM_THREADS": tuning.threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    requests = []
    for stored in networks:
        model = _core().read_model(_quantised(bundle, stored, OpenVinoBackend))
        if tuning.chunk:
            model.reshape([tuning.chunk, *bundle.manifest.frame.shape])
        requests.append(_core().compile_model(model, "CPU", settings).create_infer_request())

    def run(frames: Pixels) -> list[Sequence[Any]]:
        shared = openvino.Tensor(frames, shared_memory=True)
        overlap = tuning.overlapped and len(requests) > 1
        for request in requests:
            request.set_input_tensor(shared)
            request.start_async() if overlap else request.infer(share_outputs=True)
        for request in requests if overlap else ():
            request.wait()
        return [[tensor.data for tensor in request.output_tensors] for request in requests]

    def run_in_chunks(frames: Pixels) -> list[Sequence[Any]]:
        """Each model takes every chunk in turn, while its weights are in cache."""
        if len(frames) == tuning.chunk:
            return run(frames)
        chunks = np.resize(frames, (-(-len(frames) // tuning.chunk), tuning.chunk, *frames.shape[1:]))
        results = ([request.infer(chunk, share_inputs=True).to_tuple() for chunk in chunks] for request in requests)
        return [[np.concatenate(parts)[: len(frames)] for parts in zip(*each, strict=True)] for each in results]

    return run_in_chunks if tuning.chunk else run


def _onnxruntime_models(bundle: Bundle, networks: Sequence[StoredFile], tuning: Tuning) -> Models:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tuning.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = [
        onnxruntime.InferenceSession(_quantised(bundle, each, OnnxRuntimeBackend), options) for each in networks
    ]
    return lambda frames: [session.run(None, {"frames": frames}) for session in sessions]
