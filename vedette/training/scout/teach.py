"""From an ensemble's engines and some frames to a scout's tier."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from vedette.bundle import SCOUT, Bundle, TierSpec, store
from vedette.data.datasets import Dataset
from vedette.export.models.from_torch import ScoutGraph, to_onnx
from vedette.images import Pixels
from vedette.progress import progress
from vedette.runtime.cascade.cascade import Cascade
from vedette.training.loop import Run, best_device
from vedette.training.recipe import Augmentation
from vedette.training.scout import lessons
from vedette.training.scout.distil import Distiller
from vedette.training.scout.networks import Scout

_MOST_LESSON_BYTES = 768 * 2**20
_EXPORT_CHECK_FRAMES = 8


@dataclass(frozen=True)
class Course:
    create: Callable[[], Scout]
    size: tuple[int, int]  # of its input: height, width
    limits: Augmentation
    steps: int
    batch_size: int
    rate: float
    passes: float  # over each lesson
    is_pretrained: bool = False

    def taught(self, teacher: Cascade, known: Dataset, in_library: Pixels, seed: int, last_check: int = 2) -> Scout:
        seed, device = zlib.crc32(f"{seed}/{SCOUT}".encode()), best_device()
        lesson_bytes = self.size[0] * self.size[1] * known.format.shape[2] + 4 * len(known.classes)
        count = min(round(self.steps * self.batch_size / self.passes), _MOST_LESSON_BYTES // lesson_bytes)
        prepared = lessons.prepare(teacher, known, in_library, self.limits, count, self.size, seed)
        with progress(f"training the scout on {device.type}", self.steps) as advance:
            run = Run(seed, self.steps, device, partial(advance, 1), self.is_pretrained)
            network, rng = run.create(self.create)
            return Distiller(network, prepared, self.batch_size, last_check, rng).fit(run, self.rate).cpu()

    def tier(self, bundle: Bundle, name: str, network: Scout, known: Pixels) -> TierSpec:
        own_format = replace(bundle.manifest.frame, height=self.size[0], width=self.size[1])
        sample = own_format.fit_all(known[:: 1 + len(known) // _EXPORT_CHECK_FRAMES])
        graph = to_onnx(ScoutGraph(network, bool(network.guards)), sample)
        return TierSpec(SCOUT, [store(bundle.folder, name, "onnx", graph)], ["ssim", "gate"] if network.guards else [])
