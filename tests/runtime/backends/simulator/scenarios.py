"""Tests that need the simulated GPU, because they make it fail or count its calls. test_simulated.py runs them."""

import os
import sys
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from bench.gpu import cascade as cascade_benchmark
from bench.gpu import ssim as ssim_benchmark
from tests.runtime.backends import small_site
from tests.runtime.backends.demo import BUNDLE, mixed_frames
from tests.runtime.backends.simulator import driver, tensorrt
from vedette.bundle import Bundle
from vedette.cli.main import app
from vedette.engines import build, doctor, doctor_trials
from vedette.errors import BackendUnavailableError, EngineError
from vedette.runtime.backends import driver as nvidia_driver
from vedette.runtime.backends import first_usable
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.backends.cuda import context
from vedette.runtime.backends.cuda.device import CudaDevice
from vedette.runtime.backends.cuda.torch import TorchCudaBackend
from vedette.runtime.cascade.outcome import Outcome
from vedette.storage import cache_folder


@pytest.fixture(autouse=True)
def cold_start(monkeypatch, tmp_path):
    monkeypatch.setenv("VEDETTE_CACHE", str(tmp_path))


def load_unchecked(precision="fp32", max_batch=4):
    bundle = Bundle.open(BUNDLE)
    return build.first_that_passes(bundle, EngineOptions("tensorrt", precision, max_batch), bundle.ranges())


def calls_during(work, *functions):
    before = [driver.count(function) for function in functions]
    work()
    return [driver.count(function) - count for function, count in zip(functions, before, strict=True)]


@pytest.mark.parametrize("integrated", [0, 1])
def test_a_batch_costs_one_launch_and_one_wait_an_engine(integrated):
    with driver.setting("integrated", integrated), load_unchecked() as cascade:
        cascade.score(mixed_frames(1))
        functions = "cuGraphLaunch", "cuStreamSynchronize", "cuMemcpyHtoDAsync_v2", "cuMemAlloc_v2", "cuMemHostAlloc"
        calls = calls_during(lambda: cascade.score(mixed_frames(8)), *functions)
        assert calls == [2 * len(cascade.engines), 2 * len(cascade.engines), 0 if integrated else 2, 0, 0]


def test_a_batch_runs_in_the_smallest_bucket_that_holds_it(faults):
    with load_unchecked(max_batch=70) as cascade:
        for count, bucket in {1: 1, 2: 8, 8: 8, 9: 64, 64: 64, 65: 70}.items():
            faults.batches.clear()
            cascade.score(mixed_frames(70)[:count])
            assert set(faults.batches) == {bucket}


def test_survivors_are_not_copied_again_and_scores_come_back_inside_the_graph():
    frames, functions = mixed_frames(4), ("cuMemcpyDtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuLaunchKernel")
    with load_unchecked() as cascade:
        half_pass = {"ssim": np.median(cascade.score(frames)[0].scores["ssim"])}
        copies, copies_back, kernels = calls_during(lambda: cascade.judge(frames, half_pass), *functions)
    assert (copies, copies_back) == (1, 1)  # the upload into the first engine's input, and the SSIM scores
    assert kernels >= 3  # SSIM, and a gather each for the gate and the members


@pytest.mark.parametrize("integrated", [0, 1])
def test_the_host_concludes_one_batch_and_uploads_another_while_the_gpu_has_work(integrated, faults, monkeypatch):
    frames, unfinished = mixed_frames(12), {"upload": [], "decisions": []}

    def watch(owner, name):
        method = getattr(owner, name)

        def watched(*arguments):
            result = method(*arguments)
            unfinished[name].append(driver.count("cuGraphLaunch") - launched - len(faults.batches))
            return result

        monkeypatch.setattr(owner, name, watched)

    with driver.setting("integrated", integrated), load_unchecked() as cascade:
        one_by_one = [decision for start in (0, 4, 8) for decision in cascade.decide(frames[start : start + 4])]
        launched = driver.count("cuGraphLaunch") - len(faults.batches)
        watch(CudaDevice, "upload")
        watch(Outcome, "decisions")
        assert cascade.decide(frames) == one_by_one
    assert unfinished == {"upload": [0, 1, 1], "decisions": [1, 1, 0]}


def test_a_stage_s_members_may_run_on_a_stream_each(faults):
    load_unchecked().close()
    later_members = len(Bundle.open(BUNDLE).manifest.members) - 1
    assert faults.aux_streams == [-1, -1, 0, later_members - 1]  # the guards are left to TensorRT


def test_the_host_spins_only_on_request(monkeypatch):
    for setting, flags in (("", 0), ("1", 1)):
        monkeypatch.setenv("VEDETTE_GPU_SPIN", setting)
        with driver.setting("context flags", 0), driver.setting("retains", driver.count("retains")):
            context._start_for_process.__wrapped__()
            assert driver.count("context flags") == flags


def test_no_survivors_means_no_launch():
    with load_unchecked() as cascade:
        assert calls_during(lambda: cascade.judge(mixed_frames(3), {"ssim": 2}), "cuGraphLaunch") == [1]


