"""What a PyTorch user would run by hand: FP16 members, channels last, with the copies in one CUDA graph.

They give a label and a magnitude, and have no autoencoder, SSIM, gate or closeness to run.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from vedette.bundle import Bundle
from vedette.export import graphs
from vedette.images import Pixels
from vedette.training.networks import Member

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From uint8 NHWC frames to logits and magnitudes, with the members along the first axis."""

_STEM_OF_KERNEL_SIZE = {3: "fine", 5: "half", 7: "quarter"}


class Peer(Member):
    """Batch norms folded, as in Vedette's graphs. The weights are random, which does not change the time."""

    def fold(self) -> "Peer":
        for layers in [each for each in self.eval().modules() if isinstance(each, nn.Sequential)]:
            if len(layers) > 1 and isinstance(layers[1], nn.BatchNorm2d):
                layers[0], layers[1] = fuse_conv_bn_eval(layers[0], layers[1]), nn.Identity()
        return self

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embed(frames.permute(0, 3, 1, 2).half())
        return self.head(features), features.norm(dim=1)


Ensemble = Callable[[Sequence[Peer]], Forward]


def members_like(bundle: Bundle, count: int, torch_device: str) -> list[Peer]:
    graph = graphs.parse(bundle.read(bundle.manifest.members[0])).graph
    stem = graphs.constants(graph)[next(node for node in graph.node if node.op_type == "Conv").input[1]]
    width, channels, kernel_size, _ = stem.shape
    shape = channels, len(bundle.manifest.classes), width, _STEM_OF_KERNEL_SIZE[kernel_size]
    torch.backends.cudnn.benchmark = True
    return [Peer(*shape).fold().to(torch_device, torch.float16) for _ in range(count)]


def vmapped(members: Sequence[Peer]) -> Forward:
    state, skeleton = torch.func.stack_module_state(list(members)), copy.deepcopy(members[0]).to("meta")
    return functools.partial(torch.vmap(functools.partial(torch.func.functional_call, skeleton), (0, None)), state)


def compiled(members: Sequence[Peer]) -> Forward:
    """Each through `torch.compile`, and on a stream of its own."""
    networks = [torch.compile(each.to(memory_format=torch.channels_last), dynamic=False) for each in members]
    streams = [torch.cuda.Stream() for _ in members]

    def forward(frames: Tensor) -> tuple[Tensor, Tensor]:
        main, votes = torch.cuda.current_stream(), []
        for network, stream in zip(networks, streams, strict=True):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                votes.append(network(frames))
        for stream in streams:
            main.wait_stream(stream)
        logits, magnitudes = zip(*votes, strict=True)
        return torch.stack(logits), torch.stack(magnitudes)

    return forward


def host_to_host(forward: Forward, torch_device: str) -> Callable[[Pixels], Any]:
    @functools.cache
    def prepared(shape: tuple[int, ...]) -> Callable[[Pixels], Any]:
        on_gpu = torch_device == "cuda"
        inbox = torch.zeros(shape, dtype=torch.uint8, pin_memory=on_gpu)
        outbox = torch.empty(2, shape[0], pin_memory=on_gpu)

        @torch.no_grad()
        def run() -> None:
            logits, magnitudes = forward(inbox.to(torch_device, non_blocking=True))
            answers = torch.stack([logits.mean(0).argmax(1).float(), magnitudes.mean(0).float()])
            outbox.copy_(answers, non_blocking=True)

        launch, frames_in, answers_out = _recorded(run) if on_gpu else run, inbox.numpy(), outbox.numpy()

        def classify(frames: Pixels) -> Any:
            np.copyto(frames_in, frames)
            launch()
            return answers_out.copy()

        return classify

    return lambda frames: prepared(frames.shape)(frames)


def _recorded(run: Callable[[], None]) -> Callable[[], None]:
    run()  # compiles and tunes
    recording, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with torch.cuda.graph(recording):
        run()

    def launch() -> None:
        recording.replay()
        stream.synchronize()

    return launch
