"""Every network of a bundle, trained side by side and saved as each one finishes."""

import threading
import zlib
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, CancelledError, wait
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import torch
from msgspec.structs import replace
from torch import nn

from vedette.data import confusers, faults, large_arrays, lookalikes
from vedette.progress import progress
from vedette.training import losses, probes, watchdog
from vedette.training.loop import Network, Run, best_device, side_by_side
from vedette.training.material import Material
from vedette.training.members import Lessons, fit_member
from vedette.training.networks import Autoencoder, Gate, Generator, Member
from vedette.training.recipe import Recipe
from vedette.training.weights import Checkpoint, fingerprint

_METHOD = 2  # weights from an earlier way of training cannot be mixed with these
_GENERATED_BYTES = 64 * 2**20
_MOST_GENERATED = 20_000
_GUARD_STEP_COST = 0.5  # against a member's step, for the time left


def member_name(index: int) -> str:
    return f"member-{index:02}"


class Trainer:
    def __init__(self, folder: Path, recipe: Recipe, material: Material) -> None:
        self.recipe, self.material = recipe, material
        self.device = best_device()
        self.shape = material.training.format.shape
        self.similarity = losses.ssim if recipe.watchdog.error == "ssim" else losses.rmse_score
        self._stop = threading.Event()
        self._advance: Callable[[float], None] = lambda amount: None

        guards, members, training = recipe.watchdog, recipe.members, material.training
        assert guards.steps and members.steps
        data = fingerprint(_METHOD, training.frames, training.labels, training.classes, material.confusers, recipe.seed)
        of_autoencoder = fingerprint(data, replace(guards, gate=True))
        of_member = fingerprint(data, replace(members, count=1), recipe.augmentation)
        plan = {member_name(index): (members.steps, of_member) for index in range(members.count)}
        folds = probes.folds(len(training.classes), recipe.seed) if recipe.probes else []
        self.left_out = {f"probe-{index}": fold for index, fold in enumerate(folds)}
        plan |= dict.fromkeys(self.left_out, (probes.steps(members.steps), of_member))
        self.members_and_probes = list(plan)
        if guards.autoencoder:
            plan["autoencoder"] = guards.steps, of_autoencoder
        if guards.autoencoder and guards.gate:
            plan["generator"] = max(1, guards.steps // 4), of_autoencoder
        if guards.gate:
            plan["gate"] = guards.steps, fingerprint(of_autoencoder, recipe.augmentation)
        self.steps = {name: steps for name, (steps, _) in plan.items()}
        self.checkpoints = {name: Checkpoint(folder, name, mark) for name, (_, mark) in plan.items()}

    @property
    def unfinished(self) -> list[str]:
        return [name for name, checkpoint in self.checkpoints.items() if not checkpoint.is_finished()]

    def networks(self) -> dict[str, nn.Module]:
        if self.unfinished:
            self._load_tensors()
        jobs: list[Callable[[], dict[str, nn.Module]]] = [self._guards]
        jobs += [partial(self._member, name) for name in self.members_and_probes]
        work = sum(self.steps[name] * _step_cost(name) for name in self.unfinished)
        workers = side_by_side(self.device, len(jobs))
        with progress(f"training on {self.device.type}", work) as self._advance, _repeatable(), workers as pool:
            futures = [pool.submit(job) for job in jobs]
            try:
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                self._stop.set()
        return {name: network for future in futures for name, network in future.result().items()}

    def fit_alone(self, name: str) -> Path:
        """The file of one member or probe."""
        self._load_tensors()
        with _repeatable():
            self._member(name)
        return self.checkpoints[name].path

    def run(self, name: str, steps: int) -> Run:
        def on_step() -> None:
            if self._stop.is_set():
                raise CancelledError
            self._advance(_step_cost(name))

        return Run(zlib.crc32(f"{self.recipe.seed}/{name}".encode()), steps, self.device, on_step)

    def _load_tensors(self) -> None:
        training, in_library = self.material.training, self.material.confusers
        count = min(_MOST_GENERATED, 2 * len(training), max(1000, _GENERATED_BYTES // training.frames[0].nbytes))
        self.generated = self._tensor(confusers.generate(training.frames, count, self.recipe.seed + 1))
        # Not for the autoencoder, which cannot help rebuilding a blurred frame if it rebuilds the sharp one.
        self.broken = self._tensor(faults.make(training.frames, count // 3, self.recipe.seed + 3))
        frames = large_arrays.concatenate([training.frames, in_library]) if len(in_library) else training.frames
        # Frames that may not fit on the GPU stay where they are, and cross a batch at a time.
        fits = frames.nbytes <= large_arrays.MOST_IN_MEMORY_BYTES
        self.frames = self._tensor(frames) if fits else torch.from_numpy(frames)
        labels = self._tensor([*training.labels.tolist(), *[-1] * len(in_library)])
        self.known = self.frames[: len(training)]
        made, sources = lookalikes.make(training, count, self.recipe.seed + 2)
        self.lookalike_sources = self._tensor(sources)
        weights = self._tensor(self.material.sampling_weights())
        self.lessons = Lessons(
            self.frames, labels, weights, torch.cat([self.generated, self.broken]), self._tensor(made)
        )

    def _tensor(self, values: object) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)

    def _obtain(
        self, name: str, create: Callable[[], Network], fit: Callable[[Run, Callable[[], Network]], Network]
    ) -> Network:
        run = self.run(name, self.steps[name])
        return self.checkpoints[name].load_or_fit(lambda: run.create(create)[0], lambda: fit(run, create))

    def _member(self, name: str) -> dict[str, nn.Module]:
        left_out = self.left_out.get(name, [])
        settings, classes = self.recipe.members, len(self.material.training.classes) - len(left_out)
        assert settings.stem
        create = partial(Member, self.shape[2], classes, settings.width, settings.stem, settings.unknown_class)

        def fit(run: Run, create: Callable[[], Member]) -> Member:
            lessons = probes.without(left_out, self.lessons, self.lookalike_sources) if left_out else self.lessons
            return fit_member(run, create, lessons, settings, self.recipe.augmentation)

        return {name: self._obtain(name, create, fit)}

    def _guards(self) -> dict[str, nn.Module]:
        settings, limits = self.recipe.watchdog, self.recipe.augmentation
        guards: dict[str, nn.Module] = {}
        autoencoder = None
        if settings.autoencoder:
            guards["autoencoder"] = autoencoder = self._obtain(
                "autoencoder",
                partial(Autoencoder, self.shape, settings.width, settings.latents),
                lambda run, create: watchdog.fit_autoencoder(run, create, self.known, self.generated, self.similarity),
            )
        if settings.gate:
            guards["gate"] = self._obtain(
                "gate",
                partial(Gate, self.shape, settings.width),
                lambda run, create: watchdog.fit_gate(run, create, self.known, self._fakes(autoencoder), limits),
            )
        return guards

    def _fakes(self, autoencoder: Autoencoder | None) -> torch.Tensor:
        """What the gate learns to refuse: the confusers, and some of them moved just past the autoencoder."""
        if autoencoder is None:
            return torch.cat([self.generated, self.broken])
        aim = watchdog.boundary_aim(autoencoder, self.known, self.similarity, self.device)
        generator = self._obtain(
            "generator",
            partial(Generator, self.shape[2]),
            lambda run, create: watchdog.fit_generator(run, create, autoencoder, self.generated, self.similarity, aim),
        )
        near = watchdog.boundary_images(generator, autoencoder, self.generated[::3], self.similarity, aim)
        return torch.cat([self.generated, self.broken, near])


def _repeatable() -> AbstractContextManager[None]:
    return torch.backends.cudnn.flags(enabled=True, deterministic=True)


def _step_cost(name: str) -> float:
    return 1 if name.startswith(("member", "probe")) else _GUARD_STEP_COST
