"""Finds a classifier's logits and penultimate features, behind whatever it ends in and beside its other outputs."""

from dataclasses import dataclass

import onnx_ir as ir

from vedette.errors import InputError

_LINEAR = {"Gemm", "MatMul", "Conv"}
_SHAPING = {"Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Clip"}  # a quantiser leaves the Clip
_SQUASHING = {"Softmax", "LogSoftmax", "Sigmoid", "ArgMax", "TopK", "Exp", "Log"}
_POOLING = {"GlobalAveragePool", "AveragePool", "ReduceMean", "GlobalMaxPool"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
_AFTER_LAYER = {*_SHAPING, *_POOLING, *_ARITHMETIC, "BatchNormalization", "Relu", "Tanh", "Transpose"}


@dataclass(frozen=True)
class Ending:
    logits: ir.Value
    features: tuple[ir.Value, ...]  # of several heads, where their logits are averaged
    is_pooled: bool  # the last layer ran at each position of a map, as SqueezeNet's does


def choose(outputs: dict[str, ir.Value], wanted: str | None) -> tuple[str, Ending]:
    """Logits, probabilities and a label of one head are one choice. Features that lead to a head are none."""
    if wanted is not None and len(outputs) > 1:
        if wanted not in outputs:
            raise InputError(f"it has no output {wanted!r}; its outputs are {list(outputs)}")
        outputs = {wanted: outputs[wanted]}
    heads: dict[ir.Value, tuple[str, Ending]] = {}
    refusals = []
    for name, output in outputs.items():
        try:
            ending = _ending(output)
        except InputError as error:
            refusals.append(error)
        else:
            heads.setdefault(ending.logits, (name, ending))
    hidden = _ancestors([feature for _, ending in heads.values() for feature in ending.features])
    last = [(name, ending) for name, ending in heads.values() if ending.logits not in hidden]
    if not last:
        raise refusals[0]
    if len(last) > 1:
        raise InputError(f"its outputs {[name for name, _ in last]} could each be the classes; name one with --logits")
    return last[0]


def _ending(output: ir.Value) -> Ending:
    logits = output
    while (node := logits.producer()) and (node.op_type in _SHAPING | _SQUASHING or _is_part_of_softmax(node)):
        logits = _varying(node)[0]

    passed: set[str] = set()

    def features(value: ir.Value) -> tuple[ir.Value, ...]:
        node = value.producer()
        kind = node.op_type if node else "its input"
        if node and kind in _LINEAR and len(_varying(node)) == 1:
            passed.add(kind)
            return (_varying(node)[0],)
        is_residual = node and len(_varying(node)) > 1 and not passed <= _ARITHMETIC
        if not node or kind not in _AFTER_LAYER or is_residual:
            raise InputError(
                f"it ends in {kind}; expected a linear layer, whose input is the features."
                " To build on a network with no classifier, use `vedette train --backbone`"
            )
        passed.add(kind)
        return tuple(feature for each in _varying(node) for feature in features(each))

    found = tuple(dict.fromkeys(features(logits)))
    return Ending(logits, found, "Conv" in passed and not passed.isdisjoint(_POOLING))


def _is_part_of_softmax(node: ir.Node) -> bool:
    """Some exporters spell it out, as exp(x − max x) / Σ."""
    second = node.inputs[1].producer() if node.op_type in ("Sub", "Div") and node.inputs[1] else None
    return second is not None and second.op_type in ("ReduceMax", "ReduceSum", "ReduceLogSumExp", "Log")


def _varying(node: ir.Node) -> list[ir.Value]:
    inputs = node.inputs[:1] if node.op_type in _SHAPING else node.inputs
    return [value for value in inputs if value is not None and not value.is_initializer()]


def _ancestors(values: list[ir.Value]) -> set[ir.Value]:
    seen = set(values)
    while values:
        if node := values.pop().producer():
            values += (fresh := [each for each in _varying(node) if each not in seen])
            seen.update(fresh)
    return seen