def test_int8_that_does_not_build_gives_way_to_fp16_until_it_is_asked_for(faults, caplog):
    faults.refuses_int8 = True
    with build.load(BUNDLE, max_batch=4) as cascade:
        assert str(cascade.options) == "tensorrt fp16"
    assert "tensorrt int8 was refused: TensorRT could not build the engine: Could not find any" in caplog.text
    assert "using tensorrt fp16 instead" in caplog.text

    faults.refuses_int8, builds = False, faults.builds
    with build.load(BUNDLE, max_batch=4) as cascade:
        assert (str(cascade.options), faults.builds) == ("tensorrt fp16", builds)
    assert "--precision int8` tries again" in caplog.text
    build.load(BUNDLE, precision="int8", max_batch=4).close()
    with build.load(BUNDLE, max_batch=4) as cascade:
        assert str(cascade.options) == "tensorrt int8"


@pytest.mark.parametrize(
    ("bucket", "slot", "buckets"), [(1, slice(None), (8, 20)), (8, 7, (1, 20)), (20, 19, (1, 8))], ids=str
)
def test_a_bucket_with_a_wrong_row_is_retired_and_the_precision_stays(faults, caplog, bucket, slot, buckets):
    faults.wrong_slots = {bucket: slot}
    with build.load(BUNDLE, "tensorrt", max_batch=20) as cascade:
        assert (cascade.options.precision, cascade.backend.buckets) == ("int8", buckets)
        assert cascade.options.max_batch == buckets[-1]
        faults.batches.clear()
        for count in (1, 8, 20):
            cascade.classify(mixed_frames(20)[:count])
    assert set(faults.batches) == set(buckets)
    assert f"in batches of {bucket}," in caplog.text


def test_a_wrong_slot_in_every_bucket_is_refused(faults):
    faults.wrong_slots = {1: 0, 4: 3}
    with pytest.raises(EngineError, match="tensorrt fp32 was refused"):
        build.load(BUNDLE, "tensorrt", "fp32", 4)


@pytest.mark.parametrize(
    "method",
    [
        *("create_network", "parse", "create_builder_config", "create_optimization_profile", "create_timing_cache"),
        *("set_timing_cache", "build_serialized_network", "serialize", "deserialize_cuda_engine"),
        *("create_execution_context", "set_optimization_profile_async", "set_input_shape", "set_tensor_address"),
        "execute_async_v3",
    ],
)
def test_every_refusal_by_tensorrt_is_reported(faults, method):
    faults.refused.add(method)
    with pytest.raises(EngineError, match=r"TensorRT could not .*made to fail"):
        load_unchecked()


def test_a_network_that_cannot_be_captured_runs_without_a_graph_and_reports_a_failed_enqueue(faults, caplog):
    frames = mixed_frames(3)
    with load_unchecked() as captured:
        expected = captured.score(frames)[0].table
    faults.waits_in_enqueue = True
    with load_unchecked() as cascade:
        assert "without a CUDA graph" in caplog.text
        faults.refused.add("execute_async_v3")
        with pytest.raises(EngineError, match="could not run a batch of 4"):
            cascade.score(frames[::-1])
        faults.refused.clear()
        np.testing.assert_array_equal(cascade.score(frames)[0].table, expected)


@pytest.mark.parametrize("function", ["cuGraphLaunch", "cuLaunchKernel", "cuStreamSynchronize"])
def test_a_gpu_fault_is_an_engine_error_and_closing_still_works(function):
    cascade = load_unchecked()
    with driver.setting(f"fail {function}", driver.ILLEGAL_ADDRESS):
        with pytest.raises(EngineError, match=function):
            cascade.score(mixed_frames(2))
        cascade.close()


@pytest.mark.parametrize("function", ["cuMemAlloc_v2", "cuMemHostAlloc"])
def test_running_out_of_memory_names_the_remedy(function):
    with driver.setting(f"fail {function}", driver.OUT_OF_MEMORY), pytest.raises(EngineError, match="batch limit"):
        load_unchecked()


def test_a_dropped_cascade_releases_the_gpu():
    before = driver.live_objects()
    load_unchecked().score(mixed_frames(1))
    assert driver.live_objects() == before


def test_engines_are_rebuilt_for_another_gpu_or_version_and_not_otherwise(faults, monkeypatch):
    def builds():
        before = faults.builds
        load_unchecked().close()
        return faults.builds - before

    engines = builds()
    assert (builds(), faults.warm_timing_caches) == (0, engines - 1)
    with driver.setting("model", 2):
        assert builds() == engines
    monkeypatch.setattr(tensorrt, "__version__", "11.4.0.106")
    assert builds() == engines


