"""From a user's ONNX network to a bundle's graph, which takes any number of frames and has one tier's outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import TensorProto

from vedette.errors import EngineError, InputError
from vedette.export import graphs
from vedette.export.models import endings
from vedette.export.models.feed import Feed
from vedette.export.models.free_batch import free_batch
from vedette.export.models.tidy import sizes_of, tidy
from vedette.runtime.backends.onnxruntime import open_session

Role = Callable[["Adapter"], onnx.ModelProto]


def adapt(model: onnx.ModelProto, feed: Feed, role: Role, output: str | None) -> tuple[onnx.ModelProto, list[str]]:
    """The graph, and what was decided about the model's outputs, in words.

    Even a model that declares any batch is traced at one, which folds its arithmetic on shapes: at 2, or at 1 if only
    its declaration was edited. If its batch cannot be followed, it is taken as it is.
    """
    failures = []
    for traced in [feed.batch] if feed.batch else [2, 1, 0]:
        try:
            adapter = Adapter(tidy(model, feed.shape(feed.axes, traced or "batch")), feed, traced, output)
            return role(adapter), adapter.notes
        except EngineError as error:
            failures.append(error)
    hint = "export it in eval mode, with a dynamic batch" if feed.batch else "check --size, --color and --layout"
    raise InputError(f"it does not run on any number of {feed.frame_shape} frames; {hint}: {failures[0]}")


class Adapter:
    """Puts the feed before a tidied network, and one tier's outputs after it."""

    def __init__(self, model: onnx.ModelProto, feed: Feed, traced: int, output: str | None) -> None:
        self.notes: list[str] = []
        self._feed, self._traced, self._wanted = feed, traced, output
        self._build = build = graphs.Builder.taking(graphs.INPUT_NAME, ir.DataType.UINT8, feed.frame_shape)
        self._pixels = build("Cast", build.graph.inputs[0], to=TensorProto.FLOAT)
        values = build.include(graphs.editable(model), feed.to_model(build, self._pixels), "own/")
        self._outputs = {each.name: value for each, value in zip(model.graph.output, values, strict=True)}
        self._frames = np.random.default_rng(0).integers(0, 256, (max(3, traced + 1), *feed.frame_shape), np.uint8)

    def member(self) -> onnx.ModelProto:
        """With no training frames to measure a distance to, closeness is the energy score, log Σ exp logits."""
        build, (ending, count) = self._build, self._ending()
        if count == 1:  # the softmax of these two is the sigmoid of the one
            self.notes.append("its one logit is read as two classes: the second where the sigmoid is above 0.5")
            logits = build("Mul", build("Flatten", ending.logits), np.array([-0.5, 0.5], np.float32), name="logits")
        else:
            logits = build("Flatten", ending.logits, name="logits")
        maps = [build("GlobalAveragePool", each) if ending.is_pooled else each for each in ending.features]
        features = build("Flatten", maps[0] if len(maps) == 1 else build("Concat", *maps, axis=1))
        magnitude = build("ReduceL2", features, [1], keepdims=0, name="magnitude")
        top = build("ReduceMax", logits, [1])
        total = build("ReduceSum", build("Exp", build("Sub", logits, top)), [1])
        closeness = build("Squeeze", build("Add", build("Log", total), top), [1], name="closeness")
        return self._finish(logits, magnitude, closeness)

    def gate(self) -> onnx.ModelProto:
        """The network gives one logit for known, or two: unknown, then known."""
        build, (ending, count) = self._build, self._ending()
        if count > 2:
            raise InputError(f"it has {count} outputs; expected a gate to have 1 or 2")
        known = build("Sigmoid" if count == 1 else "Softmax", build("Flatten", ending.logits))
        return self._finish(build("Gather", known, count - 1, axis=1, name="probability"))

    def autoencoder(self) -> onnx.ModelProto:
        """The network returns an image in the layout and the scale of its input."""
        build, feed = self._build, self._feed
        shapes = dict(
            zip(self._outputs, (each.shape for each in self._traced_run(*self._outputs.values())), strict=True)
        )
        expected = tuple(feed.shape(feed.axes, self._traced or 1))
        if len(names := [name for name, shape in shapes.items() if shape == expected]) != 1:
            raise InputError(f"it returns {shapes}; expected an autoencoder to return one image of {expected}")
        self._note_choice(names[0])

        def as_frames(pixels: ir.Value, name: str) -> ir.Value:
            clipped = build("Clip", pixels, np.float32(0), np.float32(255))
            return build("Cast", build("Add", clipped, np.float32(0.5)), to=TensorProto.UINT8, name=name)

        rebuilt = feed.to_pixels(build, self._outputs[names[0]])
        return self._finish(as_frames(self._pixels, "target"), as_frames(rebuilt, "reconstruction"))

    def _ending(self) -> tuple[endings.Ending, int]:
        """And the number of logits."""
        name, ending = endings.choose(self._outputs, self._wanted)
        self._note_choice(name)
        batch, *sizes = self._traced_run(ending.logits)[0].shape
        if batch != (self._traced or 1) or not sizes or max(sizes) != np.prod(sizes):
            raise InputError(f"its logits have the shape {[batch, *sizes]}; expected a row for each image")
        return ending, max(sizes)

    def _note_choice(self, name: str) -> None:
        if len(self._outputs) > 1:
            self.notes.append(f"of its outputs {list(self._outputs)}, {name!r} is used")

    def _traced_run(self, *outputs: ir.Value) -> list[NDArray[Any]]:
        return _runs(self._build.finish(*outputs), self._frames[: self._traced or 1])[0]

    def _finish(self, *outputs: ir.Value) -> onnx.ModelProto:
        """Frees the batch, and sees that a frame's result is the model's own, whatever the batch."""
        model = self._build.finish(*outputs)
        if foreign := sorted({f"{node.domain}.{node.op_type}" for node in model.graph.node if node.domain}):
            raise InputError(f"it uses {', '.join(foreign)}; expected standard ONNX, from before any tool optimised it")
        expected = self._traced_run(*outputs)
        model = free_batch(model, self._traced) if self._traced else model
        together, first, last = _runs(model, self._frames, self._frames[:1], self._frames[-1:])
        for output, own, whole, *alone in zip(model.graph.output, expected, together, first, last, strict=True):
            if not np.isfinite(own).all():
                raise InputError("its outputs are not finite; check its weights, and --range")
            parts = (whole[: len(own)], own), (whole[:1], alone[0]), (whole[-1:], alone[1])
            allowed = 1 if whole.dtype == np.uint8 else 1e-3 * max(1, np.abs(own).max())
            if len(whole) != len(self._frames) or not all(
                ours.shape == theirs.shape and np.allclose(ours, theirs, 0, allowed) for ours, theirs in parts
            ):
                raise EngineError("its result for a frame depends on the batch")
            element_type = onnx.helper.np_dtype_to_tensor_dtype(whole.dtype)
            output.CopyFrom(graphs.batch_value(output.name, element_type, *whole.shape[1:]))
        return model


def class_count(member: onnx.ModelProto) -> int:
    return sizes_of(member.graph.output[0])[1]


def _runs(model: onnx.ModelProto, *batches: NDArray[np.uint8]) -> list[list[NDArray[Any]]]:
    session = open_session(model.SerializeToString())
    try:
        return [session.run(None, {graphs.INPUT_NAME: batch}) for batch in batches]
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise EngineError(str(error)) from error
