import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import vedette
from tests.command import command
from vedette import storage
from vedette.bundle import Bundle
from vedette.engines import cache
from vedette.errors import EngineError, InputError
from vedette.export.passes import int8
from vedette.runtime.backends.onnxruntime import OnnxRuntimeBackend


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VEDETTE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "engines"


@pytest.fixture
def coarse_int8(empty_cache, monkeypatch):
    honest = int8.quantise

    def quantise(model, ranges, style):
        return honest(model, {name: (50 * low, 50 * high) for name, (low, high) in ranges.items()}, style)

    monkeypatch.setattr(int8, "quantise", quantise)


def test_an_engine_that_changes_decisions_is_refused(demo_bundle, coarse_int8):
    with pytest.raises(EngineError, match=r"int8 was refused: .*(reference labels|spreads off)"):
        vedette.load(demo_bundle, "onnxruntime", "int8")


def test_with_no_precision_given_it_gives_way_and_says_so(demo_bundle, coarse_int8, caplog):
    assert vedette.load(demo_bundle, "onnxruntime").options.precision == "fp32"
    assert "onnxruntime int8 was refused" in caplog.text


def test_a_broken_gate_cannot_hide_behind_the_other_tiers(demo_bundle, monkeypatch):
    load = OnnxRuntimeBackend.load

    def load_with_open_gate(self, compiled):
        return (lambda frames: [np.ones(len(frames))]) if b"probability" in compiled else load(self, compiled)

    monkeypatch.setattr(OnnxRuntimeBackend, "load", load_with_open_gate)
    with pytest.raises(EngineError, match="its gate scores"):
        vedette.load(demo_bundle, "onnxruntime", "fp32")


@pytest.mark.parametrize("suffix", ["engines", "engine"])
def test_engines_are_kept_and_a_damaged_one_is_built_again(demo_bundle, empty_cache, caplog, suffix):
    caplog.set_level("INFO", "vedette")
    for _ in range(2):
        vedette.load(demo_bundle, "onnxruntime", "fp32")
    assert caplog.text.count("building") == 1
    path = min(empty_cache.glob(f"*.{suffix}"))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    vedette.load(demo_bundle, "onnxruntime", "fp32")
    assert caplog.text.count("building") == 2


def test_a_bundle_builds_only_the_engines_that_it_does_not_share(demo_bundle, empty_cache, monkeypatch):
    compiled, backend, whole = [], OnnxRuntimeBackend((32, 32, 3), 1), Bundle.open(demo_bundle)
    monkeypatch.setattr(OnnxRuntimeBackend, "compile", lambda _, graph: compiled.append(graph) or graph)
    before = cache.compiled_engines(whole, backend, "fp32", {})
    compiled.clear()
    fewer = Bundle(whole.folder, replace(whole.manifest, members=whole.manifest.members[:-1], calibration=None))
    after = cache.compiled_engines(fewer, backend, "fp32", {})
    assert [after[name] for name in ("autoencoder", "gate")] == [before[name] for name in ("autoencoder", "gate")]
    assert compiled == [engine for name, engine in after.items() if name.startswith("members")] != []


def test_a_cache_that_cannot_be_written_costs_only_time(demo_bundle, empty_cache, known_signs, caplog):
    empty_cache.parent.touch()  # a file where the folder would go, because permissions do not stop root
    assert len(vedette.load(demo_bundle, "onnxruntime", "fp32").classify(known_signs[0][:2])) == 2
    assert "cannot be written" in caplog.text


def test_the_files_used_longest_ago_make_room(demo_bundle, empty_cache, monkeypatch):
    empty_cache.mkdir(parents=True)
    for age, name in enumerate(["recent", "old", "old but read again"], 1):
        storage.write_cached(empty_cache / name, bytes(2**20))
        os.utime(empty_cache / name, (0, 1e9 - age))
    assert storage.read_cached(empty_cache / "old but read again")
    monkeypatch.setattr(OnnxRuntimeBackend, "compile", lambda *_: bytes(1000))
    monkeypatch.setattr(cache, "MOST_BYTES", int(2.5 * 2**20))
    cache.compiled_engines(Bundle.open(demo_bundle), OnnxRuntimeBackend((32, 32, 3), 1), "fp32", {})
    assert {path.name for path in empty_cache.iterdir() if not path.suffix} == {"recent", "old but read again"}


def test_concurrent_builds_build_once(demo_bundle, empty_cache):
    arguments = command("build", demo_bundle, "--backend", "onnxruntime")
    builds = [subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for _ in "ab"]
    output = "".join(build.communicate(timeout=300)[0] for build in builds)
    assert [build.returncode for build in builds] == [0, 0]
    assert (output.count("building"), output.count("reference labels changed")) == (1, 2)


def test_a_precision_that_the_backend_lacks_is_named(demo_bundle):
    with pytest.raises(InputError, match="onnxruntime runs int8 or fp32"):
        vedette.load(demo_bundle, "onnxruntime", "fp16")


def test_serving_loads_neither_torch_nor_telemetry(demo_bundle, cpu_cascade, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = f"""
import os, sys, vedette
vedette.load({str(demo_bundle)!r}, {cpu_cascade.options.backend!r})
vedette.load({str(demo_bundle)!r}, "onnxruntime", "fp32")
print(os.environ["ORT_DISABLE_TELEMETRY"], sys.modules.get("torch"), sys.modules.get("openvino_telemetry"))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 None None\n"


def test_stages_follow_timings_unless_they_are_pinned(demo_bundle, monkeypatch):
    def stages():
        return [name for name in vedette.load(demo_bundle, "onnxruntime", "fp32").engines if "members" in name]

    monkeypatch.setenv("VEDETTE_STAGES", "2,7")
    assert stages() == ["members-0-2", "members-2-3"]
    monkeypatch.setenv("VEDETTE_STAGES", "two")
    with pytest.raises(InputError, match="VEDETTE_STAGES"):
        stages()
    monkeypatch.delenv("VEDETTE_STAGES")
    timed = stages()
    assert timed[0].startswith("members-0-") and timed[-1].endswith("-3")


@pytest.mark.parametrize("source", ["engines/derive.py", "export/passes/int8.py", "runtime/backends/cuda/device.py"])
def test_a_change_to_any_code_that_builds_engines_makes_them_stale(source, tmp_path, monkeypatch):
    package = shutil.copytree(Path(vedette.__file__).parent, tmp_path / "copy", ignore=lambda *_: ["demo_bundle"])
    monkeypatch.setattr(cache, "__file__", str(package / "engines" / "cache.py"))
    before = cache._builder_checksum.__wrapped__()
    (package / source).write_text("")
    assert cache._builder_checksum.__wrapped__() != before
