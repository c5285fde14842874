"""A training step as one CUDA graph. Launching a small network's thousand kernels takes far longer than they run."""

from collections.abc import Callable

import torch
from torch import Tensor

_PLAIN_STEPS = 2  # cuDNN and cuBLAS set themselves up in these, which cannot be recorded


class Replay:
    """For a step that reads only what is on the GPU, draws only on `rng`, and keeps no state in Python.

    With a generator that is not on a GPU, it just runs the step.
    """

    def __init__(self, rng: torch.Generator) -> None:
        self._rng = rng
        self._stream = torch.cuda.Stream() if rng.device.type == "cuda" else None
        self.forget()

    def forget(self) -> None:
        """Call this when the step changes."""
        self._plain_steps_left = _PLAIN_STEPS
        self._recording: torch.cuda.CUDAGraph | None = None
        self._results: list[Tensor] = []

    def __call__(self, step: Callable[[], list[Tensor]]) -> list[Tensor]:
        if self._stream is None:
            return step()
        if self._plain_steps_left:
            self._plain_steps_left -= 1
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                results = step()
            torch.cuda.synchronize()
            return results
        if self._recording is None:
            self._recording = torch.cuda.CUDAGraph()
            self._recording.register_generator_state(self._rng)
            with torch.cuda.graph(self._recording, stream=self._stream, capture_error_mode="thread_local"):
                self._results = step()
        self._recording.replay()
        return self._results