def test_a_damaged_engine_and_timing_cache_are_replaced(faults):
    load_unchecked().close()
    engines = faults.builds
    archive, (timings,) = min(cache_folder("engines").glob("*.engine")), cache_folder("tensorrt").iterdir()
    content = bytearray(archive.read_bytes())
    content[len(content) // 2] ^= 1
    archive.write_bytes(content)
    timings.write_bytes(b"junk")
    load_unchecked().close()
    assert faults.builds == engines + 1
    assert timings.read_bytes() != b"junk"


@pytest.mark.parametrize("version", ["8.6.2", "10.0.1"])
def test_an_old_tensorrt_is_refused(monkeypatch, version):
    monkeypatch.setattr(tensorrt, "__version__", version)
    with pytest.raises(EngineError, match=f"TensorRT {version} is too old.*JetPack 6.1"):
        load_unchecked()


def test_without_tensorrt_the_gpu_runs_pytorch_and_says_so(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    bundle = Bundle.open(BUNDLE)
    with build.first_that_passes(bundle, EngineOptions(max_batch=1)) as cascade:
        assert (str(cascade.options), cascade.backend.buckets) == ("torch fp16", (1,))
    assert "TensorRT cannot be imported" in caplog.text


def test_what_training_and_export_run_once_goes_to_a_backend_that_opens(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert first_usable() is TorchCudaBackend
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert first_usable().__name__ in ("OpenVinoBackend", "OnnxRuntimeBackend")
    with pytest.raises(BackendUnavailableError, match="TensorRT cannot be imported"):
        first_usable("tensorrt")


def test_pytorch_does_not_replay_while_another_thread_captures(monkeypatch):
    bundle, events, replayers = Bundle.open(BUNDLE), [], []

    @contextmanager
    def capture(*_, **__):
        replayers.append(threading.Thread(target=backend._replay, args=(0,)))
        replayers[0].start()
        replayers[0].join(0.3)
        yield
        events.append("captured")

    with closing(TorchCudaBackend(bundle.manifest.frame.shape, 1)) as backend:
        backend.load(bundle.read(bundle.manifest.gate))
        monkeypatch.setattr(torch.cuda, "graph", capture)
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda recording: events.append("replayed"))
        backend.load(bundle.read(bundle.manifest.gate))
        replayers[0].join()
    assert events == ["captured", "replayed"]


def test_a_broken_driver_is_not_a_silent_fall_back_to_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(nvidia_driver, "hardware_present", lambda: True)
    with driver.setting("fail cuInit", driver.NO_DEVICE):
        build.load(BUNDLE, precision="fp32").close()
        assert doctor.gpu_findings(on_jetson=False)[-1][:2] == ("Driver", "failed")
    assert "ON THE CPU" in caplog.text
    assert "the NVIDIA driver answered error 100" in caplog.text


def test_the_doctor_notices_a_wrong_kernel(monkeypatch):
    ssim = CudaDevice.ssim
    monkeypatch.setattr(CudaDevice, "ssim", lambda device, first, second: ssim(device, first, first))
    with pytest.raises(EngineError, match="from the CPU's"):
        doctor_trials.kernels()


def test_the_doctor_notices_a_tensorrt_that_imports_and_does_not_work(faults):
    assert "TensorRT" in doctor_trials.engine("tensorrt") and "PyTorch" in doctor_trials.engine("torch")
    faults.wrong_slots = {2: 1}
    with pytest.raises(EngineError, match="gets a convolution wrong"):
        doctor_trials.engine("tensorrt")
    faults.refused.add("build_serialized_network")
    with pytest.raises(EngineError, match="could not build"):
        doctor_trials.engine("tensorrt")


def test_tensorrt_calibrates_explains_and_evaluates_with_no_cpu_backend(tmp_path, monkeypatch):
    small_site.make(tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in (
        "onnxruntime",
        "openvino",
        *(f"vedette.runtime.backends.{each}" for each in ("onnxruntime", "openvino")),
    ):
        monkeypatch.setitem(sys.modules, name, None)
    for command in small_site.COMMANDS:
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert Bundle.open(tmp_path / "bundle").calibration.backend == "tensorrt"


def test_a_forked_child_leaves_the_parent_s_gpu_alone():
    with load_unchecked() as cascade:
        if not (pid := os.fork()):
            try:
                os._exit(sum(calls_during(cascade.backend.close, "cuMemFree_v2", "cuStreamSynchronize")) > 0)
            finally:
                os._exit(2)
        assert os.waitpid(pid, 0)[1] == 0


def test_the_ssim_benchmark_runs():
    results = ssim_benchmark.compare((2, 32, 32, 3), "cpu", ["vedette", "separable"], turn_seconds=0)
    assert [result["difference_from_cpu"] < 1e-4 for result in results] == [True, True]


def test_the_cascade_benchmark_runs(tmp_path):
    bundle = cascade_benchmark.with_members(Bundle.open(BUNDLE), 4, tmp_path)
    results = list(cascade_benchmark.compare(bundle, [2], "cpu", turn_seconds=0))
    assert [result.get("error") for result in results] == [None] * len(results)
    assert {result["name"] for result in results} >= {"vmap fp16", "tensorrt int8", "torch fp16"}
