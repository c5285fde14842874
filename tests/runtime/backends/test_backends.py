"""Each GPU backend's whole run path, against ONNX Runtime's FP32 on the CPU."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from tests.runtime.backends import modern_network
from tests.runtime.backends.demo import BUNDLE, mixed_frames
from tests.runtime.backends.hardware import skip_without_gpu
from tests.runtime.cascade.scouted_bundle import scouted
from tests.runtime.cascade.split_bundle import whole_and_split
from vedette.bundle import Bundle, ScoutRule
from vedette.engines import build, doctor
from vedette.errors import BackendUnavailableError
from vedette.runtime import backends
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.backends.cpu import CpuDevice

skip_without_gpu()

MAX_BATCH = 20  # buckets of 1, 8 and 20


def skip_without(backend):
    entry, _ = backends.candidates(backend, None)[0]
    try:
        entry.open((32, 32, 3), 1).close()
    except BackendUnavailableError as error:
        pytest.skip(str(error))


def load(backend, precision, max_batch=MAX_BATCH):
    skip_without(backend)
    cascade = build.load(BUNDLE, backend, precision, max_batch)
    assert not isinstance(cascade.backend.device, CpuDevice), "it fell back to the CPU"
    return cascade


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual.failed_check, expected.failed_check)
    np.testing.assert_array_equal(actual.members, expected.members)
    np.testing.assert_array_equal(actual.answers, expected.answers)
    # A reconstruction's pixel may round the other way.
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-3, atol=1e-3)


@pytest.fixture(scope="module")
def cpu():
    return build.load(BUNDLE, "onnxruntime", "fp32")


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_fp32_gives_the_cpus_decisions(backend, cpu):
    frames, thresholds = mixed_frames(3 * MAX_BATCH + 2), cpu.bundle.calibration.thresholds
    with load(backend, "fp32") as gpu:
        for count in (0, 1, 2, 8, 9, MAX_BATCH, len(frames), 1):  # each edge of each bucket
            assert_same(gpu.judge(frames[:count], thresholds), cpu.judge(frames[:count], thresholds))
        assert [each.label for each in gpu.decide(frames)] == [each.label for each in cpu.decide(frames)]
        medians = {check: np.median(scores) for check, scores in cpu.score(frames)[0].scores.items()}
        assert_same(gpu.judge(frames, medians), cpu.judge(frames, medians))
        for check in cpu.bundle.manifest.checks:  # no survivors
            assert_same(gpu.judge(frames[:5], {check: math.inf}), cpu.judge(frames[:5], {check: math.inf}))


@pytest.mark.parametrize(("backend", "precision"), [("tensorrt", "int8"), ("tensorrt", "fp16"), ("torch", "fp16")])
def test_lower_precisions_pass_their_check_and_agree(backend, precision, cpu):
    frames, thresholds = mixed_frames(100), cpu.bundle.calibration.thresholds
    with load(backend, precision, max_batch=4) as gpu:
        assert (gpu.judge(frames, thresholds).answers != cpu.judge(frames, thresholds).answers).sum() <= 2


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_a_reload_opens_the_next_backend_before_closing_the_last(backend, cpu):
    frames = mixed_frames(3)
    old = load(backend, "fp32", max_batch=16)
    with load(backend, "fp32", max_batch=16) as new:
        assert_same(old.judge(frames, {}), cpu.judge(frames, {}))
        old.close()
        assert_same(new.judge(frames, {}), cpu.judge(frames, {}))


def test_with_nothing_chosen_it_runs_on_the_gpu():
    with build.load(BUNDLE, max_batch=4) as cascade:
        assert cascade.backend.buckets == (1, 4)


def test_the_doctor_runs_the_kernels_and_an_engine():
    findings = {finding.subject: finding for finding in doctor.gpu_findings(on_jetson=False)}
    assert {findings[each].status for each in ("Driver", "PyCUDA", "CUDA (NVRTC)", "CUDA kernels")} == {"ok"}, findings
    assert any("builds and runs an engine" in findings[each].detail for each in ("TensorRT", "PyTorch")), findings


@pytest.fixture(scope="module")
def modern(tmp_path_factory):
    return modern_network.export(tmp_path_factory.mktemp("modern"))


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_transformer_and_mobile_layers_give_the_cpus_logits(backend, precision, modern):
    skip_without(backend)
    frames = mixed_frames(5)
    expected = build.first_that_passes(modern, EngineOptions("onnxruntime", "fp32")).score(frames)[1].logits
    with build.first_that_passes(modern, EngineOptions(backend, precision, 4)) as gpu:
        np.testing.assert_allclose(gpu.score(frames)[1].logits, expected, atol={"fp16": 2e-3, "fp32": 1e-5}[precision])


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_tiers_read_features_and_frames_of_their_own_size_on_the_device(backend, cpu, tmp_path):
    _, split = whole_and_split(tmp_path / "bundle")
    larger = replace(split.manifest.frame, height=40, width=48)
    rule = replace(cpu.bundle.calibration.exit_rule, spreads=[(5, 1, 0.1)], unsettled=[0.5])
    calibration = replace(cpu.bundle.calibration, exit_rule=rule)
    bundle = Bundle(split.folder, replace(split.manifest, frame=larger, calibration=calibration))
    frames, thresholds = larger.fit_all(mixed_frames(30)), calibration.thresholds
    expected = build.first_that_passes(bundle, EngineOptions("onnxruntime", "fp32")).judge(frames, thresholds)
    assert set(expected.members) == {0, 1, 2}  # so that features are gathered too
    skip_without(backend)
    with build.first_that_passes(bundle, EngineOptions(backend, "fp32", 16)) as gpu:
        assert_same(gpu.judge(frames, thresholds), expected)


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_a_scout_guards_and_settles_on_the_device(backend, cpu, tmp_path):
    found, bundle = cpu.bundle.calibration, scouted(tmp_path / "bundle")
    calibration = replace(
        found,
        exit_rule=replace(found.exit_rule, scout_weights=[(0.5, 0, 0.5)] * 2),
        scout_rule=ScoutRule(0.002, 4, 4, (1, 1, 1), (0, 0, 0), (1, 1, 1), 0.5, found.deciles),
    )
    bundle, frames = Bundle(bundle.folder, replace(bundle.manifest, calibration=calibration)), mixed_frames(30)
    expected = build.first_that_passes(bundle, EngineOptions("onnxruntime", "fp32")).judge(frames, found.thresholds)
    assert set(expected.members[expected.answers >= 0]) > {0}
    skip_without(backend)
    with build.first_that_passes(bundle, EngineOptions(backend, "fp32", 16)) as gpu:
        assert_same(gpu.judge(frames, found.thresholds), expected)
