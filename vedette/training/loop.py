"""The optimisation loop that every network shares."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from vedette.cores import thread_count
from vedette.errors import InputError
from vedette.training.muon import Muon
from vedette.training.replay import Replay

Network = TypeVar("Network", bound=nn.Module)
_WEIGHT_DECAY = 0.05
_ADAM_RATE_SHARE = 0.13
_global_seed_lock = threading.Lock()


@dataclass(frozen=True)
class Run:
    """One network's training. It draws only on its own seed, so runs can share a process and be done in any order."""

    seed: int
    steps: int
    device: torch.device
    on_step: Callable[[], None] = lambda: None
    fine_tunes: bool = False  # with AdamW alone

    def create(self, factory: Callable[[], Network]) -> tuple[Network, torch.Generator]:
        with _global_seed_lock, torch.random.fork_rng(devices=[]):  # layers initialise from the global generator
            torch.manual_seed(self.seed)
            network = factory()
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network, torch.Generator(self.device).manual_seed(self.seed)

    def autocast(self) -> torch.autocast:
        return autocast(self.device)

    def optimise(
        self, network: Network, next_loss: Callable[[], Tensor], rate: float, replay: Replay | None = None
    ) -> Network:
        """Muon for the convolutions and AdamW for the rest, with a short warm-up and a linear fall to zero."""
        kernels = [] if self.fine_tunes else [parameter for parameter in network.parameters() if parameter.ndim == 4]
        muon = Muon(kernels, _WEIGHT_DECAY)
        others = [parameter for parameter in network.parameters() if self.fine_tunes or parameter.ndim != 4]
        adam = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=_WEIGHT_DECAY, fused=True)

        def directions() -> list[Tensor]:
            with self.autocast():
                loss = next_loss()
            network.zero_grad()
            loss.backward()
            with self.autocast():
                return muon.directions()

        network.train()
        for step in range(self.steps):
            done = (step + 0.5) / self.steps
            pace = rate * min(done / 0.1, (1 - done) / 0.9)
            adam.param_groups[0]["lr"] = pace * _ADAM_RATE_SHARE
            muon.step(replay(directions) if replay else directions(), pace)
            adam.step()
            self.on_step()
        if not all(parameter.isfinite().all() for parameter in network.parameters()):
            raise InputError("training diverged; lower `learning_rate` in the recipe")
        return network.eval().requires_grad_(False)


@contextmanager
def side_by_side(device: torch.device, jobs: int) -> Iterator[ThreadPoolExecutor]:
    """One thread a core, each with work of its own. Splitting every small layer leaves cores waiting for each other."""
    workers = 1 if device.type == "cuda" else max(1, min(thread_count(), jobs))
    threads_before = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(thread_count() // workers,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads_before)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def autocast(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def draw(frames: Tensor, count: int, rng: torch.Generator) -> Tensor:
    return fetch(frames, torch.randint(len(frames), (count,), generator=rng, device=rng.device))


def fetch(frames: Tensor, rows: Tensor) -> Tensor:
    """The frames at these rows, on the rows' device."""
    return frames[rows.to(frames.device)].to(rows.device)


def as_pixels(frames: Tensor) -> Tensor:
    """uint8 NHWC to what the networks take."""
    return frames.permute(0, 3, 1, 2).float()
