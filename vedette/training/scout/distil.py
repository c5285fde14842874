"""Teaching a scout its lessons."""

import copy
import dataclasses
import itertools
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from vedette.runtime.cascade.fusion import MARGIN_WEIGHT
from vedette.training import losses, watchdog
from vedette.training.loop import Run, as_pixels, draw
from vedette.training.networks import Generator
from vedette.training.replay import Replay
from vedette.training.scout.lessons import Kind, Lessons
from vedette.training.scout.networks import Scout

_TEMPERATURE = 2
_LOGIT_WEIGHT, _SPREAD_WEIGHT, _GATE_WEIGHT = 1.0, 0.2, 0.2
_LAST_CHECK_WEIGHT, _OTHER_CHECK_WEIGHT = 4.0, 0.3  # nearly every frame in doubt is so by the last check
_FAR_BELOW_QUANTILE, _FAR_BELOW_WEIGHT = 0.005, 0.25  # of the plain lessons; no threshold lies down there
_REBUILT_FRAMES = 32, 8  # of a batch: known, and generated
_BOUNDARY_FRAMES = 6
_MOST_BOUNDARY_SOURCES = 4000
_GENERATOR_STEP_SHARE = 1 / 16


class Distiller:
    """`last_check` is the place, among the three statistics, of the one that decides the most."""

    def __init__(
        self, network: Scout, lessons: Mapping[Kind, Lessons], batch_size: int, last_check: int, rng: torch.Generator
    ) -> None:
        self._network, self._last_check, self._rng = network, last_check, rng
        self._lessons = {kind: Lessons(*(column.to(rng.device) for column in each)) for kind, each in lessons.items()}
        total = sum(len(each.frames) for each in lessons.values())
        self._counts = {kind: max(1, round(batch_size * len(each.frames) / total)) for kind, each in lessons.items()}
        self._weights = torch.full((3,), _OTHER_CHECK_WEIGHT, device=rng.device)
        self._weights[last_check] = _LAST_CHECK_WEIGHT
        self._far_below = float(lessons["plain"].statistics[:, last_check].quantile(_FAR_BELOW_QUANTILE))
        self._boundary_frames: Tensor | None = None

        deviations, means = torch.std_mean(torch.cat([each.statistics for each in lessons.values()]), 0)
        means[2] -= MARGIN_WEIGHT * means[1]
        network.estimator.centres.copy_(means)
        network.estimator.scales.copy_(deviations + 1e-6)
        self._logit_variance = float(lessons["plain"].logits.var(1).mean()) + 1e-6

    def fit(self, run: Run, rate: float) -> Scout:
        steps_done = itertools.count(1)
        replay = None if run.fine_tunes else Replay(self._rng)  # a pretrained network may do anything in a step

        def on_step() -> None:
            run.on_step()
            if next(steps_done) == run.steps // 2 and self._network.guards:
                self._boundary_frames = self._past_the_decoder(run)
                if replay:
                    replay.forget()

        return dataclasses.replace(run, on_step=on_step).optimise(self._network, self._loss, rate, replay)

    def _loss(self) -> Tensor:
        device, parts = self._rng.device, []
        for kind, count in self._counts.items():
            rows = torch.randint(len(self._lessons[kind].frames), (count,), generator=self._rng, device=device)
            parts.append([column[rows] for column in self._lessons[kind]])
        frames, logits, statistics = (torch.cat(column) for column in zip(*parts, strict=True))
        if self._boundary_frames is not None:
            frames = torch.cat([frames, draw(self._boundary_frames, _BOUNDARY_FRAMES, self._rng)])
        pixels = as_pixels(frames)
        features = self._network.trunk(pixels)
        loss = self._estimating_loss(features[: len(logits)], logits, statistics)
        return loss + self._guarding_loss(pixels, features) if self._network.guards else loss

    def _estimating_loss(self, features: Tensor, true_logits: Tensor, truth: Tensor) -> Tensor:
        logits, scores, spreads = self._network.estimator(features)
        labels = logits.argmax(1, keepdim=True)
        margin = _margin(logits, labels)
        estimate = torch.stack([scores[:, 0], margin, scores[:, 1] + MARGIN_WEIGHT * margin], 1)
        # The ensemble's margin for the scout's label, which is negative where they disagree.
        errors = estimate - torch.stack([truth[:, 0], _margin(true_logits, labels), truth[:, 2]], 1)

        soft, true_soft = ((each / _TEMPERATURE).log_softmax(1) for each in (logits, true_logits))
        of_odds = _TEMPERATURE**2 * functional.kl_div(soft, true_soft, reduction="batchmean", log_target=True)
        of_logits = (logits - true_logits).var(1).mean() / self._logit_variance
        is_far = torch.maximum(estimate, truth)[:, self._last_check, None] < self._far_below
        misses = functional.smooth_l1_loss(
            errors / self._network.estimator.scales, torch.zeros_like(errors), reduction="none", beta=0.3
        )
        of_scores = (misses * torch.where(is_far, _FAR_BELOW_WEIGHT, 1) * self._weights).sum(1).mean()
        surprise = spreads.log() + (errors.detach() / spreads).square() / 2  # a Gaussian's negative log-likelihood
        of_spreads = (surprise * self._weights).sum(1).mean() / self._weights.sum()
        return of_odds + _LOGIT_WEIGHT * of_logits + of_scores + _SPREAD_WEIGHT * of_spreads

    def _guarding_loss(self, pixels: Tensor, features: Tensor) -> Tensor:
        assert self._network.guards
        sizes = [*self._counts.values(), len(pixels) - sum(self._counts.values())]
        places = torch.arange(len(pixels), device=pixels.device)
        rows = dict(zip([*self._counts, "boundary"], places.split(sizes), strict=True))
        known, generated = rows["plain"][: _REBUILT_FRAMES[0]], rows["generated"][: _REBUILT_FRAMES[1]]
        rebuilt = torch.cat([known, generated])
        scores = losses.ssim(*self._network.rebuild(pixels[rebuilt], features.index_select(0, rebuilt)))
        logits = self._network.guards.gate(features)
        real = torch.cat([rows["plain"], rows["relit"], rows["strained"]])
        fakes = torch.cat([rows["generated"], rows["broken"], rows["boundary"]])
        of_gate = watchdog.gate_loss(logits.index_select(0, real), logits.index_select(0, fakes))
        return watchdog.rebuilding_loss(scores[: len(known)], scores[len(known) :]) + _GATE_WEIGHT * of_gate

    def _past_the_decoder(self, run: Run) -> Tensor:
        """The watchdog paper's generator, trained against the decoder as it is now. The gate learns its images."""
        rebuild = copy.deepcopy(self._network).eval().requires_grad_(False).rebuild
        sources = self._lessons["generated"].frames[:_MOST_BOUNDARY_SOURCES]
        aim = watchdog.boundary_aim(rebuild, self._lessons["plain"].frames, losses.ssim, run.device)
        own_run = Run(run.seed + 1, max(1, round(_GENERATOR_STEP_SHARE * run.steps)), run.device)
        create = partial(Generator, sources.shape[3])
        generator = watchdog.fit_generator(own_run, create, rebuild, sources, losses.ssim, aim)
        return watchdog.boundary_images(generator, rebuild, sources, losses.ssim, aim)


def _margin(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.gather(1, labels)[:, 0] - logits.scatter(1, labels, -torch.inf).logsumexp(1)
