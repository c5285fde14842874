"""The graphs that engines are built from: fused, and at one precision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import cast

import numpy as np
import onnx

from vedette.bundle import Bundle, Ranges, StoredFile, TierSpec
from vedette.export import graphs
from vedette.export.passes import borrow, int8, lint, rewrites
from vedette.export.passes.channels_last import keep_channels_last
from vedette.export.passes.fuse import fuse
from vedette.export.passes.group import group
from vedette.export.passes.half import to_half
from vedette.runtime.backends.base import Int8Style, Precision
from vedette.runtime.cascade.ensemble import stage_name


def network(bundle: Bundle, stored: StoredFile) -> onnx.ModelProto:
    """A stored graph, made to take the bundle's frames if it has a size of its own."""
    model = graphs.parse(bundle.read(stored))
    if borrow.borrowed_names(model) and (trunk := bundle.manifest.trunk):
        borrow.make_whole(model, graphs.parse(bundle.read(trunk)))
    rewrites.join_hard_swishes(model)
    return rewrites.fed_from(model, bundle.manifest.frame.shape)


@dataclass(frozen=True)
class Derivation:
    """Only INT8 needs `style` and `ranges`."""

    bundle: Bundle
    precision: Precision
    style: Int8Style | None
    ranges: dict[str, Ranges]
    members_per_group: int = 1

    def engine_graphs(self, boundaries: Sequence[int]) -> dict[str, bytes]:
        """Each engine's name and graph, in the order that they run. Boundaries 0, 2, 5 make stages of 2 and 3."""
        named = {tier.kind: self.tier(tier) for tier in self.bundle.manifest.tiers[:-1]}
        return named | {stage_name(start, stop): self.stage(start, stop) for start, stop in pairwise(boundaries)}

    def tier(self, spec: TierSpec) -> bytes:
        model = graphs.chained([self._quantised(self._read(each), [each]) for each in spec.graphs])
        return self._finish(rewrites.with_rmse(model) if "rmse" in spec.checks else model)

    def alone(self, stored: StoredFile) -> bytes:
        return self._finish(self._quantised(self._read(stored), [stored]))

    def stage(self, start: int, stop: int) -> bytes:
        stored, models = self.bundle.manifest.members[start:stop], self._members[start:stop]
        if not self._can_group:
            branches = [self._quantised(one, [file]) for one, file in zip(models, stored, strict=True)]
            # Such layers have equal constants. Once those are merged, OpenVINO runs half of the layers in FP32.
            return self._finish(fuse(branches, share_work=not self._is_by_channel))
        parts = np.array_split(np.arange(len(models)), math.ceil(len(models) / self.members_per_group))
        groups = [group([models[index] for index in part]) if len(part) > 1 else models[part[0]] for part in parts]
        everyone = self.bundle.manifest.members  # a group shares its ranges; this way no result depends on the stages
        return self._finish(fuse([self._quantised(cast(onnx.ModelProto, each), everyone) for each in groups]))

    @cached_property
    def _is_by_channel(self) -> bool:
        members = self.bundle.manifest.members
        return self.precision == "int8" and any(int8.has_channels(self.ranges[each.name]) for each in members)

    @cached_property
    def _can_group(self) -> bool:
        return self.members_per_group > 1 and not self._is_by_channel and group(self._members) is not None

    @cached_property
    def _members(self) -> list[onnx.ModelProto]:
        return [self._read(member) for member in self.bundle.manifest.members]

    def _read(self, stored: StoredFile) -> onnx.ModelProto:
        return keep_channels_last(rewrites.crop_padded_taps(network(self.bundle, stored)))

    def _quantised(self, model: onnx.ModelProto, ranges_of: Sequence[StoredFile]) -> onnx.ModelProto:
        if self.precision != "int8" or not self.style:
            return model
        return int8.quantise(model, int8.widest([self.ranges[each.name] for each in ranges_of]), self.style)

    def _finish(self, model: onnx.ModelProto) -> bytes:
        model = to_half(model) if self.precision == "fp16" else model
        if self.precision == "int8" and self.style and not self.style.unsigned:  # signed Q/DQ is TensorRT's
            lint.check(model)
        return model.SerializeToString()


def engine_graphs(
    bundle: Bundle, precision: Precision, style: Int8Style | None, ranges: dict[str, Ranges]
) -> dict[str, bytes]:
    """With all members in one stage, for when there is no device to size the stages on."""
    return Derivation(bundle, precision, style, ranges).engine_graphs([0, len(bundle.manifest.members)])
